"""Shrinking the usual kinds of picture straight from the decoder's memory.

FFmpeg's scaler reads every sample, and at 1080p and above that reading is most of the cost.
"""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from keyhop.video.geometry import Size
from keyhop.video.motion import halved

SHRINKABLE_FORMATS = {"yuv420p", "yuvj420p", "nv12"}
_FULL_RANGE = np.arange(256) / 255
_LIMITED_LUMA, _LIMITED_CHROMA = (np.rint(16 + span * _FULL_RANGE).astype(np.uint8) for span in (219, 224))


def shrunk_planes(picture: av.VideoFrame, size: Size) -> np.ndarray:
    """[H * 3/2, W]: Y, U and V in limited range, one after another."""
    planes = np.empty((size.height * 3 // 2, size.width), np.uint8)
    luma, chroma = planes[: size.height], planes[size.height :]
    first, *rest = picture.planes
    cv2.resize(_nearly_shrunk(_samples(first), size), size, luma)
    half = size.shrunk(2)
    # Mixing two samples in five is no better than taking one.
    far = rest[0].height >= 4 * half.height
    method = cv2.INTER_NEAREST_EXACT if far else cv2.INTER_LINEAR
    colours = [cv2.resize(_samples(plane, 2 // len(rest)), half, interpolation=method) for plane in rest]
    chroma.reshape(2, half.height, half.width)[:] = colours if len(rest) == 2 else cv2.split(colours[0])
    if picture.color_range == ColorRange.JPEG or picture.format.name == "yuvj420p":
        cv2.LUT(luma, _LIMITED_LUMA, luma)
        cv2.LUT(chroma, _LIMITED_CHROMA, chroma)
    return planes


def _nearly_shrunk(luma: np.ndarray, size: Size) -> np.ndarray:
    """Of a tall picture, only two to four rows are read for each one of `size`."""
    step = len(luma) // (2 * size.height)
    return halved(luma[(step - 1) // 2 :: step]) if step and luma.shape[1] >= 2 * size.width else luma


def _samples(plane: av.video.plane.VideoPlane, channels: int = 1) -> np.ndarray:
    """A view, without the padding that ends each row."""
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : channels * plane.width]
    rows = rows[::-1] if plane.line_size < 0 else rows
    return rows if channels == 1 else rows.reshape(plane.height, plane.width, channels)
