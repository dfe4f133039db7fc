"""A frame as an opaque detector wants it: stretched, letterboxed or as it is displayed."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.layout.reading import Reading
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size, View


@dataclass(frozen=True)
class Fitted:
    pixels: np.ndarray
    """uint8 RGB."""
    corner: tuple[int, int]
    content: Size
    """Where the frame lies in them."""

    def unit_boxes(self, boxes: np.ndarray, *, fractions: bool) -> np.ndarray:
        """From boxes in these pixels, or in fractions of them."""
        scale, corner = self.content.box_scale, np.array(self.corner * 2, np.float32)
        whole = Size(*self.pixels.shape[1::-1]).box_scale if fractions else 1
        return boxes * (whole / scale) - corner / scale


def fit_frame(frame: Frame, reading: Reading) -> Fitted:
    if not reading.sizes:
        return Fitted(frame.rgb(), (0, 0), frame.view.displayed)
    if reading.antialias:
        return _fit(frame.view, frame.rgb, reading)
    return fit_pixels(frame.rgb(), reading)


def fit_pixels(rgb: np.ndarray, reading: Reading) -> Fitted:
    """With no antialiasing, and the same on every machine."""
    view = View(Size(*rgb.shape[1::-1]))
    return _fit(view, lambda size: cv2.resize(rgb, size, interpolation=cv2.INTER_LINEAR_EXACT), reading)


def _fit(view: View, scaled: Callable[[Size], np.ndarray], reading: Reading) -> Fitted:
    size = view.closest_shape(Size(*each) for each in reading.sizes)
    if reading.resize == "stretch":
        return Fitted(scaled(size), (0, 0), size)
    factor = min(size.width / view.displayed.width, size.height / view.displayed.height)
    content = Size(*(max(1, round(side * factor)) for side in view.displayed))
    right, below = size.width - content.width, size.height - content.height
    left, top = (right // 2, below // 2) if reading.resize == "letterbox" else (0, 0)
    pixels = cv2.copyMakeBorder(
        scaled(content), top, below - top, left, right - left, cv2.BORDER_CONSTANT, value=reading.pad
    )
    return Fitted(pixels, (left, top), content)
