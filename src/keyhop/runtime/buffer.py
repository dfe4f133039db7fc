"""`accurate` mode: TSFA's Algorithm 1, a sliding buffer of each frame's features."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic

from keyhop.layout.sampling import Sampling
from keyhop.runtime.streams import Answer
from keyhop.runtime.supports import Aggregator, Entry, Support
from keyhop.runtime.tracks import Tracks
from keyhop.video.cuts import is_new_scene
from keyhop.video.flow import FlowEstimator
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import Motion


@dataclass(frozen=True)
class _Slot(Generic[Entry]):
    entry: Entry
    motion: Motion | None
    """From the frame before, which the first of a shot lacks."""
    motion_iou: float | None
    """With the frame that lies the sampling's gap before, if the shot has one."""


class AccurateStream(Generic[Entry]):
    """The buffer holds one shot only, so nothing is aggregated across a cut, a gap or a change of size."""

    def __init__(
        self,
        aggregator: Aggregator[Entry],
        sizes: list[Size],
        sampling: Sampling,
        *,
        lookahead: bool,
        picture: Callable[[Frame], Any] | None = None,
    ) -> None:
        """`picture` makes the aggregator's input, where that is not the frame stretched to one of `sizes`."""
        self._picture = picture
        self._aggregator = aggregator
        self._sizes = sizes
        self._sampling = sampling
        self._patience = sampling.span if lookahead else 0
        self._flow = FlowEstimator()
        self._tracks = Tracks()
        self._buffer: deque[_Slot[Entry]] = deque(maxlen=sampling.span + 1 + self._patience)
        self._waiting: deque[Frame] = deque()

    def prepare(self, frame: Frame) -> tuple[Any, Motion | None]:
        image = frame.rgb(frame.view.closest_shape(self._sizes))
        motion = self._flow.observe(image, continues=frame.continues)
        picture = self._picture(frame) if self._picture else image
        return picture, None if motion is None or is_new_scene(motion) else motion

    def push(self, frame: Frame, prepared: tuple[Any, Motion | None]) -> Iterator[Answer]:
        image, motion = prepared
        if motion is None:
            yield from self.finish()
            self._buffer.clear()
            self._tracks.forget()
        entry, gap = self._aggregator.extract(image), self._sampling.gap
        motion_iou = (
            self._aggregator.motion_iou(self._buffer[-gap].entry, entry) if len(self._buffer) >= gap else None
        )
        self._buffer.append(_Slot(entry, motion, motion_iou))
        self._waiting.append(frame)
        if len(self._waiting) > self._patience:
            yield self._answer_oldest()

    def finish(self) -> Iterator[Answer]:
        while self._waiting:
            yield self._answer_oldest()

    def _answer_oldest(self) -> Answer:
        frame, sampling, buffer = self._waiting.popleft(), self._sampling, self._buffer
        future = len(self._waiting)
        here = len(buffer) - 1 - future
        before = sampling.stride_for(buffer[here].motion_iou)
        after = sampling.stride_for(
            buffer[here + sampling.gap].motion_iou if future >= sampling.gap else None
        )
        offsets = sampling.offsets(before, after if self._patience else None, here, future)
        motions = [slot.motion for slot in buffer]
        supports = [Support.of(buffer[here + offset].entry, motions, here, offset) for offset in offsets]
        found = self._aggregator.detect(buffer[here].entry, supports)
        return Answer(frame, True, self._tracks.link(found, frame.index, frame.time))
