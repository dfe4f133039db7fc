"""Detect and track objects in videos."""

import argparse
import logging
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from keyhop.classes import choose_classes
from keyhop.cli.model_arguments import add_model_arguments, model_choice
from keyhop.errors import KeyhopError
from keyhop.files import refuse_overwriting, require_writable
from keyhop.options import DEFAULT_MIN_SCORE, MOST_BATCH, DecoderName, Mode, RunOptions
from keyhop.outputs.destinations import Destination, destinations
from keyhop.outputs.formats import Format

if TYPE_CHECKING:
    from keyhop.archive.folder import Ending
    from keyhop.bundle import Bundle
    from keyhop.video.sources import Source

log = logging.getLogger(__name__)

DEFAULT_BATCH = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="videos, images, folders, patterns, URLs, or - for stdin")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE|DIR",
        help="DIR gets NAME.jsonl for each input, and skips those that are finished (default: print)",
    )
    add(
        "--format",
        action="append",
        default=[],
        metavar="F,...",
        help=f"{', '.join(get_args(Format))}; several for a DIR (default: by FILE's suffix, or jsonl)",
    )
    add("--annotate", type=Path, metavar="FILE.mp4|DIR", help="also write the video with its boxes drawn")
    add(
        "--mode",
        choices=get_args(Mode),
        help="frame is the detector alone on every frame (default: fast, or accurate for a TSFA preset)",
    )
    add(
        "--no-lookahead", dest="lookahead", action="store_false", help="answer each frame at once, as if live"
    )
    add(
        "--interval",
        type=int,
        metavar="N",
        help="a key frame every N frames (default: when the memory is unsure)",
    )
    add("--min-score", type=float, default=DEFAULT_MIN_SCORE, metavar="S", help="default %(default)s")
    add("--classes", action="append", metavar="NAME,...", help="report only these classes")
    add("--exclude-classes", action="append", metavar="NAME,...", help="report all but these classes")
    add("--start", metavar="TIME", help="begin at this time, in seconds or as H:MM:SS")
    add("--end", metavar="TIME", help="stop before this time")
    add("--fps", type=float, help="the frame rate of an image sequence")
    add(
        "--decoder",
        choices=get_args(DecoderName),
        default=RunOptions.decoder,
        help="nvdec decodes on an NVIDIA GPU, and warns where it cannot (default %(default)s)",
    )
    add = parser.add_argument_group("many inputs").add_argument
    add("--overwrite", action="store_true", help="also redo the inputs that are finished")
    add(
        "--batch",
        type=int,
        default=DEFAULT_BATCH,
        metavar="N",
        help="how many inputs share a model at a time (default %(default)s)",
    )
    add("--ray", metavar="ADDRESS", help="run on the Ray cluster whose head is at HOST:PORT, or auto")
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from keyhop.video.sources import find_sources

    options = RunOptions(
        parsed.mode,
        parsed.lookahead,
        parsed.interval,
        parsed.min_score,
        bool(parsed.annotate),
        decoder=parsed.decoder,
    )
    if not 1 <= parsed.batch <= MOST_BATCH:
        raise KeyhopError(f"--batch is {parsed.batch}. Give a number from 1 to {MOST_BATCH}.")
    sources = find_sources(parsed.inputs, start=parsed.start, end=parsed.end, fps=parsed.fps)
    # The names as typed are checked first, since one that is an input's was hardly meant as a folder.
    for typed in filter(None, (parsed.output, parsed.annotate)):
        refuse_overwriting([path for source in sources for path in source.paths], [typed])
    places = destinations(parsed.output, parsed.format, parsed.annotate, len(sources))
    if parsed.ray is not None and not places[0].is_folder:
        raise KeyhopError("--ray writes to a folder that the cluster shares. Add --output DIR.")
    if parsed.ray is not None and any(source.kind == "pipe" for source in sources):
        raise KeyhopError("A Ray worker cannot read this command's pipe. Save the video to a file first.")
    with ExitStack() as stack:
        if sys.stderr.isatty():  # Only then are there progress bars for messages to keep clear of.
            stack.enter_context(logging_redirect_tqdm())
        if places[0].is_folder:
            return _fill_folder(parsed, sources, places, options)
        return _write_one(parsed, sources[0], places, options)


def _write_one(
    parsed: argparse.Namespace, source: "Source", places: list[Destination], options: RunOptions
) -> int:
    """Straight into the files named, which can be read as they grow."""
    from keyhop.archive.jobs import Job, Stopped, write_results
    from keyhop.pipeline import Pipeline
    from keyhop.video.reader import probe

    outputs = {place.kind: place.path(source.stem) for place in places}
    files = [path for path in outputs.values() if path]
    refuse_overwriting(list(source.paths), files)
    expected = probe(source)
    for path in files:
        require_writable(path)
    pipeline = Pipeline(**model_choice(parsed))
    options = _settle(parsed, options, pipeline.bundle, pipeline.device)
    with _deferred_signals() as stop, suppress(Stopped):
        log.info(
            "%s: %s", source.name, write_results(pipeline, Job(source, options, outputs), stop, expected)
        )
    return 0


def _fill_folder(
    parsed: argparse.Namespace, sources: list["Source"], places: list[Destination], options: RunOptions
) -> int:
    from keyhop.archive import cluster
    from keyhop.archive.folder import ResultsFolder, Runner, settings_key
    from keyhop.archive.ledger import Ledger
    from keyhop.archive.local import LocalRunner
    from keyhop.pipeline import Pipeline, find_bundle

    if parsed.annotate and len(sources) > 1:
        # An earlier run's annotated videos may lie in a folder that is searched.
        made = Ledger(parsed.output).made_files()
        sources = [
            each for each in sources if not each.paths or each.paths[0].resolve() not in made
        ] or sources
    refused = _count_leading_bad(sources)
    if refused == len(sources):
        return 1
    with ExitStack() as stack:
        if parsed.ray is not None:
            stack.enter_context(cluster.connected(parsed.ray))
        folder = ResultsFolder(sources[refused:], places)
        runner: Runner
        if parsed.ray is None:
            pipeline = Pipeline(**model_choice(parsed))
            bundle = pipeline.bundle
            options = _settle(parsed, options, bundle, pipeline.device)
            stop = stack.enter_context(_deferred_signals())
            # A camera never ends, so it would keep its lane from the others.
            lanes = min(len(folder), parsed.batch + sum(source.live for source in sources))
            runner = LocalRunner(pipeline, lanes, stop)
        else:
            choice = model_choice(parsed)
            backend, precision = choice.pop("backend"), choice.pop("precision")
            bundle = find_bundle(choice.pop("bundle"), **choice)
            options = _settle(parsed, options, bundle, f"the Ray cluster at {parsed.ray}")
            stop = stack.enter_context(_deferred_signals())
            runner = cluster.ClusterRunner(
                bundle, backend, precision, parsed.batch, folder.ledger.folder, stop
            )
        span = sources[0].start or 0, sources[0].end, sources[0].fps
        settings = settings_key(bundle, options, parsed.backend, parsed.precision, span)
        endings = folder.fill(runner, options, settings, stop, overwrite=parsed.overwrite)
        endings["failed"] += refused
        if len(sources) > 1 or endings["skipped"]:
            log.info("%s", _summary(endings))
    return int(endings["failed"] > 0)


def _count_leading_bad(sources: Sequence["Source"]) -> int:
    """Report inputs up to the first that opens, so that no model is loaded for nothing."""
    from keyhop.video.reader import probe

    for count, source in enumerate(sources):
        try:
            probe(source)
            return count
        except KeyhopError as error:
            log.error("%s", error)
    return len(sources)


def _settle(parsed: argparse.Namespace, options: RunOptions, bundle: "Bundle", device: str) -> RunOptions:
    """Fill in the options that depend on the model."""
    classes = choose_classes(bundle.manifest.labels, parsed.classes, parsed.exclude_classes)
    options = replace(options, mode=bundle.choose_mode(options.mode), classes=classes)
    log.info("Running %s mode on %s", options.mode, device)
    return options


def _summary(endings: "Counter[Ending]") -> str:
    words: dict[Ending, str] = {
        "done": "done",
        "skipped": "skipped as finished (--overwrite redoes them)",
        "failed": "failed",
        "stopped": "left for the next run",
    }
    return "Inputs: " + ", ".join(f"{endings[kind]} {word}" for kind, word in words.items() if endings[kind])


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, and interrupt once the block has ended. A second does at once."""
    stop = threading.Event()

    def note(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if stop.is_set():
        raise KeyboardInterrupt
