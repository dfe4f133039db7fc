"""`keyhop bench --latency`, and its baselines."""

import argparse
import json
import logging
import os
import platform
import re
from dataclasses import asdict
from pathlib import Path

from keyhop.cli import preset_latency
from keyhop.cli.model_arguments import model_choice
from keyhop.files import fingerprint, refuse_overwriting, require_writable, sha256_of
from keyhop.tables import markdown

log = logging.getLogger(__name__)

FRAMES = 64
"""In each round, shared among the videos."""
ROUNDS = 8
SECOND_CHANCES = 2
SLOWER = 3
"""The exit code of a regression. An error's is 1."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("latency").add_argument
    add("--latency", action="store_true", help="instead, time each stage of a live frame: p50, p95 and p99")
    add("--presets", action="store_true", help="instead, time the papers' presets against their frame modes")
    add("--save-baseline", type=Path, metavar="FILE.json", help="keep those times as this device's baseline")
    add(
        "--baseline",
        type=Path,
        metavar="FILE.json",
        help=f"compare with it, and exit with {SLOWER} if slower",
    )


def is_wanted(parsed: argparse.Namespace) -> bool:
    return bool(parsed.latency or parsed.presets or parsed.save_baseline or parsed.baseline)


def run(parsed: argparse.Namespace) -> int:
    if parsed.presets:
        return preset_latency.run(parsed)
    from tqdm import trange

    from keyhop.evaluation.latency import INTERVAL, Round, percentiles, time_round
    from keyhop.evaluation.regression import Baseline, BaselineFile, compare
    from keyhop.pipeline import Pipeline

    target: Path | None = parsed.save_baseline
    saved = BaselineFile.read(parsed.baseline) if parsed.baseline else None
    kept = BaselineFile(baselines=[])
    if target:
        refuse_overwriting(parsed.videos, [target])
        require_writable(target)
        kept = BaselineFile.read(target) if target.exists() and target.stat().st_size else kept
    pipeline = Pipeline(**model_choice(parsed))
    frames_each = max(FRAMES // len(parsed.videos), INTERVAL)
    mode = pipeline.bundle.choose_mode(parsed.mode)
    device = _device_name(pipeline.device)
    # Each has a baseline of its own. The first baselines were all of DETR's fast mode, and do not say so.
    if (setting := (pipeline.bundle.manifest.architecture, mode)) != ("detr", "fast"):
        device += ", {} in {} mode".format(*setting)
    footage = fingerprint(
        list(map(sha256_of, parsed.videos)), frames_each, pipeline.bundle.manifest.preprocessing.sizes
    )
    before = saved.find(device, footage).rounds if saved else None

    def measure(count: int) -> list[Round]:
        progress = trange(count, desc="Timing", unit="round", leave=False, disable=None)
        return [
            time_round(pipeline.backend, pipeline.bundle, parsed.videos, frames_each, mode) for _ in progress
        ]

    rounds = measure(1 + ROUNDS)[1:]  # The first loads graphs and fills pools.
    for _ in range(SECOND_CHANCES):
        # A burst of other work passes, but a regression stays.
        if before and any(each.regressed for each in compare(before, rounds)):
            rounds += measure(ROUNDS)
    stages = percentiles(rounds)
    comparisons = compare(before, rounds) if before else []
    slower = [each for each in comparisons if each.regressed]

    if parsed.json:
        checks = [{**asdict(each), "regressed": each.regressed} for each in comparisons]
        print(json.dumps({"device": device, "milliseconds": stages, "comparisons": checks}, indent=2))
    else:
        rows = [[stage, *(f"{value:.2f}" for value in times.values())] for stage, times in stages.items()]
        print(f"{device}. Milliseconds, over {len(rounds)} rounds.\n")
        print(markdown(["stage", "p50", "p95", "p99"], rows))
    for each in slower:
        log.error(
            "Slower: %s p%d went from %.2f to %.2f ms (limit %.2f).",
            each.stage,
            each.percentile,
            each.before,
            each.after,
            each.limit,
        )
    if comparisons and not slower:
        margin = max(
            each.limit / each.before - 1
            for each in comparisons
            if each.stage == "whole frame" and each.percentile < 99
        )
        log.info(
            "No slower than the baseline. A slowdown of whole frames by %.0f%% would have shown.",
            100 * margin,
        )
    if target and not slower:
        kept.save_with(Baseline(device=device, footage=footage, rounds=rounds), target)
    return SLOWER if slower else 0


def _device_name(backend: str) -> str:
    models = (
        re.findall(r"model name\s*: (.+)", info.read_text())
        if (info := Path("/proc/cpuinfo")).exists()
        else []
    )
    unversioned = re.sub(r" \d+\.\d[\w.+]*,", ",", backend)
    return f"{unversioned} with {os.cpu_count()} cores of {models[0] if models else platform.machine()}"
