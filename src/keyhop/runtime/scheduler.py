"""When to run the full detector. The encoder's I-frames play no part: a GOP can be of any length."""

from typing import Protocol

import cv2
import numpy as np

from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.video.motion import Motion

MAX_AGE = 24
"""Frames after which even a still scene gets a key frame."""
KEY_SHARE = 1 / 7.5
"""The long-run share of frames that doubt can turn into key frames, however bad the picture."""
BURST = 2.5
PATIENCE = 0.5
NOVELTY_WEIGHT = 0.3
CUT_MISFIT = 0.35
CLOSING_AGE = 4


class Scheduler(Protocol):
    def is_cut(self, motion: Motion) -> bool:
        """Does a new shot begin here? This reads no state, as it runs ahead on the decoding thread."""

    def is_due(self, objects: Objects, estimate: Estimate) -> bool:
        """Called once for each carried frame: should it be a key frame instead?"""

    def wants_closing_key(self) -> bool:
        """Is a key frame worth it on the last frame of a shot, for look-ahead to correct the ones before?"""

    def restart(self) -> None:
        """A key frame was run, for any reason."""


class FixedScheduler:
    def __init__(self, interval: int) -> None:
        self._interval = interval
        self._age = 0

    def is_cut(self, motion: Motion) -> bool:
        return False

    def is_due(self, objects: Objects, estimate: Estimate) -> bool:
        self._age += 1
        return self._age >= self._interval

    def wants_closing_key(self) -> bool:
        return False

    def restart(self) -> None:
        self._age = 0


class AdaptiveScheduler:
    """Adds up the memory's doubt frame by frame, and asks for a key frame when that passes `PATIENCE`.

    Doubt that grows at rate k then gives an interval proportional to 1 / sqrt(k), which is the
    spacing that loses least for a given number of key frames.
    """

    _least_error: np.ndarray

    def __init__(self) -> None:
        self._credit = BURST
        self.restart()

    def is_cut(self, motion: Motion) -> bool:
        return cut_misfit(motion) > CUT_MISFIT

    def is_due(self, objects: Objects, estimate: Estimate) -> bool:
        self._age += 1
        self._credit = min(self._credit + KEY_SHARE, BURST)
        # What the head expects on its best frame is the detector's own jitter, which no key frame cures.
        self._least_error = np.minimum(self._least_error, estimate.error)
        losses = 1 - estimate.presence * (1 - estimate.error + self._least_error)
        weights = objects.scores**4 * (objects.scores >= CONFIDENT)
        self._doubt += (
            float(weights @ losses) / max(float(weights.sum()), 1) + NOVELTY_WEIGHT * estimate.novelty
        )
        return self._age >= MAX_AGE or (self._doubt >= PATIENCE and self._credit >= 1)

    def wants_closing_key(self) -> bool:
        return self._age >= CLOSING_AGE and self._doubt >= PATIENCE / 2

    def restart(self) -> None:
        self._credit = max(self._credit - 1, 0)
        self._age = 0
        self._doubt = 0.0
        self._least_error = np.ones(1)


def cut_misfit(motion: Motion) -> float:
    """The residual as a share of the picture's contrast, on blocks in which sensor noise cancels."""
    height, width = motion.after.shape
    picture, residual = (
        cv2.resize(pixels, (width // 8, height // 8), interpolation=cv2.INTER_AREA).astype(np.float32)
        for pixels in (motion.after, motion.residual)
    )
    contrast = max(_spread(picture), _spread(picture - residual))
    return _spread(residual) / (contrast + 8)


def _spread(values: np.ndarray) -> float:
    return float(np.abs(values - values.mean()).mean())
