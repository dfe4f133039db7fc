"""What the modes have to beat. Fast mode's each replace a part of `FastStream`."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from keyhop.boxes import iou
from keyhop.runtime.carry import Course
from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import Objects
from keyhop.runtime.streams import Answer, Stream
from keyhop.runtime.tracks import Tracks
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.motion import Motion

AVERAGED_REACH = 3
# Tuned on the blurred benchmark itself, to give this baseline its best chance.
AVERAGED_OVERLAP = 0.2
DISTANCE_DISCOUNT = 0.1
ABSENCE_POWER = 0.25


class HoldCarrier:
    """Boxes stay where the key frame left them."""

    def __init__(self, glance: np.ndarray, objects: Objects) -> None:
        self._estimate = Estimate.unrefined(objects.boxes)

    def step(self, glance: np.ndarray, motion: Motion) -> Estimate:
        return self._estimate


class ShiftCarrier:
    """Boxes move by the median of the motion field inside them, which is what an untrained MMNet does."""

    def __init__(self, glance: np.ndarray, objects: Objects) -> None:
        self._course = Course(objects.boxes, objects.velocity)

    def step(self, glance: np.ndarray, motion: Motion) -> Estimate:
        self._course.settle(self._course.propose(motion.ahead)[0])
        return Estimate.unrefined(self._course.boxes)


class NoMotion(MotionEstimator):
    """A field of zeros, so the residual is the plain difference between frames."""

    def measure(self, frame: Frame, before: np.ndarray, after: np.ndarray) -> Motion:
        return Motion.still(before, after)


class AveragedStream:
    """`frame` mode with each box and score averaged over the frames around it, for accurate mode to beat."""

    def __init__(self, frames: Stream[np.ndarray]) -> None:
        self._frames = frames
        self.prepare = frames.prepare
        self._tracks = Tracks()
        self._window: deque[Answer] = deque(maxlen=2 * AVERAGED_REACH + 1)
        self._waiting: deque[Frame] = deque()

    def push(self, frame: Frame, prepared: np.ndarray) -> Iterator[Answer]:
        self._window.extend(self._frames.push(frame, prepared))
        self._waiting.append(frame)
        if len(self._waiting) > AVERAGED_REACH:
            yield self._answer_oldest()

    def finish(self) -> Iterator[Answer]:
        while self._waiting:
            yield self._answer_oldest()

    def _answer_oldest(self) -> Answer:
        frame = self._waiting.popleft()
        near = {each.frame.index - frame.index: each.objects for each in self._window}
        found = averaged({offset: each for offset, each in near.items() if abs(offset) <= AVERAGED_REACH})
        return Answer(frame, True, self._tracks.link(found, frame.index, frame.time))


def averaged(frames: dict[int, Objects]) -> Objects:
    """By their offsets. The strongest and nearest box gathers the closest of its label from each frame."""
    found, counts = sum(frames.values(), Objects.none()), list(map(len, frames.values()))
    of_frame = np.repeat(np.eye(len(frames)), counts, axis=1)
    overlaps = iou(found.boxes[:, None], found.boxes) * (found.labels[:, None] == found.labels)
    free, seeds = np.ones(len(found), bool), []
    boxes, scores = found.boxes.copy(), found.scores.copy()
    for seed in np.argsort(-found.scores * (1 - DISTANCE_DISCOUNT * np.abs(np.repeat(list(frames), counts)))):
        candidates = of_frame * (overlaps[seed] * free)
        if free[seed] and len(members := candidates.argmax(1)[candidates.max(1) >= AVERAGED_OVERLAP]):
            free[members], weights = False, found.scores[members]
            boxes[seed] = weights @ found.boxes[members] / weights.sum()
            scores[seed] = weights.mean() * (len(members) / len(frames)) ** ABSENCE_POWER
            seeds.append(seed)
    return Objects.detected(boxes[seeds], scores[seeds], found.labels[seeds])
