"""Putting a mode's stream together on a backend."""

from functools import partial
from typing import Any

from keyhop.backends import Backend
from keyhop.bundle import Bundle
from keyhop.options import RunOptions
from keyhop.runtime.detector import WEAKEST_SCORE, detect_objects
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.scheduler import AdaptiveScheduler, FixedScheduler
from keyhop.runtime.streams import FastStream, PerFrameStream, Stream
from keyhop.video.estimator import MotionEstimator


def make_stream(backend: Backend, bundle: Bundle, options: RunOptions, **replaced_parts: Any) -> Stream[Any]:
    """Benchmarks replace arguments of `FastStream` here."""
    detect = partial(detect_objects, backend, weakest=min(options.min_score, WEAKEST_SCORE))
    sizes = bundle.sizes
    if options.mode == "frame":
        return PerFrameStream(detect, sizes)
    parts: dict[str, Any] = {
        "detect": lambda frame: detect(frame.rgb(frame.view.closest_shape(sizes))),
        "start_carrier": partial(MemoryCarrier, backend, bundle.manifest.slots),
        "scheduler": FixedScheduler(options.interval)
        if options.interval
        else AdaptiveScheduler(lookahead=options.lookahead),
        "estimator": MotionEstimator(),
        **replaced_parts,
    }
    return FastStream(sizes=sizes, lookahead=options.lookahead, **parts)
