"""Decode a video file into frames, in display order, with times that rise."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av

from keyhop.errors import KeyhopError
from keyhop.files import refuse_url
from keyhop.video.decoder import Decoder
from keyhop.video.frame import Frame

log = logging.getLogger(__name__)


class VideoReader:
    """Iterate once, inside a `with` block. Opening raises KeyhopError if the file holds no video."""

    def __init__(self, path: Path, *, vectors: bool = True, warn: bool = True) -> None:
        self.path = path
        self._container = _open(path)
        try:
            self._decoder = Decoder(self._container, self._warn, vectors=vectors)
        except KeyhopError as error:
            self._container.close()
            raise KeyhopError(f"{path}: {error}") from error
        self.rate = self._decoder.rate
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
        return self._decoder.stream.frames or round(seconds * self.rate) or None

    def __iter__(self) -> Iterator[Frame]:
        decoder = self._decoder
        for position, packet in enumerate(self._packets()):
            if position == 0 and packet is not None and not packet.is_keyframe:
                self._warn("the start is missing", "so results begin at the first whole picture")
            yield from decoder.decode(packet)
        if not decoder.count:
            raise KeyhopError(f"{self.path}: no frame can be decoded. Check that the file is complete.")
        if decoder.lost:
            self._warn("the file is cut short", f"after frame {decoder.count - 1}")

    def _packets(self) -> Iterator[av.Packet | None]:
        """The stream's packets, then None to drain the decoder."""
        try:
            yield from (packet for packet in self._container.demux(self._decoder.stream) if packet.size)
        except av.FFmpegError as error:
            self._warn("the rest of the file cannot be read", f"({error.strerror})")
        yield None

    def _warn(self, damage: str, where: str) -> None:
        if self._warns and damage not in self._warned:
            self._warned.add(damage)
            log.warning("%s: %s %s", self.path, damage, where)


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
