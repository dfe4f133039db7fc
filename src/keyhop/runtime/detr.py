"""The streams of a DETR bundle."""

from functools import partial
from typing import Any

from keyhop.backends import Backend
from keyhop.layout import Layout
from keyhop.options import RunOptions
from keyhop.runtime.accurate import QueryAggregator
from keyhop.runtime.buffer import AccurateStream
from keyhop.runtime.detector import WEAKEST_SCORE, detect_objects
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.scheduler import AdaptiveScheduler, FixedScheduler
from keyhop.runtime.streams import FastStream, PerFrameStream, Stream
from keyhop.video.estimator import MotionEstimator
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
    detect = partial(detect_objects, backend, weakest=weakest)
    if options.mode == "frame":
        return PerFrameStream(detect, sizes)
    parts: dict[str, Any] = {
        "detect": lambda frame: detect(frame.rgb(frame.view.closest_shape(sizes))),
        "start_carrier": partial(MemoryCarrier, backend, layout.slots),
        "scheduler": FixedScheduler(options.interval)
        if options.interval
        else AdaptiveScheduler(lookahead=options.lookahead),
        "estimator": MotionEstimator(),
        **replaced_parts,
    }
    return FastStream(sizes=sizes, lookahead=options.lookahead, **parts)
