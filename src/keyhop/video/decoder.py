"""Packets to frames, for files and cameras alike."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from fractions import Fraction

import av
import numpy as np

from keyhop.errors import KeyhopError
from keyhop.video.frame import Frame, side_data
from keyhop.video.geometry import Size, View
from keyhop.video.hardware import decoder_of
from keyhop.video.vectors import is_large

MAX_PIXELS = 8192 * 8192
# FFmpeg decodes a little while it opens a file, so these are needed from then on. It counts padded rows.
DECODER_LIMITS = {"max_pixels": str(MAX_PIXELS * 65 // 64)}
DEFAULT_RATE = 25.0
# A greater rate is a time base that FFmpeg had nothing better than.
MOST_RATE = 1000
CODECS_WITH_VECTORS = {"h264", "mpeg1video", "mpeg2video", "mpeg4"}
# FFmpeg will render a text file as if it were a video.
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}
# A step between frames counts as a gap when it is longer than both of these.
GAP_SECONDS = 0.5
GAP_FRAMES = 8
# For this many frames after damage, even one missing frame is a gap. Reordering puts it a little late.
WARY_FRAMES = 16
PICTURE_CODECS = {"bmp", "gif", "mjpeg", "png", "webp"}
# Colour matrices by their number in ITU-T H.273. FFmpeg converts none past BT.2020's usual one, nor YCgCo.
YCGCO, BT2020, BT2020_CONSTANT_LUMINANCE = 8, 9, 10

Warn = Callable[[str, str], None]
"""Takes a kind of damage, and where it is."""


class Decoder:
    """Of a container's video stream. Once made, it does not touch the container, which may then be closed.

    Making one raises KeyhopError, with a message that the caller puts the source's name in front of.
    """

    def __init__(
        self,
        container: av.container.InputContainer,
        warn: Warn,
        *,
        vectors: bool,
        live: bool = False,
        rate: float | None = None,
    ) -> None:
        """`rate` is for a stream that stores no times, such as raw H.264."""
        self.stream = stream = _choose_stream(container)
        untimed = av.format.Flags.no_timestamps in av.format.Flags(container.format.flags)
        given = rate if untimed else None
        rates = (given, stream.guessed_rate, stream.average_rate, DEFAULT_RATE)
        self.rate = next(float(each) for each in rates if each and each <= MOST_RATE)
        self.count = 0
        self.lost = False
        """Whether data has been lost since the last picture."""
        self._warn = warn
        self._codec = stream.codec_context
        self._codec.options = dict(DECODER_LIMITS)
        vectors = vectors and _has_useful_vectors(self._codec)
        if vectors:
            self._codec.options["flags2"] = "+export_mvs"
        if vectors or live or self._codec.is_hwaccel:
            # Frame threads hold frames back and export wrong vectors. Slice threads hide damage.
            # With NVDEC, each thread would take one of the GPU's 32 surfaces.
            self._codec.thread_count = 1
        else:
            self._codec.thread_type = "AUTO"
        # AVI stores no presentation times, and those that FFmpeg makes up run backwards over B-frames.
        self._stamp_name = "dts" if container.format.name == "avi" else "pts"
        delay = self._codec.reorder_depth / self.rate if self._stamp_name == "dts" else 0
        self._origin = (container.start_time or 0) / av.time_base + delay
        self._clock = Clock(1 / self.rate, self._origin)
        self._time_base = stream.time_base or Fraction(1)
        # A container's pixel shape overrules the codec's, which may come late or change on the way.
        overrules = stream.sample_aspect_ratio != self._codec.sample_aspect_ratio
        self._pixel_aspect = stream.sample_aspect_ratio if overrules else None
        self._timed = not given
        self.has_display_stamps = self._stamp_name == "pts" and not untimed
        self._expected: list[av.Packet] = []
        self._wary_until = 0
        self._view: View | None = None
        self._view_facts: object = None
        self._matrix: bytes | None = None

    def decode(self, packet: av.Packet | None) -> Iterator[Frame]:
        """The frames that a packet completes. None drains the decoder."""
        try:
            pictures = self._codec.decode(packet)
        except av.FFmpegError:
            pictures, self.lost = [], True
            if oversize := _oversize(self._codec):
                self._warn("frames are left out", f"after frame {self.count - 1}: {oversize}")
        self.lost = self.lost or (packet is not None and packet.is_corrupt)
        return map(self._frame_of, pictures)

    def restart(self) -> None:
        """For when packets are left out. The next one should be a whole picture."""
        self._codec.flush_buffers()
        self._view = None

    def nothing_decoded(self) -> KeyhopError:
        unknown = (
            "no frame can be decoded. Check that it is complete, and within the limit of 8192x8192 pixels."
        )
        return KeyhopError(_oversize(self._codec) or unknown)

    def skip(self, group: list[av.Packet]) -> None:
        """Count a group of pictures, and the time that it takes, in place of decoding it."""
        for stamp in self._stamps(group):
            self._clock.read(stamp)
            self.count += 1

    def expect(self, group: list[av.Packet]) -> None:
        """The first group after skipped ones. Its first frames count even if they no longer decode."""
        self._expected = group if self.has_display_stamps else []

    def time_after(self, groups: Iterable[list[av.Packet]]) -> float:
        """The time that the last frame of these groups would have, if they came next."""
        clock = copy(self._clock)
        return max((clock.read(stamp)[0] for group in groups for stamp in self._stamps(group)), default=0.0)

    def stamp_at(self, time: float) -> int:
        """In a stream whose clock never restarts."""
        return round((time + self._origin) / self._time_base)

    def _stamps(self, group: list[av.Packet]) -> list[float | None]:
        """In display order. Some containers stamp only a few packets."""
        stamps = [self._seconds(packet) for packet in group if not packet.is_discard]
        known = iter(sorted(stamp for stamp in stamps if stamp is not None))
        return [None if stamp is None else next(known) for stamp in stamps]

    def _seconds(self, stamped: av.Packet | av.VideoFrame) -> float | None:
        stamp = getattr(stamped, self._stamp_name) if self._timed else None
        return None if stamp is None else stamp * self._time_base.numerator / self._time_base.denominator

    def _frame_of(self, picture: av.VideoFrame) -> Frame:
        if self._expected and picture.pts is not None:
            self.skip([each for each in self._expected if each.pts is not None and each.pts < picture.pts])
        self._expected = []
        index, previous = self.count, self._view
        if damaged := self.lost or picture.is_corrupt:
            self._warn("data is damaged or missing", f"near frame {index}")
            self._wary_until = index + WARY_FRAMES
        _require_known_colours(picture)
        view = self._view_of(picture)
        time, jump = self._clock.read(self._seconds(picture), wary=index < self._wary_until)
        if jump:
            self._warn(jump, f"at frame {index}")
        if previous and view != previous:
            self._warn("the picture changes size", f"to {view.displayed} at frame {index}")
        self.count, self.lost, self._view = index + 1, False, view
        continues = view == previous and not (jump or damaged)
        return Frame(index, time, view, picture, continues, decoder_of(self._codec))

    def _view_of(self, picture: av.VideoFrame) -> View:
        """Worked out again only when something changes, which is hardly ever."""
        if turn := side_data(picture, "DISPLAYMATRIX"):
            self._matrix = bytes(turn)
        pixel_aspect = self._pixel_aspect or self._codec.sample_aspect_ratio or 1
        facts = picture.width, picture.height, pixel_aspect, self._matrix
        if self._view and facts == self._view_facts:
            return self._view
        self._view_facts = facts
        return View.of(
            picture, float(pixel_aspect), np.frombuffer(self._matrix, np.int32) if self._matrix else None
        )


def _choose_stream(container: av.container.InputContainer) -> av.VideoStream:
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & av.stream.Disposition.attached_pic
        and stream.codec_context is not None
        and stream.codec_context.name not in TEXT_CODECS
    ]
    if not streams:
        raise KeyhopError("it has no video stream that can be decoded. Give a video file.")
    # Not every tool marks its cover art as such.
    chosen = min(
        streams, key=lambda stream: stream.codec_context.name in PICTURE_CODECS and stream.frames <= 1
    )
    if oversize := _oversize(chosen.codec_context):
        raise KeyhopError(oversize)
    return chosen


def _has_useful_vectors(codec: av.VideoCodecContext) -> bool:
    small = codec.width > 0 and not is_large(Size(codec.width, codec.height))
    return small and codec.name in CODECS_WITH_VECTORS and not codec.is_hwaccel


def _oversize(codec: av.VideoCodecContext) -> str | None:
    if codec.width * codec.height <= MAX_PIXELS:
        return None
    return f"{codec.width}x{codec.height} is over the limit of 8192x8192 pixels. Scale it down."


def _require_known_colours(picture: av.VideoFrame) -> None:
    if picture.colorspace == BT2020_CONSTANT_LUMINANCE:
        picture.colorspace = BT2020  # The two differ only in the most saturated colours.
    elif picture.colorspace == YCGCO or picture.colorspace > BT2020:
        raise KeyhopError(
            f"its colour matrix, number {picture.colorspace}, cannot be converted. Encode it again as BT.709."
        )


class Clock:
    """Turns a stream's timestamps, which may be absent, repeat or restart, into times that rise."""

    def __init__(self, period: float, origin: float) -> None:
        self._period = period
        self._step = period
        self._origin = origin
        self._time: float | None = None

    def read(self, stamp: float | None, *, wary: bool = False) -> tuple[float, str | None]:
        """The frame's time, and a description of the jump if there is one."""
        if self._time is None:
            self._time = 0.0 if stamp is None else max(0.0, stamp - self._origin)
            return self._time, None
        step = self._period if stamp is None else stamp - self._origin - self._time
        jump, usual = None, max(self._period, self._step)
        if step < -GAP_SECONDS:
            jump = "the clock restarts"
            self._origin += step - self._period
            step = self._period
        elif step > (1.5 * usual if wary else max(GAP_SECONDS, GAP_FRAMES * usual)):
            jump = "there is a gap in time"
        # A repeated stamp gets a small step, so that later frames fall back onto their true times.
        self._step = max(step, self._period / 8)
        self._time += self._step
        return self._time, jump
