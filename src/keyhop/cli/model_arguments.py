"""The arguments that choose a model, which several commands share."""

import argparse
from pathlib import Path
from typing import Any, get_args

from keyhop.options import DEFAULT_MODEL, DEFAULT_SIZE, BackendName, Precision
from keyhop.preset_config import PRESETS


def add_model_arguments(parser: argparse.ArgumentParser, *, runs: bool = True) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        metavar="NAME",
        help=f"a DETR on the hub or in a folder (default {DEFAULT_MODEL}), a folder from keyhop train, "
        f"or a preset with --weights: {', '.join(PRESETS)}",
    )
    group.add_argument(
        "--size",
        help=f"the detector's input: its width for 4:3 video (default {DEFAULT_SIZE}), or WxH for all video",
    )
    group.add_argument(
        "--weights",
        type=Path,
        action="append",
        metavar="FILE",
        help="weights from keyhop fit, once for each mode, or a preset's state dict",
    )
    if runs:
        group.add_argument("--bundle", type=Path, metavar="DIR", help="a bundle from keyhop export")
        group.add_argument(
            "--backend",
            choices=get_args(BackendName),
            default="auto",
            help="default: TensorRT if the bundle has engines, else ONNX Runtime on CUDA or the CPU",
        )
        group.add_argument(
            "--precision",
            choices=get_args(Precision),
            help="default: the fastest that the bundle has for the backend",
        )
    return group


def model_choice(parsed: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `Pipeline`."""
    return {
        name: getattr(parsed, name) for name in ("model", "size", "weights", "bundle", "backend", "precision")
    }
