"""Motion from pixels alone, for accurate mode. It is finer and dearer than fast mode's estimate."""

from collections.abc import Callable

import cv2
import numpy as np

from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR, Motion


def dense_flow(stride: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """OpenCV's DIS, with an 8x8 patch at each `stride`: where the first picture lies in the second."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(0)
    flow.setPatchStride(stride)
    flow.setGradientDescentIterations(8)
    return lambda first, second: flow.calc(first, second, None)  # type: ignore[call-overload]


class FlowEstimator:
    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._flow = dense_flow(4)

    def observe(self, image: np.ndarray, *, continues: bool = True) -> Motion | None:
        """The motion from the image before to this one, which is the detector's input."""
        size = Size(*image.shape[1::-1]).shrunk(GLANCE_FACTOR)
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        before, self._previous = self._previous, grey
        if before is None or not continues:
            return None
        flow = self._flow(grey, before)
        return Motion.along(
            before, grey, cv2.resize(flow, size.shrunk(FIELD_STRIDE), interpolation=cv2.INTER_AREA)
        )
