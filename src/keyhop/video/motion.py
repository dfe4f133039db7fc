"""Motion between two frames: a dense field each way, and the residual that it leaves unexplained.

Motion lives on a *glance*, the frame at half the detector's input size. A field holds one x, y
offset in glance pixels for each cell of 4x4 glance pixels.
"""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

GLANCE_FACTOR = 2
FIELD_STRIDE = 4


@dataclass(frozen=True)
class Motion:
    before: np.ndarray
    """The earlier glance, grey uint8 [H, W]."""
    after: np.ndarray
    behind: np.ndarray
    """[H/4, W/4, 2] on `after`: the offset to where each cell's content was."""
    ahead: np.ndarray
    """[H/4, W/4, 2] on `before`: the offset to where each cell's content goes."""
    residual: np.ndarray
    """uint8 [H, W]: `after` minus the warped `before`, plus 128."""

    @classmethod
    def along(
        cls, before: np.ndarray, after: np.ndarray, behind: np.ndarray, ahead: np.ndarray | None = None
    ) -> "Motion":
        residual = cv2.addWeighted(after, 1, warp_picture(before, behind), -1, 128)
        return cls(before, after, behind, invert(behind) if ahead is None else ahead, residual)

    @classmethod
    def still(cls, before: np.ndarray, after: np.ndarray) -> "Motion":
        field = np.zeros((after.shape[0] // FIELD_STRIDE, after.shape[1] // FIELD_STRIDE, 2), np.float32)
        return cls.along(before, after, field, field)

    def reversed(self) -> "Motion":
        """The same step with time running backwards."""
        return Motion.along(self.after, self.before, self.ahead, self.behind)

    def then(self, later: "Motion") -> "Motion":
        """One step that spans both, for when the frame between them is skipped."""
        sources = _positions(*later.behind.shape[:2]) + later.behind / FIELD_STRIDE
        return Motion.along(self.before, later.after, later.behind + _sample(self.behind, sources))


def warp_picture(picture: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Predict a picture from the one before it, which may be a glance or any smaller copy of one."""
    height, width = picture.shape
    offsets = cv2.resize(behind * (width / behind.shape[1] / FIELD_STRIDE), (width, height))
    return _sample(picture, cv2.add(offsets, _positions(height, width)))


def invert(field: np.ndarray) -> np.ndarray:
    """The field that leads back, on the other frame's grid."""
    rows, columns = field.shape[:2]
    offsets = field.view(np.complex64).ravel()
    targets = np.rint(_positions(rows, columns) + field / FIELD_STRIDE).astype(np.int32).reshape(-1, 2)
    cells = targets[:, 1].clip(0, rows - 1) * columns + targets[:, 0].clip(0, columns - 1)
    # Where two cells land on one, the one that moves against the scene is in front, so it is written last.
    order = np.abs(offsets - complex(*typical_offset(field))).argsort()
    inverse = -offsets
    inverse[cells[order]] = -offsets[order]
    return inverse.view(np.float32).reshape(field.shape)


def typical_offset(field: np.ndarray) -> np.ndarray:
    """The x, y offset of the scene as a whole, which is the camera's motion."""
    offsets = np.sort(field[2::4, 2::4].reshape(-1, 2), axis=0)
    return offsets[len(offsets) // 2]


def _sample(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(values, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=32)
def _positions(rows: int, columns: int) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32)
