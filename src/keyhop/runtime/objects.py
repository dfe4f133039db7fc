"""The objects of one frame, as parallel arrays."""

from dataclasses import dataclass, fields

import numpy as np

CONFIDENT = 0.5


@dataclass(frozen=True)
class Objects:
    boxes: np.ndarray
    """[N, 4], unit coordinates."""
    scores: np.ndarray
    labels: np.ndarray
    tracks: np.ndarray
    """Unique within a stream, once `Tracks` has linked them."""
    velocity: np.ndarray
    """[N, 2] a frame, NaN until the object has been seen twice."""

    @classmethod
    def detected(cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> "Objects":
        count = len(boxes)
        return cls(boxes, scores, labels, np.arange(count), np.full((count, 2), np.nan, np.float32))

    @classmethod
    def none(cls) -> "Objects":
        return cls.detected(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))

    def moved(self, boxes: np.ndarray, scores: np.ndarray) -> "Objects":
        """The same objects on another frame."""
        return Objects(boxes, scores, self.labels, self.tracks, self.velocity)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, chosen: np.ndarray) -> "Objects":
        return Objects(*(getattr(self, name)[chosen] for name in _FIELDS))

    def __add__(self, other: "Objects") -> "Objects":
        return Objects(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in _FIELDS))


_FIELDS = [field.name for field in fields(Objects)]
