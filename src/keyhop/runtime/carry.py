"""Carrying boxes along the motion field. The runtime and training both step through this."""

from dataclasses import dataclass

import numpy as np

from keyhop.boxes import centres, shifted, sizes
from keyhop.video.motion import FIELD_STRIDE

MEMORY_STRIDE = 8
"""Glance pixels to a memory cell, which is 16 pixels of the detector's input."""
VELOCITY_MEMORY = 0.75
# Where in a box the field is read: its middle, as the corners are mostly background.
_PROBES = np.linspace(0.25, 0.75, 5, dtype=np.float32)


def box_offsets(boxes: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """[N, 2]: the median of the field inside each unit box, in unit coordinates."""
    rows, columns = ahead.shape[:2]
    points = boxes[:, :2, None] + sizes(boxes)[..., None] * _PROBES
    x = (points[:, 0] * columns).astype(np.intp).clip(0, columns - 1)
    y = (points[:, 1] * rows).astype(np.intp).clip(0, rows - 1)
    offsets = np.sort(ahead[y[:, :, None], x[:, None, :]].reshape(-1, _PROBES.size**2, 2), axis=1)
    return offsets[:, _PROBES.size**2 // 2] / np.array([columns, rows], np.float32) / FIELD_STRIDE


def smoothed_velocity(velocity: np.ndarray, step: np.ndarray, frames: np.ndarray | int = 1) -> np.ndarray:
    """Update `velocity` with a `step` a frame, which was measured over `frames`."""
    return np.where(np.isnan(velocity), step, step + VELOCITY_MEMORY**frames * (velocity - step))


@dataclass
class Course:
    """Where some objects are, [N, 4], and how far they move in a frame, [N, 2], NaN until that is known."""

    boxes: np.ndarray
    velocity: np.ndarray

    def propose(self, ahead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes moved by the field, and how much further their own velocity would have moved them."""
        offsets = box_offsets(self.boxes, ahead)
        expected = np.where(np.isnan(self.velocity), np.float32(0), self.velocity - offsets)
        return shifted(self.boxes, offsets).clip(0, 1), expected

    def settle(self, boxes: np.ndarray) -> None:
        boxes = boxes.clip(0, 1)
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
        self.velocity = smoothed_velocity(self.velocity, centres(boxes) - centres(self.boxes))
        self.boxes = boxes
