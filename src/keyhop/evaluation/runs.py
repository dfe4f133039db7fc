"""A run's results for one video, as a table."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keyhop.runtime.objects import CONFIDENT


@dataclass(frozen=True)
class Run:
    times: np.ndarray
    keys: np.ndarray
    """These two have a row for each frame, and `found` one for each detection."""
    found: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Run":
        records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        rows = [
            (record["frame"], each["box"], each["score"], each["label"], each["track"])
            for record in records
            for each in record["detections"]
        ]
        columns = [("frame", int), ("box", float, 4), ("score", float), ("label", object), ("track", int)]
        times, keys = (np.array([record[name] for record in records]) for name in ("time", "key"))
        return cls(times, keys, np.array(rows, columns))

    @property
    def confident(self) -> np.ndarray:
        return self.found[self.found["score"] >= CONFIDENT]

    def by_frame(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split rows of `found` into one table for each frame."""
        return np.split(rows, np.searchsorted(rows["frame"], np.arange(1, len(self.times))))
