"""A video with the results drawn on it, which plays in a browser and keeps the source's timing."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import supervision

from keyhop.files import writing
from keyhop.results import FrameResult

TIME_BASE = Fraction(1, 90_000)
BT709 = 1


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
        drawn = draw(result)
        # Browsers need 4:2:0, and that needs even sides.
        rows, columns = (side % 2 for side in drawn.shape[:2])
        image = np.asarray(cv2.copyMakeBorder(drawn, 0, rows, 0, columns, cv2.BORDER_REPLICATE), np.uint8)
        stream = self._stream = self._stream or self._add_stream(image)
        picture = av.VideoFrame.from_ndarray(image, format="bgr24").reformat(
            stream.width, stream.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
        )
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
        # No B-frames: with uneven timestamps, their reordering makes MP4 misstate the duration.
        stream = self._container.add_stream("libx264", options={"preset": "veryfast", "crf": "21", "bf": "0"})
        encoder = stream.codec_context
        encoder.height, encoder.width = image.shape[:2]
        encoder.time_base = stream.time_base = TIME_BASE
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
        encoder.thread_type = "FRAME"
        return stream


def draw(result: FrameResult) -> np.ndarray:
    """A BGR copy of the result's image, with each track in a colour of its own."""
    assert result.image is not None, "Drawing needs results made with images=True."
    image: np.ndarray = cv2.cvtColor(result.image, cv2.COLOR_RGB2BGR)
    scale = max(0.6, min(image.shape[:2]) / 540)
    by_track = supervision.ColorLookup.TRACK
    detections = result.to_supervision()
    captions = [f"{found.label} #{found.track} {found.score:.2f}" for found in result.detections]
    image = supervision.BoxAnnotator(thickness=round(2 * scale), color_lookup=by_track).annotate(
        image, detections
    )
    # Captions go above their boxes, so lower those that would leave the picture.
    detections.xyxy[:, 1] = np.maximum(detections.xyxy[:, 1], 18 * scale)
    labeller = supervision.LabelAnnotator(
        text_scale=0.45 * scale, text_padding=round(3 * scale), color_lookup=by_track
    )
    return labeller.annotate(image, detections, captions)
