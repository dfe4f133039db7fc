"""Read any source as frames, in display order, with times that rise."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

from keyhop.errors import KeyhopError
from keyhop.files import refuse_url
from keyhop.options import DecoderName
from keyhop.video.coded import CodedVideo
from keyhop.video.frame import Frame
from keyhop.video.hardware import DecoderChoice
from keyhop.video.images import ImageSequence
from keyhop.video.sources import Source

log = logging.getLogger(__name__)


class VideoReader:
    """Iterate once, inside a `with` block. Opening raises KeyhopError if the source holds no video."""

    def __init__(
        self, video: Source | Path, *, vectors: bool = True, warn: bool = True, decoder: DecoderName = "cpu"
    ) -> None:
        if not isinstance(video, Source):
            refuse_url(str(video))
        self.source = source = Source.of(video)
        self._warns = warn
        self._interrupted = Event()
        self._damage: dict[str, str] = {}
        self._reported: set[str] = set()
        self._choice = DecoderChoice(decoder, str(source))
        with self._naming_errors(), ExitStack() as stack:
            self._video: CodedVideo | ImageSequence = (
                ImageSequence(source, self._note_damage)
                if source.kind == "images"
                else CodedVideo(
                    source,
                    self._note_damage,
                    stack,
                    self._interrupted,
                    vectors=vectors,
                    device=self._choice.device(),
                )
            )
            self._stack = stack.pop_all()
        self.rate = self._video.rate
        self.live = self._video.live
        """Whether frames come as they happen, so that none should wait for a later one."""

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def interrupt(self) -> None:
        """From any thread: stop waiting for a pipe, as if it had ended."""
        self._warns = False
        self._interrupted.set()

    @property
    def expected_frames(self) -> int | None:
        """What the header promises, which is good for a progress bar and no more."""
        last = min(self._video.total_frames or math.inf, (self.source.end or math.inf) * self.rate)
        return None if last == math.inf else max(1, round(last - (self.source.start or 0) * self.rate))

    def __iter__(self) -> Iterator[Frame]:
        start, end = self.source.start or 0, self.source.end or math.inf
        time, started = 0.0, False
        with self._naming_errors(), closing(self._video.frames()) as frames:
            for frame in _timed_from_first(frames) if self.live else frames:
                # As results round it, so that a time copied from them names that very frame.
                time = round(frame.time, 6)
                if not start <= time < end:
                    self._damage.clear()
                    if time >= end:
                        break
                    continue
                self._report_damage()
                self._choice.note(frame.decoder)
                yield frame if started else replace(frame, continues=False)
                started = True
            if not started:
                raise KeyhopError(
                    f"its last frame is at {time:g} s, before the start. Give an earlier start."
                    if time < start
                    else f"no frame lies from {start:g} to {end:g} s. Give a longer span."
                )
        self._report_damage()

    def _note_damage(self, damage: str, where: str) -> None:
        self._damage.setdefault(damage, where)

    def _report_damage(self) -> None:
        for damage, where in self._damage.items():
            if self._warns and damage not in self._reported:
                self._reported.add(damage)
                log.warning("%s: %s %s", self.source, damage, where)
        self._damage.clear()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except KeyhopError as error:
            error.args = (f"{self.source}: {error}",)
            raise


def _timed_from_first(frames: Iterator[Frame]) -> Iterator[Frame]:
    """A camera's first whole picture may come seconds after the connection."""
    origin = None
    for frame in frames:
        origin = frame.time if origin is None else origin
        yield replace(frame, time=frame.time - origin)


def probe(video: Source | Path) -> int | None:
    """Raise KeyhopError unless a first frame decodes. Return the number of frames to expect.

    A pipe is left unread, and a live source only has to open.
    """
    if isinstance(video, Source) and video.kind == "pipe":
        return None
    with VideoReader(video, vectors=False, warn=False) as reader:
        if not reader.live:
            next(iter(reader))
        return reader.expected_frames
