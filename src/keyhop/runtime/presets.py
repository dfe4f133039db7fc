"""The streams of a preset's bundle."""

from collections.abc import Iterator
from typing import Any

from keyhop.backends import Backend
from keyhop.layout import Layout
from keyhop.options import RunOptions
from keyhop.runtime.buffer import AccurateStream
from keyhop.runtime.detector import WEAKEST_SCORE
from keyhop.runtime.preset_graphs import KEY_INTERVAL, PresetGraphs, Tensors
from keyhop.runtime.streams import Answer, PerFrameStream, Stream
from keyhop.runtime.tracks import Tracks
from keyhop.video.cuts import is_cut
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import Motion


class DenseStream:
    """Fast mode with R-FCN's head, which finds each frame's objects afresh in the memory.

    So no frame waits for the next key frame, and there is no doubt to schedule by.
    """

    def __init__(self, graphs: PresetGraphs, sizes: list[Size], interval: int | None) -> None:
        """As in the shipped fast mode, an `interval` that was asked for is kept even across cuts."""
        self._graphs = graphs
        self._sizes = sizes
        self._estimator = MotionEstimator()
        self._interval = interval
        self._tracks = Tracks()
        self._state: Tensors = {}
        self._age = 0

    def prepare(self, frame: Frame) -> Motion | None:
        motion = self._estimator.observe(frame, frame.view.closest_shape(self._sizes)).motion
        return None if motion and not self._interval and is_cut(motion) else motion

    def push(self, frame: Frame, prepared: Motion | None) -> Iterator[Answer]:
        self._age += 1
        if prepared is None:
            self._tracks.forget()
        if prepared and self._state and self._age < (self._interval or KEY_INTERVAL):
            found, self._state = self._graphs.advance(self._state, prepared)
        else:
            found, self._state = self._graphs.remember(frame.rgb(frame.view.closest_shape(self._sizes)))
            self._age = 0
        yield Answer(frame, self._age == 0, self._tracks.link(found, frame.index, frame.time))

    def finish(self) -> Iterator[Answer]:
        yield from ()


def make_stream(backend: Backend, layout: Layout, sizes: list[Size], options: RunOptions) -> Stream[Any]:
    graphs = PresetGraphs(backend, layout, weakest=min(options.min_score, WEAKEST_SCORE))
    if options.mode == "frame":
        return PerFrameStream(graphs.detect_still, sizes)
    if options.mode == "accurate":
        assert layout.sampling
        return AccurateStream(graphs, sizes, layout.sampling, lookahead=options.lookahead)
    return DenseStream(graphs, sizes, options.interval)
