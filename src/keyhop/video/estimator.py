"""Measure one stream's motion: the codec's vectors where they are right, and optical flow elsewhere."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR, Motion, warp_picture
from keyhop.video.vectors import codec_vectors

# Grey levels by which a codec vector must beat the flow. On flat ground, any vector fits.
VECTOR_MARGIN = 0.5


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
    """

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)

    def observe(self, frame: Frame, input_size: Size) -> Observation:
        glance, grey = frame.glance(input_size.shrunk(GLANCE_FACTOR))
        before, self._previous = self._previous, grey
        if before is None or not frame.continues:
            return Observation(glance, None)
        return Observation(glance, self.measure(frame, before, grey))

    def measure(self, frame: Frame, before: np.ndarray, after: np.ndarray) -> Motion:
        size = Size(*after.shape[::-1])
        cells = size.shrunk(FIELD_STRIDE)
        earlier, later = (
            cv2.resize(grey, size.shrunk(2), interpolation=cv2.INTER_AREA) for grey in (before, after)
        )
        vectors = codec_vectors(frame.picture)
        self._flow.setFinestScale(0 if vectors is None else 1)
        self._flow.setPatchStride(6 if vectors is None else 4)
        self._flow.setGradientDescentIterations(8)
        field = 2 * cv2.resize(self._flow.calc(later, earlier, None), cells, interpolation=cv2.INTER_AREA)  # type: ignore[call-overload]
        if vectors is not None:
            coded = cv2.resize(
                frame.view.upright_vectors(vectors, size), cells, interpolation=cv2.INTER_NEAREST_EXACT
            )
            coded = np.where(np.isnan(coded), field, coded)
            better = _misfit(earlier, later, coded) + VECTOR_MARGIN < _misfit(earlier, later, field)
            field = np.where(better[..., None], coded, field)
        return Motion.along(before, after, field)


def _misfit(before: np.ndarray, after: np.ndarray, field: np.ndarray) -> np.ndarray:
    """The mean error of the field's prediction around each cell, in grey levels."""
    error = cv2.absdiff(after, warp_picture(before, field)).astype(np.float32)
    return cv2.blur(cv2.resize(error, field.shape[1::-1], interpolation=cv2.INTER_AREA), (3, 3))
