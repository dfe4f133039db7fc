"""Decode a video file into frames, in display order, with times that rise."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from keyhop.errors import KeyhopError
from keyhop.files import refuse_url
from keyhop.video.frame import Frame, side_data
from keyhop.video.geometry import View

log = logging.getLogger(__name__)

MAX_PIXELS = 8192 * 8192
CODECS_WITH_VECTORS = {"h264", "mpeg1video", "mpeg2video", "mpeg4"}
# FFmpeg will render a text file as if it were a video.
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}
# A step between frames counts as a gap when it is longer than both of these.
GAP_SECONDS = 0.5
GAP_FRAMES = 8


class VideoReader:
    """Iterate once, inside a `with` block. Opening raises KeyhopError if the file holds no video."""

    def __init__(self, path: Path, *, vectors: bool = True, warn: bool = True) -> None:
        self.path = path
        self._container = _open(path)
        try:
            self._stream = self._choose_stream()
        except KeyhopError:
            self._container.close()
            raise
        decoder = self._stream.codec_context
        decoder.options = {"max_pixels": str(MAX_PIXELS)}
        if vectors and decoder.name in CODECS_WITH_VECTORS:
            decoder.options["flags2"] = "+export_mvs"
            # Frame threads export wrong vectors around B-frames, and slice threads hide damage.
            decoder.thread_count = 1
        else:
            decoder.thread_type = "AUTO"
        self.rate = float(self._stream.guessed_rate or self._stream.average_rate or 25)
        self._warns = warn
        self._warned: set[str] = set()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def expected_frames(self) -> int | None:
        """What the header promises, which is good for a progress bar and no more."""
        seconds = (self._container.duration or 0) / av.time_base
        return self._stream.frames or round(seconds * self.rate) or None

    def __iter__(self) -> Iterator[Frame]:
        clock = Clock(1 / self.rate, (self._container.start_time or 0) / av.time_base)
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        # AVI stores no presentation times, and those that FFmpeg makes up run backwards over B-frames.
        stamp_name = "dts" if self._container.format.name == "avi" else "pts"
        previous: View | None = None
        matrix = None
        for index, (picture, damaged) in enumerate(self._pictures()):
            if turn := side_data(picture, "DISPLAYMATRIX"):
                matrix = np.frombuffer(bytes(turn), np.int32)
            view = View.of(picture, pixel_aspect, matrix)
            stamp = getattr(picture, stamp_name)
            time, jump = clock.read(None if stamp is None else float(stamp * self._stream.time_base))
            if jump:
                self._warn(jump, f"at frame {index}")
            if previous and view != previous:
                self._warn("the picture changes size", f"to {view.displayed} at frame {index}")
            yield Frame(index, time, view, picture, continues=view == previous and not (jump or damaged))
            previous = view
        if previous is None:
            raise KeyhopError(f"{self.path}: no frame can be decoded. Check that the file is complete.")

    def _pictures(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        """Every picture that decodes, and whether data was lost just before it."""
        count, lost = 0, False
        for position, packet in enumerate(self._packets()):
            if position == 0 and packet is not None and not packet.is_keyframe:
                self._warn("the start is missing", "so results begin at the first whole picture")
            try:
                pictures = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                pictures, lost = [], True
            lost = lost or (packet is not None and packet.is_corrupt)
            for picture in pictures:
                if lost := lost or picture.is_corrupt:
                    self._warn("data is damaged or missing", f"near frame {count}")
                yield picture, lost
                count, lost = count + 1, False
        if lost and count:
            self._warn("the file is cut short", f"after frame {count - 1}")

    def _packets(self) -> Iterator[av.Packet | None]:
        """The stream's packets, then None to drain the decoder."""
        try:
            yield from (packet for packet in self._container.demux(self._stream) if packet.size)
        except av.FFmpegError as error:
            self._warn("the rest of the file cannot be read", f"({error.strerror})")
        yield None

    def _choose_stream(self) -> av.VideoStream:
        streams = [
            stream
            for stream in self._container.streams.video
            if not stream.disposition & av.stream.Disposition.attached_pic
            and stream.codec_context is not None
            and stream.codec_context.name not in TEXT_CODECS
        ]
        if not streams:
            raise KeyhopError(f"{self.path}: it has no video stream that can be decoded. Give a video file.")
        decoder = streams[0].codec_context
        if decoder.width * decoder.height > MAX_PIXELS:
            raise KeyhopError(
                f"{self.path}: {decoder.width}x{decoder.height} is over the limit of 8192x8192 pixels. "
                "Scale it down."
            )
        return streams[0]

    def _warn(self, damage: str, where: str) -> None:
        if self._warns and damage not in self._warned:
            self._warned.add(damage)
            log.warning("%s: %s %s", self.path, damage, where)


class Clock:
    """Turns a stream's timestamps, which may be absent, repeat or restart, into times that rise."""

    def __init__(self, period: float, origin: float) -> None:
        self._period = period
        self._step = period
        self._origin = origin
        self._time: float | None = None

    def read(self, stamp: float | None) -> tuple[float, str | None]:
        """The frame's time, and a description of the jump if there is one."""
        if self._time is None:
            self._time = 0.0 if stamp is None else max(0.0, stamp - self._origin)
            return self._time, None
        step = self._period if stamp is None else stamp - self._origin - self._time
        jump = None
        if step < -GAP_SECONDS:
            jump = "the clock restarts"
            self._origin += step - self._period
            step = self._period
        elif step > max(GAP_SECONDS, GAP_FRAMES * max(self._period, self._step)):
            jump = "there is a gap in time"
        # A repeated stamp gets a small step, so that later frames fall back onto their true times.
        self._step = max(step, self._period / 8)
        self._time += self._step
        return self._time, jump


def _open(path: Path) -> av.container.InputContainer:
    refuse_url(str(path))
    try:
        if path.is_dir():
            raise KeyhopError(f"{path}: it is a folder. Name the video files in it.")
        if path.exists() and not path.is_file():
            raise KeyhopError(f"{path}: it is a pipe or a device. Save the video to a file first.")
        if path.stat().st_size == 0:
            raise KeyhopError(f"{path}: the file is empty. Copy or record it again.")
        # An absolute path, so that FFmpeg takes no colon in the name for a protocol.
        return av.open(str(path.absolute()), metadata_errors="replace")
    except OSError as error:
        raise KeyhopError(f"{path}: {error.strerror}. Check the path.") from error
    except av.FFmpegError as error:
        raise KeyhopError(
            f"{path}: it is not a video, or its index is missing ({error.strerror}). Check that it plays."
        ) from error


def probe(path: Path) -> int | None:
    """Raise KeyhopError unless a first frame decodes. Return the number of frames to expect."""
    with VideoReader(path, vectors=False, warn=False) as reader:
        next(iter(reader))
        return reader.expected_frames
