"""`keyhop bench --presets`."""

import argparse
import json
import logging
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from keyhop.errors import KeyhopError, require_extra
from keyhop.options import Precision
from keyhop.preset_config import PRESETS, PresetConfig, read_preset
from keyhop.tables import markdown

log = logging.getLogger(__name__)

ROUNDS = {"cpu": 5, "cuda": 50}


def run(parsed: argparse.Namespace) -> int:
    others = ("bundle", "weights", "mode", "baseline", "save_baseline")
    if parsed.backend not in ("auto", "torch") or any(getattr(parsed, name) for name in others):
        raise KeyhopError(
            "--presets times random weights in PyTorch, and takes only --model, --size and --precision. "
            "Time a trained preset on any backend with --latency."
        )
    configs = _chosen(parsed.model)
    require_extra("train", "Timing the presets", "torch", "timm", "torchvision")
    import torch

    from keyhop.evaluation.preset_latency import time_preset
    from keyhop.input_sizes import input_sizes, preset_sizes
    from keyhop.video.estimator import MotionEstimator
    from keyhop.video.reader import VideoReader

    with VideoReader(parsed.videos[0], warn=False) as reader:
        frames = list(islice(reader, 2))
    place = "cuda" if torch.cuda.is_available() else "cpu"
    precision: Precision = parsed.precision or ("fp16" if place == "cuda" else "fp32")
    rows = []
    for name, config in configs.items():
        size = frames[0].view.closest_shape(input_sizes(parsed.size) if parsed.size else preset_sizes(config))
        estimator = MotionEstimator()
        if (motion := [estimator.observe(frame, size).motion for frame in frames][-1]) is None:
            raise KeyhopError(f"{parsed.videos[0]} does not begin with two sound frames. Give another video.")
        log.info("Timing %s at %s", name, size)
        latency = time_preset(config, frames[0].rgb(size), motion, place, precision, ROUNDS[place])
        rows.append({"preset": name, "size": str(size), **asdict(latency), "cost": latency.cost})

    if parsed.json:
        print(json.dumps(rows, indent=2))
        return 0
    columns = {
        "preset": "{preset}",
        "input": "{size}",
        "frame mode, ms": "{frame_ms:.1f}",
        "mode": "{mode}",
        "ms": "{mode_ms:.1f}",
        "cost": "{cost:.2f}x",
        "the paper's": "{paper_cost:.2f}x",
    }
    print(f"{rows[0]['device']}. Random weights. Decoding and motion are left out.\n")
    print(markdown(list(columns), [[cell.format(**row) for cell in columns.values()] for row in rows]))
    return 0


def _chosen(model: str | None) -> dict[str, PresetConfig]:
    if model is None:
        return PRESETS
    if Path(model).is_dir():
        return {model: read_preset(Path(model))}
    if model.lower() not in PRESETS:
        raise KeyhopError(
            f"{model} is not a preset. Give {', '.join(PRESETS)} or a folder from keyhop train."
        )
    return {model: PRESETS[model.lower()]}
