"""The program that a benchmark runs for a variant, so that it is timed whole."""

import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from keyhop.backends import Backend, DeviceTensor
from keyhop.errors import KeyhopError
from keyhop.evaluation.baselines import AveragedStream, HoldCarrier, NoMotion, ShiftCarrier
from keyhop.evaluation.latency import Stopwatch
from keyhop.evaluation.variants import Variant
from keyhop.options import BackendName, Precision, RunOptions
from keyhop.outputs.json_lines import JsonLines
from keyhop.pipeline import Pipeline
from keyhop.runtime.modes import make_stream
from keyhop.runtime.report import Reporter
from keyhop.runtime.streams import Stream
from keyhop.video.reader import VideoReader

MIN_SCORE = 0.05


class Order(BaseModel):
    variants: list[Variant]
    """Several must all run the detector on every frame. They then share those runs."""
    bundle: Path
    backend: BackendName
    precision: Precision | None
    videos: list[Path]
    folder: Path

    def results_path(self, variant: Variant, video: int) -> Path:
        return self.folder / f"{self.variants.index(variant)}-{video}.jsonl"


class Receipt(BaseModel):
    device: str
    seconds: list[float] = []
    """Of variants that shared the detector: each one's own work, and all of the detector's."""


def carry_out(order: Order) -> Receipt:
    """Do what `keyhop detect` does, with the variant's parts swapped in."""
    pipeline = Pipeline(bundle=order.bundle, backend=order.backend, precision=order.precision)
    videos = range(len(order.videos))
    if len(order.variants) > 1:
        seconds = np.sum([_run_together(pipeline, order, video) for video in videos], axis=0)
        return Receipt(device=pipeline.device, seconds=seconds.tolist())
    (variant,) = order.variants
    for video in videos:
        with closing(JsonLines(order.results_path(variant, video))) as sink:
            for result in pipeline.run(order.videos[video], _options(variant), **_parts(pipeline, variant)):
                sink.write(result)
    return Receipt(device=pipeline.device)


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
        for variant in order.variants:
            stream: Stream[Any] = make_stream(backend, bundle, _options(variant), **_parts(pipeline, variant))
            sink = stack.enter_context(closing(JsonLines(order.results_path(variant, video))))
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


if __name__ == "__main__":
    try:
        print(carry_out(Order.model_validate_json(sys.stdin.read())).model_dump_json())
    except KeyhopError as error:
        sys.exit(str(error))
