"""The detector's output on training video, cached frame by frame so that a kill loses none of it."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from uuid import uuid4

import numpy as np
from safetensors.numpy import load, save
from tqdm import tqdm

from keyhop.backends.hosted import HostedDetector
from keyhop.errors import KeyhopError
from keyhop.files import cache_folder, fingerprint, sha256_of, writing
from keyhop.options import LEAST_FIT_FRAMES
from keyhop.pipeline import Pipeline
from keyhop.runtime.modes import frame_detector
from keyhop.runtime.objects import Objects
from keyhop.runtime.tracks import Tracks
from keyhop.training.jpegs import packed, unpacked
from keyhop.video.excerpts import choose_excerpts
from keyhop.video.frame import Frame
from keyhop.video.reader import VideoReader

HELD_BACK_SHARE = 0.2


@dataclass(frozen=True)
class Excerpt:
    """Consecutive frames of a video, with the detector's objects linked into tracks."""

    video: Path
    indices: range
    objects: list[Objects]
    jpegs: list[bytes]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: slice) -> "Excerpt":
        return Excerpt(self.video, self.indices[part], self.objects[part], self.jpegs[part])

    def split(self) -> tuple["Excerpt", "Excerpt"]:
        """The frames to train on, and the last ones, which are held back."""
        cut = held_back_start(len(self))
        return self[:cut], self[cut:]

    def picture(self, position: int) -> np.ndarray:
        """What the detector saw, as RGB."""
        return unpacked(self.jpegs[position])


def replayed(excerpts: Iterable[Excerpt]) -> Iterator[tuple[Excerpt, Iterator[Frame]]]:
    """Each excerpt with its frames. Read them all in turn, as one pass over a video serves its excerpts."""
    for video, parts in groupby(excerpts, lambda excerpt: excerpt.video):
        with VideoReader(video, warn=False) as reader:
            frames, position = iter(reader), 0
            for part in parts:
                yield part, islice(frames, part.indices.start - position, part.indices.stop - position)
                position = part.indices.stop


def held_back_start(frames: int) -> int:
    return frames - int(frames * HELD_BACK_SHARE)


def require_enough_frames(video: Path, frames: int) -> None:
    if frames < LEAST_FIT_FRAMES:
        raise KeyhopError(f"{video} has {frames} frames. Give videos of {LEAST_FIT_FRAMES} or more.")


def label_video(pipeline: Pipeline, video: Path, most_frames: int) -> list[Excerpt]:
    spans = choose_excerpts(video, most_frames)
    wanted = {index for span in spans for index in span}
    cache = _open_cache(pipeline, video)
    try:
        if missing := wanted - {index for (index,) in cache.execute("SELECT frame FROM frames")}:
            _detect_missing(pipeline, video, missing, cache)
        return [_read_excerpt(cache, video, span) for span in spans]
    finally:
        cache.close()


def teacher_key(pipeline: Pipeline, video: Path) -> str:
    """Names what this detector finds in this video, wherever either is kept."""
    manifest = pipeline.bundle.manifest
    # Nothing tells whether a Python function is still the same, so it is never taken for an earlier one.
    detector = uuid4() if _is_function(pipeline) else manifest.checksums[manifest.graphs["detector"].file]
    return fingerprint(sha256_of(video), detector, pipeline.bundle.sizes, *filter(None, [manifest.reading]))


def _is_function(pipeline: Pipeline) -> bool:
    return isinstance(pipeline.backend, HostedDetector)


def _open_cache(pipeline: Pipeline, video: Path) -> sqlite3.Connection:
    if _is_function(pipeline):
        cache = sqlite3.connect(":memory:", isolation_level=None)
    else:
        path = cache_folder() / "detections" / f"{teacher_key(pipeline, video)}.sqlite"
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        cache = sqlite3.connect(path, isolation_level=None)
    cache.execute(
        "CREATE TABLE IF NOT EXISTS frames (frame INTEGER PRIMARY KEY, time REAL, jpeg BLOB, found BLOB)"
    )
    return cache


def _detect_missing(pipeline: Pipeline, video: Path, missing: set[int], cache: sqlite3.Connection) -> None:
    detect = frame_detector(pipeline.backend, pipeline.bundle)
    with VideoReader(video, vectors=False, warn=False) as reader:
        frames = islice((frame for frame in reader if frame.index in missing), len(missing))
        for frame in tqdm(frames, f"Detecting in {video.name}", len(missing), leave=False, disable=None):
            image = frame.rgb(frame.view.closest_shape(pipeline.bundle.sizes))
            found = detect(frame)
            arrays = save({"boxes": found.boxes, "scores": found.scores, "labels": found.labels})
            row = (frame.index, frame.time, packed(image), arrays)
            cache.execute("INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?)", row)


def _read_excerpt(cache: sqlite3.Connection, video: Path, span: range) -> Excerpt:
    query = "SELECT * FROM frames WHERE frame >= ? AND frame < ? ORDER BY frame"
    rows = cache.execute(query, (span.start, span.stop)).fetchall()
    tracks = Tracks()
    objects = [tracks.link(Objects.detected(**load(found)), index, time) for index, time, _, found in rows]
    return Excerpt(video, span, objects, [jpeg for _, _, jpeg, _ in rows])
