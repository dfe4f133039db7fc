"""Detect and track objects in videos."""

import argparse
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from keyhop.cli.model_arguments import add_model_arguments, model_choice
from keyhop.errors import KeyhopError
from keyhop.files import refuse_overwriting, require_writable
from keyhop.options import DEFAULT_MIN_SCORE, Mode, RunOptions

if TYPE_CHECKING:
    from keyhop.pipeline import Results

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    video: Path
    results: Path | None
    annotated: Path | None
    expected_frames: int | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="video files")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.jsonl|DIR",
        help="DIR gets NAME.jsonl for each input (default: print)",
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
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    from keyhop.pipeline import Pipeline

    options = RunOptions(
        parsed.mode, parsed.lookahead, parsed.interval, parsed.min_score, bool(parsed.annotate)
    )
    jobs = _plan(parsed.inputs, parsed.output, parsed.annotate)
    if not jobs:
        return 1
    pipeline = Pipeline(**model_choice(parsed))
    log.info("Running %s mode on %s", pipeline.bundle.choose_mode(options.mode), pipeline.device)
    for job in jobs:
        write_results(pipeline.run(job.video, options), job)
    return int(len(jobs) < len(parsed.inputs))


def write_results(results: "Results", job: Job) -> None:
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    from keyhop.outputs.json_lines import JsonLines

    started, frames, keys = time.perf_counter(), 0, 0
    with ExitStack() as stack:
        signals = stack.enter_context(_deferred_signals())
        sinks: list[Any] = [stack.enter_context(closing(JsonLines(job.results)))]
        if job.annotated:
            from keyhop.outputs.annotated import AnnotatedVideo

            sinks.append(stack.enter_context(closing(AnnotatedVideo(job.annotated))))
        stack.enter_context(closing(results))
        bar = stack.enter_context(
            tqdm(desc=job.video.name, total=job.expected_frames, unit="frame", leave=False, disable=None)
        )
        stack.enter_context(logging_redirect_tqdm())
        for result in results:
            for sink in sinks:
                sink.write(result)
            frames, keys = frames + 1, keys + result.key
            bar.update()
            if signals:
                break
    if signals:
        raise KeyboardInterrupt
    rate = frames / (time.perf_counter() - started)
    log.info("%s: %d frames, %d of them key frames, %.1f frames a second", job.video, frames, keys, rate)


def _plan(inputs: list[Path], output: Path | None, annotate: Path | None) -> list[Job]:
    """Check all that can be checked before the model loads. A bad input is reported and left out."""
    from keyhop.video.reader import probe

    if output is None and len(inputs) > 1:
        raise KeyhopError("Several inputs cannot share standard output. Add --output DIR.")
    results = _destinations(inputs, output, (".jsonl", ".ndjson", ".json"))
    annotated = _destinations(inputs, annotate, (".mp4", ".m4v"))
    # The names as typed are checked too, since one that is an input's was hardly meant as a folder.
    for typed in filter(None, (output, annotate)):
        refuse_overwriting(inputs, [typed])
    refuse_overwriting(inputs, [path for path in results + annotated if path])
    jobs = []
    for video, *paths in zip(inputs, results, annotated, strict=True):
        try:
            jobs.append(Job(video, paths[0], paths[1], probe(video)))
        except KeyhopError as error:
            log.error("%s", error)
            continue
        for path in filter(None, paths):
            require_writable(path)
    return jobs


def _destinations(inputs: list[Path], place: Path | None, suffixes: tuple[str, ...]) -> list[Path | None]:
    if place is None:
        return [None] * len(inputs)
    is_device = place.is_char_device() or place.is_fifo()
    if place.is_dir() or not (is_device or place.suffix.lower() in suffixes):
        if place.suffix[1:].isalpha() and not place.is_dir() and len(inputs) == 1:
            raise KeyhopError(
                f"keyhop cannot write {place.suffix} files. Name a {suffixes[0]} file or a folder."
            )
        return [place / f"{video.stem}{suffixes[0]}" for video in inputs]
    if len(inputs) > 1:
        raise KeyhopError(f"{len(inputs)} inputs cannot all be written to {place}. Name a folder.")
    return [place]


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM so that they land between frames. A second one interrupts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
