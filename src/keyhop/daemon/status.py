"""What is known of one camera's health, for events, the API and metrics."""

import time
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from keyhop.options import DecoderName

LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)
RECENT_RESULTS = 300
RECENT_SECONDS = 30

State = Literal["starting", "ok", "degraded", "offline", "ended"]


@dataclass(frozen=True)
class Recent:
    """Over the last half minute or so. The rest are None if that had no results."""

    results_per_second: float = 0.0
    key_share: float | None = None
    latency_p50: float | None = None
    latency_p99: float | None = None


@dataclass
class Status:
    """Each counter is written by one thread only, and read by any."""

    max_gap: float
    connected: bool = False
    fault: str | None = None
    """Why the source last failed, until it gives video again."""
    frame_fault: str | None = None
    """Why the last frame failed, until one does not."""
    decoder: DecoderName | None = None
    """What really decoded the last frame."""
    ended: bool = False
    view_moving: bool = False
    frames: int = 0
    shed: int = 0
    results: int = 0
    detector_runs: int = 0
    late: int = 0
    stretched: int = 0
    failures: int = 0
    latency_counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BUCKETS) + 1))
    latency_sum: float = 0.0
    _detected_at: float = field(default_factory=time.monotonic)
    _recent: deque[tuple[float, float, bool]] = field(default_factory=lambda: deque(maxlen=RECENT_RESULTS))

    def detector_ran(self, frame_arrived_at: float, *, late: bool = False) -> None:
        self._detected_at = frame_arrived_at
        self.detector_runs += 1
        self.late += late

    def answered(self, latency: float, *, key: bool) -> None:
        self.results, self.frame_fault = self.results + 1, None
        self.latency_counts[bisect_left(LATENCY_BUCKETS, latency)] += 1
        self.latency_sum += latency
        self._recent.append((time.monotonic(), latency, key))

    def detector_age(self, at: float | None = None) -> float:
        """Seconds since the last frame that the detector saw, or else since the camera was added."""
        return max(0.0, (at or time.monotonic()) - self._detected_at)

    @property
    def degraded(self) -> bool:
        return not self.ended and self.detector_age() > self.max_gap

    @property
    def state(self) -> State:
        if self.ended:
            return "ended"
        if self.fault:
            return "offline"
        return "degraded" if self.degraded else "ok" if self.results else "starting"

    def recent(self) -> Recent:
        now = time.monotonic()
        rows = [row for row in self._recent.copy() if now - row[0] < RECENT_SECONDS]
        if not rows:
            return Recent()
        times, latencies, keys = np.array(rows).T
        rate = len(rows) / max(now - times[0], 1)
        return Recent(*np.round([rate, keys.mean(), *np.percentile(latencies, (50, 99))], 3).tolist())
