"""One decoded frame, converted to pixels only when and as small as they are needed."""

import threading
from dataclasses import dataclass
from typing import Any

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from keyhop.options import DecoderName
from keyhop.video.geometry import Size, View
from keyhop.video.planes import SHRINKABLE_FORMATS, shrunk_planes


class _Scalers(threading.local):
    """A scaler is slow to set up and not thread-safe, so each thread keeps one for each use."""

    def __init__(self) -> None:
        self.exact = VideoReformatter()
        self.displayed = VideoReformatter()
        self.quick = VideoReformatter()


_scalers = _Scalers()
_NO_PICTURE = av.VideoFrame()


def side_data(picture: av.VideoFrame, kind: str) -> Any:
    """Unlike `picture.side_data`, this makes no reference cycle to keep the picture alive."""
    attached = SideDataContainer(picture)  # type: ignore[call-arg]
    return attached.get(kind) if attached else None


@dataclass(frozen=True)
class Frame:
    index: int
    time: float
    """Seconds from the start of the file. Always rises."""
    view: View
    picture: av.VideoFrame
    continues: bool
    """False for the first frame, and after a gap, damage or a change of size: nothing carries over."""
    decoder: DecoderName = "cpu"

    def without_picture(self) -> "Frame":
        """For holding on to, while the decoder uses the picture's memory again."""
        return Frame(self.index, self.time, self.view, _NO_PICTURE, self.continues, self.decoder)

    def rgb(self, size: Size | None = None) -> np.ndarray:
        """Upright uint8 [H, W, 3], stretched to `size` or as displayed."""
        scaler = _scalers.exact if size else _scalers.displayed
        width, height = self.view.turned(size or self.view.displayed)
        scaled = scaler.reformat(self.picture, width, height, "rgb24", interpolation="BILINEAR", threads=1)
        return self.view.upright(scaled.to_ndarray())

    def glance(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """Small upright RGB and grey pictures, far cheaper than `rgb`, whatever the colour matrix."""
        turned = self.view.turned(size)
        if self.picture.format.name in SHRINKABLE_FORMATS:
            planes = shrunk_planes(self.picture, turned)
        else:
            planes = _scalers.quick.reformat(
                self.picture, *turned, "yuv420p", interpolation="AREA", dst_color_range="MPEG", threads=1
            ).to_ndarray()
        colour = cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_I420)
        return self.view.upright(colour), self.view.upright(planes[: turned.height])
