"""Carrying boxes along the motion field. The runtime and training both step through this."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.boxes import centres, shifted, sizes
from keyhop.video.motion import FIELD_STRIDE

VELOCITY_MEMORY = 0.75
# Where in a box the field is read: its middle, as the corners are mostly background.
_PROBES = 0.25 + np.argwhere(np.ones((5, 5))).astype(np.float32) / 8


def box_offsets(boxes: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """[N, 2]: the median of the field inside each unit box, in unit coordinates."""
    if not len(boxes):
        return np.zeros((0, 2), np.float32)
    cells = np.array(ahead.shape[1::-1], np.float32)
    probes = np.floor((boxes[:, None, :2] + sizes(boxes)[:, None] * _PROBES) * cells, dtype=np.float32)
    offsets = cv2.remap(ahead, probes, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    offsets.sort(axis=1)
    return offsets[:, len(_PROBES) // 2] / (cells * FIELD_STRIDE)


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
        np.maximum(boxes[:, 2:], boxes[:, :2], out=boxes[:, 2:])
        self.velocity = smoothed_velocity(self.velocity, centres(boxes - self.boxes))
        self.boxes = boxes
