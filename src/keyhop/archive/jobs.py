"""One input's work, which is the same wherever it runs."""

import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from keyhop.archive.seals import Seal
from keyhop.errors import KeyhopError, first_line
from keyhop.options import RunOptions
from keyhop.outputs.formats import Kind, open_sink
from keyhop.pipeline import Pipeline
from keyhop.video.reader import probe
from keyhop.video.sources import Source


class Stopped(Exception):
    """The command was asked to stop. What a job had written is valid, but not whole."""


@dataclass(frozen=True)
class Job:
    source: Source
    options: RunOptions
    outputs: dict[Kind, Path | None]


@dataclass(frozen=True)
class Outcome:
    frames: int
    keys: int
    seconds: float
    decoders: tuple[str, ...] = ()
    made_from: Seal | None = None

    def __str__(self) -> str:
        rate = self.frames / self.seconds
        counts = f"{self.frames} frames, {self.keys} of them key frames, {rate:.1f} frames a second"
        return f"{counts}, decoded by {' and '.join(self.decoders)}"


def write_results(pipeline: Pipeline, job: Job, stop: threading.Event, expected: int | None) -> Outcome:
    """`stop` is heeded between frames, so that every output ends with the same one."""
    started, frames, keys = time.perf_counter(), 0, 0
    decoders: set[str] = set()
    source, labels = job.source, pipeline.bundle.manifest.labels
    with ExitStack() as stack:
        results = stack.enter_context(closing(pipeline.run(source, job.options)))
        bar = stack.enter_context(
            tqdm(desc=source.stem, total=expected, unit="frame", leave=False, disable=None)
        )
        sinks = []
        for result in results:
            if not frames:  # Only now, so that an input with no frames costs no earlier results.
                for kind, path in job.outputs.items():
                    sinks.append(stack.enter_context(closing(open_sink(kind, path, source, labels))))
            for sink in sinks:
                sink.write(result)
            frames, keys = frames + 1, keys + result.key
            decoders.add(result.decoder)
            bar.update()
            if stop.is_set():
                raise Stopped
    return Outcome(frames, keys, time.perf_counter() - started, tuple(sorted(decoders)))


def write_sealed_results(pipeline: Pipeline, job: Job, stop: threading.Event) -> Outcome:
    """Also notes what the input held. Any failure is a KeyhopError, so that it stops no other input."""
    source = job.source
    try:
        expected = probe(source)
        seal = Seal.of_input(source)
        return replace(write_results(pipeline, job, stop, expected), made_from=seal)
    except (KeyhopError, Stopped):
        raise
    except Exception as error:
        raise KeyhopError(
            f"{source.name}: it failed ({type(error).__name__}: {first_line(error)}). Please report this."
        ) from error
