"""How long each stage of a frame takes, with nothing overlapped, over several rounds of the same frames."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.backends.wrapper import BackendWrapper
from keyhop.bundle import Bundle
from keyhop.options import DEFAULT_MIN_SCORE, Mode
from keyhop.runtime.modes import make_stream, steady_options
from keyhop.runtime.report import Reporter
from keyhop.video.reader import VideoReader

PERCENTILES = (50, 95, 99)
WHOLE = "whole frame"
INTERVAL = 8
"""A mode is timed as a live camera runs it, but with key frames this far apart."""

Round = dict[str, list[float]]
"""Each stage's milliseconds, for each frame that has that stage."""


class Stopwatch(BackendWrapper):
    """A backend that charges each graph, with its upload, to a stage of that name."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.spent: dict[str, float] = defaultdict(float)

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        with self.timing(graph):
            outputs = self._backend.run(graph, **inputs)
            self.wait()
        return outputs

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.spent[stage] += 1000 * (time.perf_counter() - started)


def time_round(
    backend: Backend, bundle: Bundle, videos: list[Path], frames_each: int, mode: Mode | None = None
) -> Round:
    options = steady_options(bundle.choose_mode(mode), INTERVAL)
    stages: Round = defaultdict(list)
    for video in videos:
        watch = Stopwatch(backend)
        stream = make_stream(watch, bundle, options)
        reporter = Reporter(bundle.manifest.labels, DEFAULT_MIN_SCORE, images=False)
        with VideoReader(video, warn=False, vectors=options.mode == "fast") as reader:
            frames = islice(reader, frames_each)
            while True:
                with watch.timing(WHOLE):
                    with watch.timing("decode"):
                        frame = next(frames, None)
                    if frame is None:
                        break
                    with watch.timing("motion" if options.mode == "fast" else "resize"):
                        prepared = stream.prepare(frame)
                    for answer in stream.push(frame, prepared):
                        reporter.report(answer).to_json()
                whole = watch.spent.pop(WHOLE)
                for stage, spent in {
                    **watch.spent,
                    "boxes and tracks": whole - sum(watch.spent.values()),
                    WHOLE: whole,
                }.items():
                    stages[stage].append(spent)
                watch.spent.clear()
    return dict(sorted(stages.items(), key=lambda entry: entry[0] == WHOLE))


def percentiles(rounds: list[Round]) -> dict[str, dict[str, float]]:
    """For each stage, over all frames of all rounds."""
    pooled = {stage: np.concatenate([each[stage] for each in rounds]) for stage in rounds[0]}
    return {
        stage: {f"p{rank}": float(np.percentile(times, rank)) for rank in PERCENTILES}
        for stage, times in pooled.items()
    }
