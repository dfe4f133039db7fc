"""When to run the full detector. The encoder's I-frames play no part: a GOP can be of any length."""

from typing import NamedTuple, Protocol

from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.video.cuts import is_cut
from keyhop.video.motion import Motion

MAX_AGE = 24
"""Frames after which even a still scene gets a key frame."""
BURST = 2.5
"""The most key frames that can be saved up."""
ABSENCE_WEIGHT = 0.3


class Pace(NamedTuple):
    patience: float
    """The doubt that calls for a key frame."""
    key_share: float
    """The most of all frames that doubt can turn into key frames, however bad the picture."""


# Patient enough that doubt decides on most footage, and the budget only on the hardest.
LIVE_PACE = Pace(2.6, 1 / 9)
LOOKAHEAD_PACE = Pace(3.9, 1 / 13.5)
"""Slower, since each frame is then reached from the key frames on both sides."""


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
    """Adds up the memory's doubt frame by frame, and asks for a key frame when that passes its patience.

    Each frame also earns a fraction of a key frame as credit, and doubt can spend no more than that.
    So a calm scene saves up for a surprise, and no scene can make fast mode slow.
    """

    def __init__(self, *, lookahead: bool) -> None:
        self._patience, self._key_share = LOOKAHEAD_PACE if lookahead else LIVE_PACE
        self._credit = 0.0
        self._age = 0
        self._doubt = 0.0

    def is_cut(self, motion: Motion) -> bool:
        return is_cut(motion)

    def is_due(self, objects: Objects, estimate: Estimate) -> bool:
        self._age += 1
        self._credit = min(self._credit + self._key_share, BURST)
        weights = objects.scores**4 * (objects.scores >= CONFIDENT)
        losses = estimate.error + ABSENCE_WEIGHT * (1 - estimate.presence)
        # Per object, with a floor of one so that an empty scene is judged by novelty alone.
        self._doubt += (float(weights @ losses) + estimate.novelty) / max(float(weights.sum()), 1)
        return self._age >= MAX_AGE or self._has_earned(1)

    def wants_closing_key(self) -> bool:
        return self._has_earned(0.5)

    def restart(self) -> None:
        self._credit = max(self._credit - 1, 0)
        self._age = 0
        self._doubt = 0.0

    def is_due_within(self, frames: int) -> bool:
        """If doubt goes on growing as it has."""
        doubt = self._doubt * (1 + frames / max(self._age, 1))
        credit = self._credit + frames * self._key_share
        return self._age + frames >= MAX_AGE or (doubt >= self._patience and credit >= 1)

    def _has_earned(self, share: float) -> bool:
        return self._doubt >= share * self._patience and self._credit >= share
