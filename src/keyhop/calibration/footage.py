"""The frames that calibration learns from, and those that it holds back to be judged on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from keyhop.video.excerpts import choose_excerpts
from keyhop.video.frame import Frame
from keyhop.video.reader import VideoReader


@dataclass(frozen=True)
class Clip:
    video: Path
    seen: list[range]
    held_back: list[range]

    @classmethod
    def of(cls, video: Path, most_frames: int) -> "Clip":
        """The last third of each excerpt is held back."""
        spans = [(span, len(span) * 2 // 3) for span in choose_excerpts(video, most_frames)]
        return cls(video, [span[:cut] for span, cut in spans], [span[cut:] for span, cut in spans])

    def read(self, spans: list[range]) -> Iterator[Iterator[Frame]]:
        """Each span's frames, in one pass over the file. Finish one before taking the next."""
        with VideoReader(self.video, warn=False) as reader:
            frames, position = iter(reader), 0
            for span in spans:
                yield islice(frames, span.start - position, span.stop - position)
                position = span.stop
