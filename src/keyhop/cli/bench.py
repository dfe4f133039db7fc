"""Compare the modes and simple baselines for speed, accuracy and peak memory on your videos."""

import argparse
import json
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import get_args

from keyhop.cli import latency
from keyhop.cli.model_arguments import add_model_arguments, detector_settings
from keyhop.errors import KeyhopError, require_extra
from keyhop.files import refuse_overwriting, replacing, require_writable
from keyhop.options import Mode, Part

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "videos",
        nargs="+",
        type=Path,
        metavar="VIDEO",
        help="scored on NAME.gt.txt or NAME.box.csv if there is one",
    )
    add("--mode", choices=get_args(Mode), help="the one to measure (default: as in keyhop detect)")
    add("--curves", action="store_true", help="also run each method at several fixed intervals")
    add("--ablation", action="store_true", help="also run the mode with each part left out")
    add("--plot", type=Path, metavar="FILE.png", help="draw speed against accuracy")
    add("--keep", type=Path, metavar="DIR", help="write each row's results in a folder here")
    add("--json", action="store_true", help="print JSON, not a table")
    latency.add_arguments(parser)
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    from keyhop.video.reader import probe

    for video in parsed.videos:
        probe(video)
    if not latency.is_wanted(parsed):
        return _compare_modes(parsed)
    if parsed.curves or parsed.ablation or parsed.plot or parsed.keep:
        raise KeyhopError("Latency is a run of its own. Leave out --curves, --ablation, --plot and --keep.")
    return latency.run(parsed)


def _compare_modes(parsed: argparse.Namespace) -> int:
    require_extra("bench", "keyhop bench", "matplotlib")
    from keyhop import layout
    from keyhop.evaluation import variants
    from keyhop.evaluation.bench import Bench
    from keyhop.evaluation.presentation import markdown_table, save_plot
    from keyhop.pipeline import find_bundle

    if parsed.plot:
        if parsed.plot.suffix.lower() not in PLOT_SUFFIXES:
            raise KeyhopError(
                f"Cannot draw {parsed.plot}. End its name with one of {', '.join(PLOT_SUFFIXES)}."
            )
        refuse_overwriting(parsed.videos, [parsed.plot])
        require_writable(parsed.plot)

    if parsed.keep:
        refuse_overwriting([], [parsed.keep / f"{video.stem}.jsonl" for video in parsed.videos])
        require_writable(parsed.keep / ".probe")

    choice = (parsed.bundle, parsed.model, parsed.size, parsed.weights)
    find = partial(find_bundle, *choice, settings=detector_settings(parsed))
    bundle = find()
    mode, is_preset = bundle.choose_mode(parsed.mode), layout.is_preset(bundle.manifest.architecture)
    if mode == "accurate" and parsed.ablation and bundle.manifest.reading:
        raise KeyhopError("This detector's accurate mode has the object level alone. Leave out --ablation.")
    if (parsed.curves and mode != "fast") or (is_preset and (parsed.curves or parsed.ablation)):
        raise KeyhopError("--curves is for fast mode, and neither it nor --ablation is for a preset.")
    if mode == "fast" and parsed.ablation and parsed.bundle:
        raise KeyhopError("An ablation exports bundles of its own. Give --model or --weights, not --bundle.")
    # All are built first, so that a failure to build wastes no timing.
    parts = get_args(Part) if mode == "fast" and parsed.ablation else ()
    bundles = {None: bundle.folder} | {part: find(part).folder for part in parts}
    together = variants.accurate_ablations() if mode == "accurate" and parsed.ablation else []
    bench = Bench(parsed.videos, bundles, parsed.backend, parsed.precision, together, parsed.keep)
    if mode == "accurate":
        bench.measure(variants.ACCURATE)
    elif mode == "fast" and is_preset:
        bench.measure(variants.FAST)
    elif mode == "fast":
        speedup = min(bench.measure(variant).speedup for variant in (variants.FAST, variants.LIVE))
        # Rounded down, so that a baseline's detector runs alone cost at least what all of fast mode does.
        others = variants.baselines(interval=max(1, int(speedup)))
        for variant in others + variants.curves() * parsed.curves + variants.ablations() * parsed.ablation:
            bench.measure(variant)

    rows, bytetrack = list(bench.rows.values()), bench.bytetrack_idf1()
    truth = "labels" if bench.labelled else "frame mode's boxes"
    title = f"{bench.device}, {os.cpu_count()} cores. Accuracy against {truth}."
    if parsed.json:
        print(
            json.dumps(
                {"setting": title, "rows": list(map(asdict, rows)), "bytetrack_idf1": bytetrack}, indent=2
            )
        )
    else:
        print(title, markdown_table(rows), sep="\n\n")
        if bytetrack is not None:
            print(f"\nByteTrack on frame mode's detections: IDF1 {bytetrack:.1f}")
    if parsed.plot:
        with replacing(parsed.plot) as draft:
            save_plot(rows, draft, title)
    return 0
