"""Compare the modes and simple baselines for speed, accuracy and peak memory on your videos."""

import argparse
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from keyhop.cli import latency
from keyhop.cli.model_arguments import add_model_arguments
from keyhop.errors import KeyhopError, require_extra
from keyhop.files import refuse_overwriting, replacing, require_writable
from keyhop.options import Part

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
    add("--curves", action="store_true", help="also run each method at several fixed intervals")
    add("--ablation", action="store_true", help="also run MMNet with each part left out")
    add("--plot", type=Path, metavar="FILE.png", help="draw speed against accuracy")
    add("--json", action="store_true", help="print JSON, not a table")
    latency.add_arguments(parser)
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    from keyhop.video.reader import probe

    for video in parsed.videos:
        probe(video)
    if not latency.is_wanted(parsed):
        return _compare_modes(parsed)
    if parsed.curves or parsed.ablation or parsed.plot:
        raise KeyhopError("Latency is a run of its own. Leave out --curves, --ablation and --plot.")
    return latency.run(parsed)


def _compare_modes(parsed: argparse.Namespace) -> int:
    require_extra("bench", "keyhop bench", "matplotlib", "pycocotools")
    from keyhop.evaluation import variants
    from keyhop.evaluation.bench import Bench
    from keyhop.evaluation.presentation import markdown_table, save_plot
    from keyhop.pipeline import find_bundle

    if parsed.ablation and parsed.bundle:
        raise KeyhopError("An ablation exports bundles of its own. Give --model or --weights, not --bundle.")
    if parsed.plot:
        if parsed.plot.suffix.lower() not in PLOT_SUFFIXES:
            raise KeyhopError(
                f"Cannot draw {parsed.plot}. End its name with one of {', '.join(PLOT_SUFFIXES)}."
            )
        refuse_overwriting(parsed.videos, [parsed.plot])
        require_writable(parsed.plot)

    # All are built first, so that a failure to build wastes no timing.
    bundles = {
        without: find_bundle(parsed.bundle, parsed.model, parsed.size, parsed.weights, without).folder
        for without in (None, *get_args(Part) * parsed.ablation)
    }
    bench = Bench(parsed.videos, bundles, parsed.backend, parsed.precision)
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
