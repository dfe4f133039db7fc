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
        residual = difference(after, warp_picture(before, behind))
        return cls(before, after, behind, invert(behind) if ahead is None else ahead, residual)

    @classmethod
    def still(cls, before: np.ndarray, after: np.ndarray) -> "Motion":
        field = np.zeros((after.shape[0] // FIELD_STRIDE, after.shape[1] // FIELD_STRIDE, 2), np.float32)
        return cls(before, after, field, field, difference(after, before))

    def reversed(self) -> "Motion":
        """The same step with time running backwards. Its residual is only negated, and not moved."""
        residual = cv2.convertScaleAbs(self.residual, alpha=-1, beta=256)
        return Motion(self.after, self.before, self.ahead, self.behind, residual)

    def then(self, later: "Motion") -> "Motion":
        """One step that spans both, for when the frame between them is skipped."""
        sources = _positions(*later.behind.shape[:2]) + later.behind / FIELD_STRIDE
        return Motion.along(self.before, later.after, later.behind + _sample(self.behind, sources))


def halved(pixels: np.ndarray) -> np.ndarray:
    """The mean of each 2x2 block, which is by far OpenCV's fastest way to shrink."""
    rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cv2.resize(pixels[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)


def difference(picture: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """As uint8, in which 128 is none."""
    return cv2.addWeighted(picture, 1, predicted, -1, 128)


def warp_picture(picture: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Predict a picture from the one before it, which may be a glance or any smaller copy of one."""
    height, width = picture.shape
    offsets = cv2.resize(behind * (width / behind.shape[1] / FIELD_STRIDE), (width, height))
    return _sample(picture, cv2.add(offsets, _positions(height, width)))


def invert(field: np.ndarray) -> np.ndarray:
    """The field that leads back, on the other frame's grid."""
    rows, columns = field.shape[:2]
    inverse = np.negative(field, order="C")
    if cv2.norm(field, cv2.NORM_INF) < FIELD_STRIDE / 2:  # Nothing leaves its cell.
        return inverse
    x, y = cv2.split(np.rint(cv2.scaleAdd(field, 1 / FIELD_STRIDE, _positions(rows, columns))))
    cells = (y.clip(0, rows - 1) * columns + x.clip(0, columns - 1)).astype(np.intp).ravel()
    # Where two cells land on one, the one that moves against the scene is in front, so it is written last.
    against = cv2.magnitude(*map(np.subtract, cv2.split(field), typical_offset(field)))
    order = cv2.convertScaleAbs(against, alpha=4).argsort(axis=None, kind="stable")
    offsets = inverse.view(np.complex64).ravel()
    offsets[cells[order]] = offsets[order]
    return inverse


def typical_offset(field: np.ndarray) -> np.ndarray:
    """The x, y offset of the scene as a whole, which is the camera's motion."""
    offsets = np.sort(field[2::4, 2::4].reshape(-1, 2), axis=0)
    return offsets[len(offsets) // 2]


def _sample(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(values, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=32)
def _positions(rows: int, columns: int) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32)
