"""Measure one stream's motion: optical flow, sharpened by the codec's vectors or else by the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.video.cuts import is_cut
from keyhop.video.flow import dense_flow
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR, Motion, difference, halved, invert, warp_picture
from keyhop.video.running_flow import RunningFlow
from keyhop.video.vectors import codec_vectors, is_large

VECTOR_MARGIN = 0.5
"""Grey levels by which a codec's vector must beat the flow. In flat areas any vector fits."""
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
    a box holds, get a running one, at a third of the cost.

    Pixels are compared at half a glance's size, which is as fine as the memory reads the residual.
    """

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._time = self._step_seconds = 0.0
        # OpenCV makes its buffers again whenever the size changes, so each size has its own.
        self._coarse, self._fine = dense_flow(PATCH_STRIDE), dense_flow(PATCH_STRIDE)
        self._running = RunningFlow()

    def observe(self, frame: Frame, input_size: Size) -> Observation:
        glance, grey = frame.glance(input_size.shrunk(GLANCE_FACTOR))
        before, self._previous = self._previous, grey
        self._step_seconds, self._time = frame.time - self._time, frame.time
        if before is None or not frame.continues:
            self._running = RunningFlow()
            return Observation(glance, None)
        return Observation(glance, self.measure(frame, before, grey))

    def measure(self, frame: Frame, before: np.ndarray, after: np.ndarray) -> Motion:
        earlier, later = halved(before), halved(after)
        cells = halved(later), halved(earlier)
        if cv2.norm(*cells, cv2.NORM_INF) <= STILL:
            return Motion.still(before, after)

        def coarse_flow() -> np.ndarray:
            return FIELD_STRIDE * self._coarse(*cells)

        def motion_along(field: np.ndarray, ahead: np.ndarray, predicted: np.ndarray) -> Motion:
            return Motion(before, after, field, ahead, _doubled(difference(later, predicted)))

        def sharpened(flow: np.ndarray) -> Motion:
            field = flow if coded is None else _better_of(flow, coded, earlier, later)
            return motion_along(field, invert(field), warp_picture(earlier, field))

        quick = None
        if (coded := _coded_field(frame, Size(*after.shape[::-1]))) is not None:
            quick = sharpened(coarse_flow())
        elif is_large(frame.view.coded) and self._step_seconds <= LONG_STEP_SECONDS:
            field, predicted = self._running.follow(earlier, later, coarse_flow)
            # It is smooth, so a cell moves as the one that it lands on does.
            quick = motion_along(field, -field, predicted)
        # Something fast and near can pass for a cut, which costs a key frame, so that gets a closer look.
        if quick and not is_cut(quick):
            return quick
        self._running = RunningFlow()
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
