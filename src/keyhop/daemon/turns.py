"""Which cameras may use the detector and the cores now, so that overload cannot become latency."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import joblib

MOST_WAIT = 1.0
"""Seconds of other cameras' work that a turn may have ahead of it."""
CLAIM_SECONDS = 2.5
"""A camera that was refused, and has not asked again for this long, loses its place."""
FIRST_COST = 0.3
COST_MEMORY = 0.85


class _Claim(NamedTuple):
    asked_at: float
    served_at: float
    max_gap: float

    def need(self, now: float) -> float:
        return (now - self.served_at) / self.max_gap


class Turns:
    """Under overload, room goes to the cameras that have used up the most of their longest allowed gap."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.cost = FIRST_COST
        """Seconds of the detector that a turn takes."""
        self.cores = threading.Semaphore(joblib.cpu_count())
        """One is held to carry a frame's boxes. If all cameras worked at once, all would finish too late."""
        self._clock = clock
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._claims: dict[object, _Claim] = {}
        self._progress_at = clock()

    @property
    def idle(self) -> bool:
        return not self._holders

    def ask(self, camera: object, served_at: float, max_gap: float) -> int | None:
        """How many turns are ahead of the one that is granted, or None. Either way it does not block."""
        with self._lock:
            if camera in self._holders:
                return None
            now = self._clock()
            self._claims = {
                other: claim
                for other, claim in self._claims.items()
                if other is not camera and now - claim.asked_at < CLAIM_SECONDS
            }
            own = _Claim(now, served_at, max_gap)
            needier = sum(claim.need(now) > own.need(now) for claim in self._claims.values())
            if (len(self._holders) + needier) * self.cost > MOST_WAIT:
                self._claims[camera] = own
                return None
            if not self._holders:
                self._progress_at = now
            self._holders.add(camera)
            return len(self._holders) - 1

    def end(self, camera: object) -> None:
        with self._lock:
            now = self._clock()
            # One long pause of the machine should not shut the queue for many turns after it.
            taken = min(now - self._progress_at, 4 * self.cost + 0.1)
            self.cost = taken + COST_MEMORY * (self.cost - taken)
            self._progress_at = now
            self._holders.remove(camera)

    def stuck_seconds(self) -> float:
        """How long the detector has had work and finished none."""
        with self._lock:
            return self._clock() - self._progress_at if self._holders else 0.0
