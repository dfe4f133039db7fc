"""Any frames of a video file, numbered as `keyhop detect` numbers them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from filelock import FileLock

from keyhop.errors import KeyhopError
from keyhop.files import cache_folder, fingerprint, replacing, writing
from keyhop.video.coded import CodedVideo
from keyhop.video.frame import Frame
from keyhop.video.reader import VideoReader

INDEX_COLUMNS = [("stamp", np.int64), ("key", bool), ("size", np.int32, 2)]


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        index = _cached_index(path)
        self.sizes = index["size"]
        self._stamps = index["stamp"]
        # Timestamps tell frames apart only if they rise. Otherwise every read starts from the first frame.
        self._keys = np.flatnonzero(index["key"] & (np.diff(self._stamps) > 0).all())

    def read(self, numbers: Sequence[int]) -> list[Frame]:
        wanted = set(numbers)
        # A seek may land late, as in MPEG-TS, so the key frame before is tried too, and then the start.
        keys = self._keys[(self._keys > 0) & (self._keys <= min(wanted))]
        for start in [*keys[:-3:-1].tolist(), 0]:
            if len(frames := self._read_from(start, wanted)) == len(wanted):
                return [frames[number] for number in numbers]
        raise KeyhopError(f"{self.path} has changed since training started. Run keyhop train again.")

    def _read_from(self, start: int, wanted: set[int]) -> dict[int, Frame]:
        """Fewer than were wanted, if the frames from the key frame `start` on are not those of the index."""
        frames: dict[int, Frame] = {}
        with _SeekingReader(self.path, warn=False) as reader, suppress(av.FFmpegError, KeyhopError):
            if start:
                reader.seek(int(self._stamps[start]))
            number = start
            for frame in reader:
                stamp = frame.picture.pts or 0
                if start and number == start and stamp < self._stamps[start]:
                    continue
                if stamp != self._stamps[number]:
                    break
                if number in wanted:
                    frames[number] = frame
                if (number := number + 1) > max(wanted):
                    break
        return frames


class _SeekingReader(VideoReader):
    def __enter__(self) -> "_SeekingReader":
        return self

    def seek(self, stamp: int) -> None:
        assert isinstance(self._video, CodedVideo)
        self._video.container.seek(stamp, stream=self._video.decoder.stream)


def _cached_index(path: Path) -> np.ndarray:
    """Only decoding tells which frames a file holds. That is done once, by whichever process comes first."""
    status = path.stat()
    name = fingerprint(str(path.resolve()), status.st_size, status.st_mtime_ns, av.__version__)
    stored = cache_folder() / "video-indexes" / f"{name}.npy"
    with writing(stored):
        stored.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(stored.with_suffix(".lock")):
            with suppress(OSError, ValueError, EOFError):
                return np.load(stored)
            with VideoReader(path, vectors=False) as reader:
                rows = [
                    (each.picture.pts or 0, each.picture.key_frame, each.view.displayed) for each in reader
                ]
            index = np.array(rows, INDEX_COLUMNS)
            with replacing(stored) as draft:
                np.save(draft, index)
            return index
