"""What fast mode has to beat between key frames. Each replaces a part of `FastStream`."""

import numpy as np

from keyhop.runtime.carry import Course
from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import Objects
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.motion import Motion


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
