"""Short takes kept in memory, on which many candidate models can be tried quickly."""

from dataclasses import dataclass, field

import numpy as np

from keyhop.backends import Backend
from keyhop.calibration.changes import drift
from keyhop.runtime.detector import detect_objects
from keyhop.runtime.lookahead import carried
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.video.motion import Motion

TAKE_FRAMES = 8


@dataclass
class Take:
    """A key frame, as the detector and the memory see it, and the frames after it."""

    image: np.ndarray
    glance: np.ndarray
    steps: list[tuple[np.ndarray, Motion]] = field(default_factory=list)

    def follow(self, backend: Backend, slots: list[int], found: Objects | None = None) -> list[Objects]:
        found = detect_objects(backend, self.image) if found is None else found
        carrier = MemoryCarrier(backend, slots, self.glance, found)
        return [found, *(carried(found, carrier.step(*step)) for step in self.steps)]


class Probes:
    def __init__(self, takes: list[Take], exact: Backend, slots: list[int]) -> None:
        self._slots = slots
        followed = [(take, take.follow(exact, slots)) for take in takes]
        self._takes = [(take, truth) for take, truth in followed if (truth[0].scores >= CONFIDENT).any()]

    def __len__(self) -> int:
        return len(self._takes)

    def drift(self, backend: Backend, *, most_takes: int | None = None, same_detector: bool = False) -> float:
        """The mean of `changes.drift` from FP32's objects, in percent."""
        count = min(most_takes or len(self), len(self))
        drifts = []
        for position in np.linspace(0, len(self) - 1, count).astype(int):
            take, truth = self._takes[position]
            followed = take.follow(backend, self._slots, truth[0] if same_detector else None)
            drifts.append(np.mean(list(map(drift, followed, truth))))
        return 100 * float(np.mean(drifts))
