"""Measure one stream's motion: optical flow, sharpened by the codec's vectors or else by the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.video.cuts import is_cut
from keyhop.video.flow import dense_flow
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR, Motion, difference, invert, warp_picture
from keyhop.video.planes import halved
from keyhop.video.vectors import codec_vectors, is_large

VECTOR_MARGIN = 0.5
"""Grey levels by which a codec's vector must beat the flow. In flat areas any vector fits."""
SOBEL_GAIN = 8
FLATNESS = 20 * SOBEL_GAIN**2
"""Added to the squared gradients, so that a cell with little detail keeps its coarse motion."""
PATCH_STRIDE = 6
STILL = 3
"""Grey levels. If no cell has changed by more, nothing has moved."""
LONG_STEP_SECONDS = 0.125
"""Large frames this far apart need the finer flow, and are few enough to afford it."""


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

    Without vectors, a finer flow takes their place. Large pictures, whose cost limits the streams that
    a box holds, get the coarse one with a correction, at half the cost.

    Pixels are compared at half a glance's size, which is as fine as the memory reads the residual.
    """

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._time = self._step_seconds = 0.0
        # OpenCV makes its buffers again whenever the size changes, so each size has its own.
        self._coarse, self._fine = dense_flow(PATCH_STRIDE), dense_flow(PATCH_STRIDE)

    def observe(self, frame: Frame, input_size: Size) -> Observation:
        glance, grey = frame.glance(input_size.shrunk(GLANCE_FACTOR))
        before, self._previous = self._previous, grey
        self._step_seconds, self._time = frame.time - self._time, frame.time
        if before is None or not frame.continues:
            return Observation(glance, None)
        return Observation(glance, self.measure(frame, before, grey))

    def measure(self, frame: Frame, before: np.ndarray, after: np.ndarray) -> Motion:
        earlier, later = halved(before), halved(after)
        cells = halved(later), halved(earlier)
        if cv2.norm(*cells, cv2.NORM_INF) <= STILL:
            return Motion.still(before, after)

        def motion_along(field: np.ndarray, ahead: np.ndarray) -> Motion:
            residual = _doubled(difference(later, warp_picture(earlier, field)))
            return Motion(before, after, field, ahead, residual)

        def sharpened(flow: np.ndarray) -> Motion:
            field = flow if coded is None else _better_of(flow, coded, earlier, later)
            return motion_along(field, invert(field))

        quick = None
        if (coded := _coded_field(frame, Size(*after.shape[::-1]))) is not None:
            quick = sharpened(FIELD_STRIDE * self._coarse(*cells))
        elif is_large(frame.view.coded) and self._step_seconds <= LONG_STEP_SECONDS:
            field = FIELD_STRIDE * self._coarse(*cells)
            field += _correction(later, warp_picture(earlier, field))
            quick = motion_along(field, -field)  # It is smooth, so a cell moves as the one it lands on does.
        # Something fast and near can pass for a cut, which costs a key frame, so that gets a closer look.
        if quick and not is_cut(quick):
            return quick
        return sharpened(2 * halved(self._fine(later, earlier)))


def _coded_field(frame: Frame, size: Size) -> np.ndarray | None:
    """The codec's vectors on the cells of a glance of this size. NaN where it has none."""
    if (vectors := codec_vectors(frame.picture)) is None:
        return None
    upright = frame.view.upright_vectors(vectors, size)
    return cv2.resize(upright, size.shrunk(FIELD_STRIDE), interpolation=cv2.INTER_NEAREST_EXACT)


def _better_of(flow: np.ndarray, coded: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Cell by cell. It writes into `flow`."""
    coded = np.where(np.isnan(coded), flow, coded)
    better = _misfit(earlier, later, coded) + VECTOR_MARGIN < _misfit(earlier, later, flow)
    return cv2.copyTo(coded, better.view(np.uint8), flow)


def _doubled(pixels: np.ndarray) -> np.ndarray:
    """Each pixel twice each way. Times 0x101, a byte is two of itself."""
    return (pixels * np.uint16(0x101)).view(np.uint8).repeat(2, axis=0)


def _misfit(earlier: np.ndarray, later: np.ndarray, field: np.ndarray) -> np.ndarray:
    """The mean error of the field's prediction around each cell, in grey levels."""
    error = cv2.absdiff(later, warp_picture(earlier, field))
    return cv2.blur(halved(error.astype(np.float32)), (3, 3))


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
