"""A video with the results drawn on it, which plays in a browser and keeps the source's timing."""

import colorsys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from keyhop.files import writing
from keyhop.results import FrameResult

TIME_BASE = Fraction(1, 90_000)
BT709, BT601 = 1, 6
ENCODER_OPTIONS = {
    # The quickest search, with the two tools that save the most bytes for their time switched on again.
    "preset": "ultrafast",
    "x264-params": "cabac=1:deblock=0,0",
    "crf": "21",
    # With uneven timestamps, the reordering of B-frames makes MP4 misstate the duration.
    "bf": "0",
}
FONT = cv2.FONT_HERSHEY_SIMPLEX
BLACK = (0, 0, 0)
# Each hue is a golden section from the last, so that tracks with near numbers look unlike.
# All are light enough for black text.
PALETTE = [[255 * part for part in colorsys.hsv_to_rgb(step * 0.618 % 1, 0.55, 1)] for step in range(21)]


class AnnotatedVideo:
    """H.264 in MP4, with its index first. Later frames of another size are scaled to the first one's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream: av.VideoStream | None = None
        self._last_pts = -1
        self._last_step = round(1 / 25 / TIME_BASE)
        with writing(path):
            self._container = av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"})

    def write(self, result: FrameResult) -> None:
        image = draw(result)
        # Browsers need 4:2:0, and that needs even sides.
        rows, columns = (side % 2 for side in image.shape[:2])
        if rows or columns:
            image = cv2.copyMakeBorder(image, 0, rows, 0, columns, cv2.BORDER_REPLICATE)
        stream = self._stream = self._stream or self._add_stream(image)
        planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), np.uint8)
        encoder = stream.codec_context
        picture = av.VideoFrame.from_numpy_buffer(planes, "yuv420p").reformat(encoder.width, encoder.height)
        picture.pts = max(round(result.time / TIME_BASE), self._last_pts + 1)
        picture.time_base = TIME_BASE
        if self._last_pts >= 0:
            self._last_step = picture.pts - self._last_pts
        self._last_pts = picture.pts
        self._encode(stream, picture)

    def close(self) -> None:
        if self._stream:
            self._encode(self._stream, None)
        with writing(self._path):
            self._container.close()

    def _encode(self, stream: av.VideoStream, picture: av.VideoFrame | None) -> None:
        # FFmpeg crashes if a file is written to again after a failure, so `close` must not flush then.
        self._stream = None
        with writing(self._path):
            for packet in stream.encode(picture):
                # Only the last packet's duration is used, and without one players drop that frame.
                packet.duration = self._last_step
                self._container.mux(packet)
        self._stream = stream

    def _add_stream(self, image: np.ndarray) -> av.VideoStream:
        stream = self._container.add_stream("libx264", options=dict(ENCODER_OPTIONS))
        encoder = stream.codec_context
        encoder.height, encoder.width = image.shape[:2]
        encoder.time_base = stream.time_base = TIME_BASE
        encoder.colorspace = BT601  # OpenCV's matrix.
        encoder.color_primaries = encoder.color_trc = BT709
        encoder.thread_type = "FRAME"
        return stream


def draw(result: FrameResult) -> np.ndarray:
    """A BGR copy of the result's image, with each track in a colour of its own."""
    assert result.image is not None, "Drawing needs results made with images=True."
    image: np.ndarray = cv2.cvtColor(result.image, cv2.COLOR_RGB2BGR)
    scale = max(0.6, min(image.shape[:2]) / 540)
    size, padding = 0.45 * scale, round(3 * scale)
    marks = [
        (found, [*map(round, found.box)], PALETTE[found.track % len(PALETTE)]) for found in result.detections
    ]
    for _, box, colour in marks:
        cv2.rectangle(image, box[:2], box[2:], colour, max(2, round(2 * scale)))
    for found, (left, top, _, _), colour in marks:
        caption = f"{found.label} #{found.track} {found.score:.2f}"
        width, height = (side + 2 * padding for side in cv2.getTextSize(caption, FONT, size, 1)[0])
        # A caption goes above its box, but stays in the picture.
        left, bottom = max(0, min(left, image.shape[1] - width)), max(top, height)
        cv2.rectangle(image, (left, bottom - height), (left + width, bottom), colour, cv2.FILLED)
        cv2.putText(image, caption, (left + padding, bottom - padding), FONT, size, BLACK, 1, cv2.LINE_AA)
    return image
