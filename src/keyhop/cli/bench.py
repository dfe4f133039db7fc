"""Compare the modes for speed and accuracy on your videos, and count the cameras that each holds."""

import argparse
import json
import math
from contextlib import closing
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
REPORT_NAMES = ("bench.json", "bench.md")
FAST_MODE_OPTIONS = ("curves", "peers", "reference", "second_bundle")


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
    add("--peers", action="store_true", help="also run Norfair, ByteTrack and OpenCV's trackers at several")
    add("--reference", action="store_true", help="also run frame mode in ONNX Runtime, FP32, on the CPU")
    add("--second-bundle", type=Path, metavar="DIR", help="also run fast mode with this, such as an INT8 one")
    add("--fps", type=float, help="the cameras' frame rate (default: that of the videos)")
    add("--ablation", action="store_true", help="also run the mode with each part left out")
    add("--plot", type=Path, metavar="FILE.png", help="draw speed against accuracy")
    add("--keep", type=Path, metavar="DIR", help="write the table, the JSON and each row's results here")
    add("--resume", action="store_true", help="take the rows that --keep's folder already holds from there")
    add("--json", action="store_true", help="print JSON, not a table")
    latency.add_arguments(parser)
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    from keyhop.video.reader import probe

    for video in parsed.videos:
        probe(video)
    if not latency.is_wanted(parsed):
        return _compare_modes(parsed)
    if given := _given(parsed, *FAST_MODE_OPTIONS, "ablation", "fps", "plot", "keep", "resume"):
        raise KeyhopError(f"Latency is a run of its own. Leave out {given}.")
    return latency.run(parsed)


def _compare_modes(parsed: argparse.Namespace) -> int:
    _check_options(parsed)
    from keyhop import layout
    from keyhop.bundle import Bundle
    from keyhop.evaluation.comparison import Plan, compare
    from keyhop.evaluation.orders import Setup
    from keyhop.evaluation.presentation import report
    from keyhop.evaluation.runner import Runner
    from keyhop.evaluation.variants import SetupName
    from keyhop.pipeline import find_bundle

    choice = (parsed.bundle, parsed.model, parsed.size, parsed.weights)
    find = partial(find_bundle, *choice, settings=detector_settings(parsed))
    bundle = find()
    mode, is_preset = bundle.choose_mode(parsed.mode), layout.is_preset(bundle.manifest.architecture)
    if mode != "fast" and (given := _given(parsed, *FAST_MODE_OPTIONS)):
        raise KeyhopError(f"Only fast mode can be run with {given}. Leave that out.")
    if is_preset and (given := _given(parsed, "curves", "peers", "ablation")):
        raise KeyhopError(f"A preset cannot be run with {given}. Leave that out.")
    if mode == "fast" and parsed.ablation and parsed.bundle:
        raise KeyhopError("An ablation exports bundles of its own. Give --model or --weights, not --bundle.")

    # All bundles are built and opened first, so that a failure wastes no timing.
    own = partial(Setup, backend=parsed.backend, precision=parsed.precision)
    setups: dict[SetupName, Setup] = {
        "own": own(bundle=bundle.folder),
        "reference": Setup(bundle=bundle.folder, backend="cpu", precision="fp32"),
    }
    if parsed.second_bundle:
        second = Bundle.open(parsed.second_bundle)
        second.choose_mode("fast")
        setups["second"] = own(bundle=second.folder, precision=None)
    if mode == "fast" and parsed.ablation:
        setups |= {part: own(bundle=find(part).folder) for part in get_args(Part)}

    plan = Plan(
        mode,
        preset=is_preset,
        curves=parsed.curves,
        peers=parsed.peers,
        ablation=parsed.ablation,
        reference=parsed.reference,
        second_bundle=bool(parsed.second_bundle),
        camera_rate=parsed.fps,
    )
    with closing(Runner(parsed.videos, setups, parsed.keep, resume=parsed.resume)) as runner:
        findings = compare(runner, plan)
    record = json.dumps(asdict(findings), indent=2)
    print(record if parsed.json else report(findings), flush=True)
    if parsed.keep:
        for name, text in zip(REPORT_NAMES, (record, report(findings)), strict=True):
            with replacing(parsed.keep / name) as draft:
                draft.write_text(text + "\n", encoding="utf-8")
    if parsed.plot:
        from keyhop.evaluation.plot import save_plot

        with replacing(parsed.plot) as draft:
            save_plot(findings, draft)
    return 0


def _check_options(parsed: argparse.Namespace) -> None:
    if parsed.fps is not None and not 0 < parsed.fps < math.inf:
        raise KeyhopError(f"--fps is {parsed.fps:g}. Give a number of frames a second, above 0.")
    if parsed.resume and not parsed.keep:
        raise KeyhopError("--resume needs the rows of an earlier run. Name their folder with --keep.")
    if parsed.plot:
        require_extra("bench", "--plot", "matplotlib")
        if parsed.plot.suffix.lower() not in PLOT_SUFFIXES:
            raise KeyhopError(
                f"Cannot draw {parsed.plot}. End its name with one of {', '.join(PLOT_SUFFIXES)}."
            )
        refuse_overwriting(parsed.videos, [parsed.plot])
        require_writable(parsed.plot)
    if parsed.keep:
        refuse_overwriting([], [parsed.keep / f"{video.stem}.jsonl" for video in parsed.videos])
        require_writable(parsed.keep / ".probe")


def _given(parsed: argparse.Namespace, *names: str) -> str:
    """Those of these options that are in use, as they are typed."""
    return " and ".join(f"--{name.replace('_', '-')}" for name in names if getattr(parsed, name))
