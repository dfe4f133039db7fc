"""The cheapest flow, for large pictures: things mostly go on moving as they did in the frame before."""

from collections.abc import Callable

import cv2
import numpy as np

from keyhop.video.motion import warp_picture

MOST_REUSES = 5
MISFIT_GROWTH = 1.3
"""How much worse than the last searched field an old one may fit."""
SOBEL_GAIN = 8
FLATNESS = 20 * SOBEL_GAIN**2
"""Added to the squared gradients, so that a cell with little detail keeps its coarse motion."""


class RunningFlow:
    """Corrects the last field for as long as that fits, and otherwise a newly searched one."""

    def __init__(self) -> None:
        self._field: np.ndarray | None = None
        self._reuses = 0
        self._allowed_misfit = 0.0

    def follow(
        self, earlier: np.ndarray, later: np.ndarray, search: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The field behind `later`, and `earlier` moved along it. Both are half a glance's size."""
        fits = False
        if self._field is not None and self._reuses < MOST_REUSES:
            field = cv2.blur(self._field, (3, 3))  # Or the corrections' noise would add up.
            predicted = warp_picture(earlier, field)
            fits = cv2.norm(later, predicted) < self._allowed_misfit
            self._reuses += 1
        if not fits:
            field = search()
            predicted = warp_picture(earlier, field)
            self._reuses, self._allowed_misfit = 0, MISFIT_GROWTH * cv2.norm(later, predicted)
        self._field = field + _correction(later, predicted)
        # A field that still fitted was corrected before, so its prediction is as good as a new one.
        return self._field, predicted if fits else warp_picture(earlier, self._field)


def _correction(picture: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """One Lucas-Kanade step for each cell, in glance pixels, from pictures of half that size.

    A cell has two rows of them. One is enough, as Sobel's gradients take in the rows beside it.
    """
    gradients = cv2.spatialGradient(cv2.addWeighted(picture, 0.5, predicted, 0.5, 0))
    error = cv2.subtract(picture, predicted, dtype=cv2.CV_16S)
    changes = np.array([each[::2] for each in (*gradients, error)], np.float32)
    _, rows, columns = changes.shape
    # The five products are summed as one tall picture, in which these blank rows keep them apart.
    changes[:, :: rows - 1] = 0
    products = np.empty((5, rows, columns), np.float32)
    np.multiply(changes[0], changes, out=products[:3])
    np.multiply(changes[1], changes[1:], out=products[3:])
    tall = products.reshape(-1, columns)
    xx, xy, xe, yy, ye = cv2.blur(tall[:, ::2] + tall[:, 1::2], (3, 3)).reshape(5, rows, -1)
    xx += FLATNESS
    yy += FLATNESS
    scale = 2 * SOBEL_GAIN / (xx * yy - xy * xy)
    return cv2.merge([(yy * xe - xy * ye) * scale, (xx * ye - xy * xe) * scale])
