"""Measure one stream's motion: optical flow, sharpened by the codec's vectors or else by the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.video.flow import dense_flow
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR, Motion, difference, invert, warp_picture
from keyhop.video.planes import halved
from keyhop.video.vectors import codec_vectors

VECTOR_MARGIN = 0.5
"""Grey levels by which a codec's vector must beat the flow. In flat areas any vector fits."""
SOBEL_GAIN = 8
FLATNESS = 20 * SOBEL_GAIN**2
"""Added to the squared gradients, so that a cell with little detail keeps its coarse motion."""
STILL = 3
"""Grey levels. If no cell has changed by more, nothing has moved."""
LONG_STEP_SECONDS = 0.125
"""Frames this far apart need a finer flow, and are few enough to afford it."""


@dataclass(frozen=True)
class Observation:
    """All that the memory network sees of a frame."""

    glance: np.ndarray
    """uint8 RGB [H, W, 3]."""
    motion: Motion | None
    """From the previous frame, or None where the stream does not continue."""


class MotionEstimator:
    """Codec vectors are sharp at the edges of objects, but absent from I-frames, intra blocks and most
    codecs, and wrong wherever they point past the previous frame. So each cell takes the codec's vector
    only if it predicts the pixels better than a coarse optical flow does. No stream has to be trusted.

    Pixels are compared at half a glance's size, which is as fine as the memory reads the residual.
    """

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._time = self._step_seconds = 0.0
        self._coarse, self._fine = dense_flow(6, iterations=4), dense_flow(6, iterations=8)

    def observe(self, frame: Frame, input_size: Size) -> Observation:
        glance, grey = frame.glance(input_size.shrunk(GLANCE_FACTOR))
        before, self._previous = self._previous, grey
        self._step_seconds, self._time = frame.time - self._time, frame.time
        if before is None or not frame.continues:
            return Observation(glance, None)
        return Observation(glance, self.measure(frame, before, grey))

    def measure(self, frame: Frame, before: np.ndarray, after: np.ndarray) -> Motion:
        size = Size(*after.shape[::-1])
        earlier, later = halved(before), halved(after)
        cells = halved(later), halved(earlier)
        if cv2.norm(*cells, cv2.NORM_INF) <= STILL:
            return Motion.still(before, after)
        vectors = codec_vectors(frame.picture)
        if vectors is None and self._step_seconds > LONG_STEP_SECONDS:
            return Motion.along(before, after, 2 * halved(self._fine(later, earlier)))

        field = FIELD_STRIDE * self._coarse(*cells)
        predicted = warp_picture(earlier, field)
        if vectors is None:
            field += _correction(later, predicted)
            ahead = -field  # It is smooth, so a cell moves as the one that it lands on does.
        else:
            coded = frame.view.upright_vectors(vectors, size)
            coded = cv2.resize(coded, size.shrunk(FIELD_STRIDE), interpolation=cv2.INTER_NEAREST_EXACT)
            np.copyto(coded, field, where=np.isnan(coded))
            better = _misfit(later, warp_picture(earlier, coded)) + VECTOR_MARGIN < _misfit(later, predicted)
            ahead = invert(cv2.copyTo(coded, better.view(np.uint8), field))
        return Motion(before, after, field, ahead, _doubled(difference(later, predicted)))


def _doubled(pixels: np.ndarray) -> np.ndarray:
    """Each pixel twice each way. Times 0x101, a byte is two of itself."""
    return (pixels * np.uint16(0x101)).view(np.uint8).repeat(2, axis=0)


def _misfit(picture: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The mean error around each cell, in grey levels."""
    return cv2.blur(halved(cv2.absdiff(picture, predicted).astype(np.float32)), (3, 3))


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
