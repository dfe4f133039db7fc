"""The modes. A stream takes one source's frames in order, and gives them back in order with their objects."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from keyhop.runtime.lookahead import Pass, blend, carried, path_overlaps
from keyhop.runtime.memory import Carrier, Estimate, StartCarrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import Scheduler
from keyhop.runtime.tracks import Tracks, overlaps
from keyhop.video.estimator import MotionEstimator, Observation
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import Motion

LOOKAHEAD_FRAMES = 32
"""The most frames that wait for a key frame. Older ones leave with the forward pass alone."""

Prepared = TypeVar("Prepared")


class Answer(NamedTuple):
    frame: Frame
    key: bool
    objects: Objects


class Stream(Protocol[Prepared]):
    def prepare(self, frame: Frame) -> Prepared:
        """The work that needs no network. It may run ahead of `push`, on another thread."""

    def push(self, frame: Frame, prepared: Prepared) -> Iterator[Answer]: ...

    def finish(self) -> Iterator[Answer]: ...


class PerFrameStream:
    """`frame` mode: the detector on every frame."""

    def __init__(self, detect: Callable[[np.ndarray], Objects], sizes: list[Size]) -> None:
        self._detect = detect
        self._sizes = sizes
        self._tracks = Tracks()

    def prepare(self, frame: Frame) -> np.ndarray:
        return frame.rgb(frame.view.closest_shape(self._sizes))

    def push(self, frame: Frame, prepared: np.ndarray) -> Iterator[Answer]:
        if not frame.continues:
            self._tracks.forget()
        yield Answer(frame, True, self._tracks.link(self._detect(prepared), frame.index, frame.time))

    def finish(self) -> Iterator[Answer]:
        yield from ()


@dataclass(frozen=True)
class _Key:
    index: int
    objects: Objects
    carrier: Carrier


@dataclass
class _Carried:
    frame: Frame
    glance: np.ndarray
    motion: Motion
    estimate: Estimate


class FastStream:
    """`fast` mode: the detector on key frames, and a carrier between them."""

    def __init__(
        self,
        detect: Callable[[Frame], Objects],
        sizes: list[Size],
        start_carrier: StartCarrier,
        scheduler: Scheduler,
        estimator: MotionEstimator,
        *,
        lookahead: bool,
        images: bool = True,
    ) -> None:
        """Without `images`, the frames that wait for a key frame are answered without their pictures."""
        self.detect = detect
        self._sizes = sizes
        self.start_carrier = start_carrier
        self._scheduler = scheduler
        self._estimator = estimator
        self._patience = LOOKAHEAD_FRAMES if lookahead else 0
        self._images = images
        self._tracks = Tracks()
        self._key: _Key | None = None
        self._waiting: deque[_Carried] = deque()

    def prepare(self, frame: Frame) -> Observation:
        observation = self._estimator.observe(frame, frame.view.closest_shape(self._sizes))
        if observation.motion is not None and self._scheduler.is_cut(observation.motion):
            return Observation(observation.glance, None)
        return observation

    def push(self, frame: Frame, prepared: Observation) -> Iterator[Answer]:
        glance, motion = prepared.glance, prepared.motion
        if motion is None or self._key is None:
            yield from self.finish()
            self._tracks.forget()
            yield self._adopt(frame, glance, self._tracks.link(self.detect(frame), frame.index, frame.time))
            return
        current = _Carried(frame, glance, motion, self._key.carrier.step(glance, motion))
        if self._scheduler.is_due(self._key.objects, current.estimate):
            yield from self._close_interval(self._key, current)
        else:
            if self._waiting and not self._images:  # Only the newest may yet become a key frame.
                self._waiting[-1].frame = self._waiting[-1].frame.without_picture()
            self._waiting.append(current)
            yield from self._release(self._key, keep=self._patience)

    def finish(self) -> Iterator[Answer]:
        """The shot has ended: answer every frame that still waits."""
        if self._key is None:
            return
        if self._waiting and self._scheduler.wants_closing_key():
            yield from self._close_interval(self._key, self._waiting.pop())
        yield from self._release(self._key, keep=0)

    def _release(self, key: _Key, keep: int) -> Iterator[Answer]:
        while len(self._waiting) > keep:
            oldest = self._waiting.popleft()
            yield Answer(oldest.frame, False, carried(key.objects, oldest.estimate))

    def _close_interval(self, key: _Key, last: _Carried) -> Iterator[Answer]:
        """Make `last` a key frame, and correct the frames that waited for it."""
        frame, found = last.frame, self.detect(last.frame)
        waiting, self._waiting = list(self._waiting), deque()
        if not waiting:
            linked = self._tracks.link(
                found, frame.index, frame.time, overlaps(last.estimate.boxes, found.boxes)
            )
        else:
            forward = Pass(key.objects, [step.estimate for step in waiting])
            back = self._carry_back(found, [*waiting, last])
            agreement = path_overlaps(forward, Pass(found, back), last.estimate)
            linked = self._tracks.link(found, frame.index, frame.time, agreement)
            progress = np.array([step.frame.index - key.index for step in waiting]) / (
                frame.index - key.index
            )
            for step, objects in zip(waiting, blend(forward, Pass(linked, back), progress), strict=True):
                yield Answer(step.frame, False, objects)
        yield self._adopt(frame, last.glance, linked)

    def _carry_back(self, found: Objects, steps: list[_Carried]) -> list[Estimate]:
        """Estimates of the last step's objects on each step before it, in display order."""
        carrier = self.start_carrier(steps[-1].glance, found)
        pairs = zip(steps[-2::-1], steps[:0:-1], strict=True)
        return [carrier.step(earlier.glance, later.motion.reversed()) for earlier, later in pairs][::-1]

    def _adopt(self, frame: Frame, glance: np.ndarray, objects: Objects) -> Answer:
        self._key = _Key(frame.index, objects, self.start_carrier(glance, objects))
        self._scheduler.restart()
        return Answer(frame, True, objects)
