"""Still images as the frames of a video."""

import math
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Event

import av

from keyhop.errors import KeyhopError
from keyhop.video.decoder import DEFAULT_RATE, Decoder, Warn
from keyhop.video.frame import Frame
from keyhop.video.opening import open_container
from keyhop.video.sources import Source


class ImageSequence:
    """A frame's number is its image's place in the sequence, even after an image that cannot be read."""

    live = False

    def __init__(self, source: Source, warn: Warn) -> None:
        self.rate = source.fps or DEFAULT_RATE
        self.total_frames: int | None = len(source.paths)
        self._source = source
        self._warn = warn

    def frames(self) -> Generator[Frame, None, None]:
        previous: Frame | None = None
        failure: KeyhopError | None = None
        paths = self._source.paths
        start, end = self._source.start or 0, self._source.end or math.inf
        first = min(int(start * self.rate), len(paths) - 1)
        for index, path in enumerate(paths[first:], first):
            # The reader would stop too, but would take any warning that is due for this image's.
            if previous and previous.time >= start and round(index / self.rate, 6) >= end:
                return
            try:
                frame = self._read(path)
            except KeyhopError as error:
                failure = error
                self._warn(f"{path.name} is left out:", str(error))
                continue
            follows = previous is not None and previous.index == index - 1
            if previous and frame.view.displayed != previous.view.displayed:
                self._warn("the picture changes size", f"to {frame.view.displayed} at {path.name}")
                follows = False
            previous = replace(frame, index=index, time=index / self.rate, continues=follows)
            yield previous
        if failure and previous is None:
            raise failure

    def _read(self, path: Path) -> Frame:
        def warn(*_: str) -> None:
            self._warn("data is damaged or missing", f"in {path.name}")

        with ExitStack() as stack:
            container = open_container(Source("images", (path,)), stack, Event())
            decoder = Decoder(container, warn, vectors=False, live=True)
            try:
                for packet in container.demux(decoder.stream):
                    for frame in decoder.decode(packet):
                        return frame
            except av.FFmpegError as error:
                raise KeyhopError(f"it cannot be read ({error.strerror}). Copy it again.") from error
            raise decoder.nothing_decoded()
