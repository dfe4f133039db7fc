"""Motion from pixels alone, for accurate mode. It is finer and dearer than fast mode's estimate."""

import cv2
import numpy as np

from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR, Motion


class FlowEstimator:
    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(0)
        self._flow.setGradientDescentIterations(8)

    def observe(self, image: np.ndarray, *, continues: bool = True) -> Motion | None:
        """The motion from the image before to this one, which is the detector's input."""
        size = Size(*image.shape[1::-1]).shrunk(GLANCE_FACTOR)
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        before, self._previous = self._previous, grey
        if before is None or not continues:
            return None
        flow = self._flow.calc(grey, before, None)  # type: ignore[call-overload]
        return Motion.along(
            before, grey, cv2.resize(flow, size.shrunk(FIELD_STRIDE), interpolation=cv2.INTER_AREA)
        )
