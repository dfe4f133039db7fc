"""The streams of a DETR bundle."""

from collections.abc import Callable
from functools import partial
from typing import Any

from keyhop.backends import Backend
from keyhop.layout import Layout
from keyhop.options import RunOptions
from keyhop.runtime.accurate import QueryAggregator
from keyhop.runtime.buffer import AccurateStream
from keyhop.runtime.detector import WEAKEST_SCORE, detect_objects
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import AdaptiveScheduler, FixedScheduler
from keyhop.runtime.streams import FastStream, PerFrameStream, Stream
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size


def make_stream(
    backend: Backend, layout: Layout, sizes: list[Size], options: RunOptions, **replaced_parts: Any
) -> Stream[Any]:
    """Benchmarks replace arguments of `FastStream`, or the sampling and those of `QueryAggregator`."""
    weakest = min(options.min_score, WEAKEST_SCORE)
    if options.mode == "accurate":
        sampling = replaced_parts.pop("sampling", layout.sampling)
        aggregator = QueryAggregator(backend, layout.slots, weakest, **replaced_parts)
        return AccurateStream(aggregator, sizes, sampling, lookahead=options.lookahead)
    if options.mode == "frame":
        return PerFrameStream(partial(detect_objects, backend, weakest=weakest), sizes)
    detect = frame_detector(backend, layout, sizes, weakest)
    return fast_stream(backend, layout, sizes, options, **{"detect": detect, **replaced_parts})


def frame_detector(
    backend: Backend, layout: Layout, sizes: list[Size], weakest: float
) -> Callable[[Frame], Objects]:
    return lambda frame: detect_objects(backend, frame.rgb(frame.view.closest_shape(sizes)), weakest)


def fast_stream(
    backend: Backend, layout: Layout, sizes: list[Size], options: RunOptions, **replaced_parts: Any
) -> FastStream:
    """With the shipped memory, around any `detect`."""
    parts: dict[str, Any] = {
        "start_carrier": partial(MemoryCarrier, backend, layout.slots),
        "scheduler": FixedScheduler(options.interval)
        if options.interval
        else AdaptiveScheduler(lookahead=options.lookahead),
        "estimator": MotionEstimator(),
        **replaced_parts,
    }
    return FastStream(sizes=sizes, lookahead=options.lookahead, images=options.images, **parts)
