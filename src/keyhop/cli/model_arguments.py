"""The arguments that choose a model, which several commands share."""

import argparse
import os
from pathlib import Path
from typing import Any, get_args

from keyhop.options import DEFAULT_MODEL, DEFAULT_SIZE, BackendName, Precision, Settings
from keyhop.preset_config import PRESETS


def add_model_arguments(parser: argparse.ArgumentParser, *, runs: bool = True) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        metavar="NAME",
        help=f"a DETR, RT-DETR, D-FINE or RF-DETR on the hub or in a folder (default {DEFAULT_MODEL}), "
        "an ONNX file, a settings file that names one, a folder from keyhop train, "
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
    group.add_argument(
        "--settings",
        type=Path,
        metavar="FILE",
        help="how to run an ONNX detector: keyhop's YAML, or a DeepStream nvinfer config",
    )
    group.add_argument(
        "--set",
        type=_one_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="one such setting, as in --set nms=0.45; may be repeated",
    )
    group.add_argument("--labels", type=Path, metavar="FILE", help="an ONNX detector's classes, one a line")
    if runs:
        group.add_argument("--bundle", type=Path, metavar="DIR", help="a bundle from keyhop export")
        group.add_argument(
            "--backend",
            choices=get_args(BackendName),
            default="auto",
            help="default: TensorRT if the bundle has engines, else CUDA, else the fastest on the CPU",
        )
        group.add_argument(
            "--precision",
            choices=get_args(Precision),
            help="default: the fastest that is right on this machine",
        )
    return group


def model_choice(parsed: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `Pipeline`."""
    names = ("model", "size", "weights", "bundle", "backend", "precision")
    return {name: getattr(parsed, name) for name in names} | {"settings": detector_settings(parsed)}


def detector_settings(parsed: argparse.Namespace) -> Settings | None:
    """The file, and then the options that override it."""
    options = dict(parsed.set) | ({"labels": str(parsed.labels)} if parsed.labels else {})
    return [each for each in (parsed.settings, options) if each] or None


def _one_setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as nms=0.45")
    if not value.startswith(("[", "{")):
        return name, value
    from keyhop.settings import parse_yaml

    return name, parse_yaml(os.fsencode(value), f"--set {name}")
