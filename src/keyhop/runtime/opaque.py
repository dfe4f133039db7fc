"""The streams of a detector that keyhop sees only as boxes."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from keyhop.backends import Backend
from keyhop.errors import KeyhopError
from keyhop.layout import Layout
from keyhop.layout.reading import Reading
from keyhop.options import RunOptions
from keyhop.runtime.buffer import AccurateStream
from keyhop.runtime.candidates import detect_opaque
from keyhop.runtime.detector import WEAKEST_SCORE
from keyhop.runtime.detr import fast_stream
from keyhop.runtime.objects import Objects
from keyhop.runtime.pictures import fit_frame
from keyhop.runtime.streams import PerFrameStream, Stream
from keyhop.runtime.voting import VOTING, BoxAggregator
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size

log = logging.getLogger(__name__)


class _PerFrame(PerFrameStream):
    def __init__(self, detect: Callable[[Any], Objects], sizes: list[Size], reading: Reading) -> None:
        super().__init__(detect, sizes)
        self._reading = reading

    def prepare(self, frame: Frame) -> Any:
        return fit_frame(frame, self._reading)


def make_stream(
    backend: Backend, layout: Layout, sizes: list[Size], options: RunOptions, **replaced_parts: Any
) -> Stream[Any]:
    """Benchmarks replace arguments of `FastStream`."""
    reading, weakest = layout.reading or Reading(), min(options.min_score, WEAKEST_SCORE)
    detect = partial(detect_opaque, backend, reading, weakest=weakest)
    if options.mode == "frame":
        return _PerFrame(detect, sizes, reading)
    if options.mode == "fast":
        on_frames = frame_detector(backend, layout, sizes, weakest)
        return fast_stream(backend, layout, sizes, options, **{"detect": on_frames, **replaced_parts})
    if replaced_parts:
        raise KeyhopError("This detector's accurate mode has the object level alone. Leave out --ablation.")
    say_object_level_only()
    return AccurateStream(
        BoxAggregator(detect, weakest),
        sizes,
        layout.sampling or VOTING,
        lookahead=options.lookahead,
        picture=partial(fit_frame, reading=reading),
    )


def frame_detector(
    backend: Backend, layout: Layout, sizes: list[Size], weakest: float
) -> Callable[[Frame], Objects]:
    reading = layout.reading or Reading()
    return lambda frame: detect_opaque(backend, reading, fit_frame(frame, reading), weakest)


@cache
def say_object_level_only() -> None:
    """Once, however many videos follow."""
    log.warning(
        "This detector's features cannot be read, so accurate mode aggregates at the object level only."
    )
