"""Choosing which frames of a video to learn from."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from keyhop.video.reader import VideoReader

EXCERPT_FRAMES = 160


def choose_excerpts(video: Path, most_frames: int) -> list[range]:
    """The whole of a short video, or evenly spaced excerpts of a long one."""
    with VideoReader(video, vectors=False) as reader:
        frames = tqdm(reader, f"Reading {video.name}", reader.expected_frames, leave=False, disable=None)
        return excerpt_spans(sum(1 for _ in frames), most_frames)


def excerpt_spans(frames: int, most_frames: int) -> list[range]:
    if frames <= most_frames:
        return [range(frames)]
    count = max(1, most_frames // EXCERPT_FRAMES)
    length = most_frames // count
    return [range(int(start), int(start) + length) for start in np.linspace(0, frames - length, count)]
