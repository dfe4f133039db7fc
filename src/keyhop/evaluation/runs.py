"""A run's results for one video, as a table."""

from dataclasses import dataclass

import numpy as np

from keyhop.runtime.objects import CONFIDENT


@dataclass(frozen=True)
class Run:
    times: np.ndarray
    keys: np.ndarray
    """These two have a row for each frame, and `found` one for each detection."""
    found: np.ndarray

    @property
    def confident(self) -> np.ndarray:
        return self.found[self.found["score"] >= CONFIDENT]

    def by_frame(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split rows of `found` into one table for each frame."""
        return np.split(rows, np.searchsorted(rows["frame"], np.arange(1, len(self.times))))
