"""The program that a benchmark runs: an order on each line of its input, a receipt on each of its output.

Some rows are timed whole, so whatever they do not use is imported late.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.bundle import Bundle, read_manifest
from keyhop.errors import KeyhopError
from keyhop.evaluation.baselines import AveragedStream, HoldCarrier, NoMotion, ShiftCarrier
from keyhop.evaluation.latency import Stopwatch
from keyhop.evaluation.orders import Order, Receipt, Setup
from keyhop.evaluation.variants import FRAME, Variant
from keyhop.options import RunOptions
from keyhop.outputs.json_lines import JsonLines
from keyhop.pipeline import Pipeline
from keyhop.results import FrameResult
from keyhop.runtime.modes import make_stream
from keyhop.runtime.report import Reporter
from keyhop.runtime.streams import Stream
from keyhop.video.reader import VideoReader

MIN_SCORE = 0.05


def carry_out(order: Order) -> Receipt:
    """Do what `keyhop detect` does, with the variant's parts swapped in."""
    variant = order.variants[0]
    if variant.peer:
        return _replay_peer(order, variant)
    pipeline = _load(order.setup)
    receipt = Receipt(device=pipeline.device)
    if order.load_seconds:
        from keyhop.evaluation.cameras import concurrent_rate

        receipt.rate = concurrent_rate(pipeline, order.videos, variant, order.load_seconds)
    elif len(order.variants) > 1:
        each_video = [_run_together(pipeline, order, video) for video in range(len(order.videos))]
        receipt.seconds = np.sum(each_video, axis=0).tolist()
    elif variant == FRAME:
        _time_detector(pipeline, order, receipt)
    else:
        parts: Iterable[dict[str, Any]] = [{}] * len(order.videos)
        if variant.replayed:
            from keyhop.evaluation.replay import stored_detector

            parts = ({"detect": stored_detector(path, pipeline.bundle)} for path in order.stored)
        runs = (
            pipeline.run(video, _options(variant), **_parts(pipeline, variant), **more)
            for video, more in zip(order.videos, parts, strict=True)
        )
        receipt.seconds = [sum(map(_write, runs, order.results[0]))]
    return receipt


@lru_cache(maxsize=1)
def _load(setup: Setup) -> Pipeline:
    return Pipeline(bundle=setup.bundle, backend=setup.backend, precision=setup.precision)


def _write(results: Iterator[FrameResult], path: Path) -> float:
    """The seconds that making and writing them takes."""
    started = time.perf_counter()
    with closing(JsonLines(path)) as sink:
        for result in results:
            sink.write(result)
    return time.perf_counter() - started


def _time_detector(pipeline: Pipeline, order: Order, receipt: Receipt) -> None:
    """Run `frame` mode. Whatever a video's first frame takes beyond the others' mean counts as start-up."""
    watch = pipeline.backend = Stopwatch(pipeline.backend)

    def timed(video: Path, runs: list[float]) -> Iterator[FrameResult]:
        for result in pipeline.run(video, _options(FRAME)):
            runs.append(sum(watch.spent.values()) / 1000)
            watch.spent.clear()
            yield result

    steady_seconds = 0.0
    for video, path in zip(order.videos, order.results[0], strict=True):
        runs: list[float] = []
        seconds = _write(timed(video, runs), path)
        receipt.detector_seconds.append(mean := float(np.mean(runs[1:] or runs)))
        steady_seconds += seconds - (runs[0] - mean)
    receipt.seconds = [steady_seconds]


def _replay_peer(order: Order, variant: Variant) -> Receipt:
    from keyhop.evaluation.peers import PeerStream, why_missing
    from keyhop.evaluation.replay import peer_results, stored_detector

    assert variant.peer and variant.interval
    if missing := why_missing(variant.peer):
        return Receipt(missing=missing)
    bundle, seconds = Bundle(order.setup.bundle, read_manifest(order.setup.bundle)), 0.0
    for video, stored, path in zip(order.videos, order.stored, order.results[0], strict=True):
        start = partial(PeerStream, variant.peer, stored_detector(stored, bundle), variant.interval)
        reporter = Reporter(bundle.manifest.labels, MIN_SCORE, images=False)
        seconds += _write(peer_results(video, start, reporter), path)
    return Receipt(seconds=[seconds])


def _options(variant: Variant) -> RunOptions:
    return RunOptions(variant.mode, variant.lookahead, variant.interval, MIN_SCORE)


def _parts(pipeline: Pipeline, variant: Variant) -> dict[str, Any]:
    parts: dict[str, Any] = {} if variant.motion else {"estimator": NoMotion()}
    if variant.carrier != "memory":
        parts["start_carrier"] = HoldCarrier if variant.carrier == "hold" else ShiftCarrier
    if variant.level:
        parts["object_level" if variant.level == "pixel" else "pixel_level"] = False
    if variant.stride and (sampling := pipeline.bundle.manifest.sampling):
        parts["sampling"] = replace(sampling, thresholds=(), strides=(variant.stride,))
    return parts


class _SharedDetector(Stopwatch):
    """Runs the detector once, until `outputs` is cleared."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.outputs: dict[str, DeviceTensor] = {}

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        if graph != "detector":
            return super().run(graph, **inputs)
        self.outputs = self.outputs or super().run(graph, **inputs)
        return self.outputs


def _run_together(pipeline: Pipeline, order: Order, video: int) -> np.ndarray:
    """Each variant's seconds. Decoding is left out, and nothing overlaps."""
    backend, bundle = _SharedDetector(pipeline.backend), pipeline.bundle
    seconds = np.zeros(len(order.variants))
    with ExitStack() as stack:
        lanes = []
        for variant, paths in zip(order.variants, order.results, strict=True):
            stream: Stream[Any] = make_stream(backend, bundle, _options(variant), **_parts(pipeline, variant))
            sink = stack.enter_context(closing(JsonLines(paths[video])))
            reporter = Reporter(bundle.manifest.labels, MIN_SCORE, images=False)
            lanes.append((AveragedStream(stream) if variant.averaged else stream, reporter, sink))
        frames = stack.enter_context(VideoReader(order.videos[video], vectors=False))
        for frame in chain(frames, [None]):
            backend.outputs = {}
            for lane, (stream, reporter, sink) in enumerate(lanes):
                started = time.perf_counter() - backend.spent["detector"] / 1000
                for answer in stream.push(frame, stream.prepare(frame)) if frame else stream.finish():
                    sink.write(reporter.report(answer))
                seconds[lane] += time.perf_counter() - backend.spent["detector"] / 1000 - started
    return seconds + backend.spent["detector"] / 1000


def _peak_megabytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # There, ru_maxrss starts from the peak of the process that started this one.
    status = Path("/proc/self/status").read_bytes()
    return int(status.partition(b"VmHWM:")[2].split()[0]) * 1024 / 1e6


def serve() -> None:
    receipts = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # So that what libraries print is no receipt.
    for line in sys.stdin.buffer:
        receipt = carry_out(Order.model_validate(json.loads(line)))
        receipt.megabytes = _peak_megabytes()
        print(receipt.model_dump_json(), file=receipts, flush=True)


if __name__ == "__main__":
    try:
        serve()
    except KeyhopError as error:
        sys.exit(str(error))
