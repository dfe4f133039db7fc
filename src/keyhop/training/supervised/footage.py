"""Finding the pictures or the video that labels belong to, and checking that they do."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import av
import numpy as np
from PIL import Image

from keyhop.errors import KeyhopError, first_line
from keyhop.labels import Labels
from keyhop.labels.tables import sequence_folder
from keyhop.labels.truth import size_text
from keyhop.ordering import natural_order
from keyhop.training.supervised.video_file import VideoFile
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size, View
from keyhop.video.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES

LIKELIEST_SUFFIXES = (".jpg", ".jpeg", ".png", ".mp4", ".mkv", ".mov", ".avi", ".webm")
"""Where one name has several files, such as a video and its GIF preview."""
COCO_FOLDERS = ("", "images", "frames", "JPEGImages", "videos", "images/default")


@dataclass(frozen=True)
class Pictures:
    """Read as they are stored: an EXIF orientation is not applied, as in ImageNet's labels."""

    root: Path
    names: Sequence[str]
    """One for each labelled frame."""

    def read(self, positions: Sequence[int]) -> list[Frame]:
        frames = {}
        for position in set(positions):
            with self._open(position) as picture:
                pixels = av.VideoFrame.from_ndarray(np.asarray(picture.convert("RGB")), format="rgb24")
            frames[position] = Frame(position, 0, View(Size(*picture.size)), pixels, continues=True)
        return [frames[position] for position in positions]

    def size(self, position: int) -> Sequence[int]:
        with self._open(position) as picture:
            return picture.size

    def path(self, position: int) -> Path:
        return self.root / self.names[position]

    @contextmanager
    def _open(self, position: int) -> Iterator[Image.Image]:
        try:
            with Image.open(self.path(position)) as picture:
                yield picture
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise KeyhopError(
                f"{self.path(position)} is labelled, but cannot be read ({cause}). "
                "Restore it, or remove its labels."
            ) from error


@dataclass(frozen=True)
class Video:
    file: VideoFile
    labelled: np.ndarray

    def read(self, positions: Sequence[int]) -> list[Frame]:
        return self.file.read(self.labelled[list(positions)].tolist())

    def size(self, position: int) -> Sequence[int]:
        return self.file.sizes[self.labelled[position]]

    def path(self, _: int) -> Path:
        return self.file.path


Footage = Pictures | Video
"""Both are read by position among the labelled frames."""


def find_footage(labels: Labels, dataset: Path, given: Path | None, *, alone: bool) -> Footage:
    """`dataset` is the labels' path in the config, and `alone` says that it holds only this video."""
    roots = [given] if given else _usual_roots(labels, dataset)
    for root in roots if labels.pictures else ():
        if pictures := _named_pictures(labels, root):
            return pictures
    for place in _places(labels, roots, given, alone):
        if place.is_file():
            video = VideoFile(place)
            labels.require_length(len(video.sizes), place)
            return Video(video, labels.labelled)
        if place.is_dir() and (names := _pictures_in(place)):
            labels.require_length(len(names), place)
            return Pictures(place, [names[frame] for frame in labels.labelled])
    example = labels.pictures[0] if labels.pictures else f"{labels.name}/"
    raise KeyhopError(
        f"{labels.path}: neither {example} nor a video called {labels.name} is in {roots[0]}. "
        "Set footage in the config to the folder that holds it."
    )


def require_match(labels: Labels, footage: Footage, positions: np.ndarray) -> None:
    """Those of the labelled frames must open, be of the size that the labels state, and hold their boxes."""
    sizes = np.zeros((len(labels.labelled), 2), int)
    for position in positions.tolist():
        sizes[position] = footage.size(position)
    if labels.sizes is not None:
        wrong = np.logical_and(sizes * labels.sizes > 0, sizes != labels.sizes).any(axis=1)

        def cause(position: int) -> str:
            assert labels.sizes is not None
            return (
                f"the labels are for a picture of {size_text(labels.sizes[position])}, but "
                f"{footage.path(position)} is {size_text(sizes[position])}. Use the labelled footage."
            )

        labels.refuse_first(wrong[labels.positions], lambda row: cause(labels.positions[row]))
        if wrong.any():
            raise KeyhopError(f"{labels.path}: {cause(int(wrong.argmax()))}")
    labels.require_inside(sizes)


def _usual_roots(labels: Labels, dataset: Path) -> list[Path]:
    folder = (dataset if dataset.is_dir() else dataset.parent).absolute()
    if labels.format == "ImageNet":
        twins = [
            re.sub(r"(.*)/Annotations(?=/|$)", rf"\1/{name}", folder.as_posix())
            for name in ("Data", "JPEGImages")
        ]
        return [*map(Path, twins), folder]
    beside = labels.path.absolute().parent
    if labels.format == "COCO":
        return [
            place / name for place in (beside, beside.parent) for name in (*COCO_FOLDERS, labels.path.stem)
        ]
    sequence = sequence_folder(labels.path)
    return [sequence.parent, sequence] if sequence else [beside]


def _named_pictures(labels: Labels, root: Path) -> Pictures | None:
    """Judged by the first and the last, so that one missing picture is named as such later."""
    assert labels.pictures
    ends = [root / labels.pictures[0], root / labels.pictures[-1]]
    if any(map(Path.is_file, ends)) and ends[0].suffix.lower() not in VIDEO_SUFFIXES:
        return Pictures(root, labels.pictures)
    # ImageNet's labels do not give the suffix.
    for suffix in _spellings(IMAGE_SUFFIXES) if labels.format == "ImageNet" else ():
        if any(path.with_suffix(suffix).is_file() for path in ends):
            return Pictures(root, [name.rpartition(".")[0] + suffix for name in labels.pictures])
    return None


def _places(labels: Labels, roots: list[Path], given: Path | None, alone: bool) -> Iterator[Path]:
    """Where the whole video may be, as a file or as a folder of its frames."""
    for root in roots:
        for name in dict.fromkeys([labels.name, PurePosixPath(labels.name).name]):
            yield from (root / name / "img1", root / name)
            yield from (root / (name + suffix) for suffix in _spellings(VIDEO_SUFFIXES))
    if given and alone:
        yield given
    elif not given and (sequence := sequence_folder(labels.path)):
        yield from filter(Path.is_dir, sorted(sequence.iterdir()))


def _spellings(suffixes: set[str]) -> list[str]:
    """In both cases, and in the order to try them."""
    ordered = [each for each in dict.fromkeys([*LIKELIEST_SUFFIXES, *sorted(suffixes)]) if each in suffixes]
    return [spelling for each in ordered for spelling in (each, each.upper())]


def _pictures_in(folder: Path) -> list[str]:
    files = (path for path in folder.iterdir() if not path.name.startswith("."))
    names = sorted((path.name for path in files if path.suffix.lower() in IMAGE_SUFFIXES), key=natural_order)
    # A missing picture would put every later box on the wrong frame.
    numbers = [int(digits[1]) for name in names if (digits := re.search(r"([0-9]{1,9})\.\w+$", name))]
    steps = np.diff(numbers)
    if len(numbers) == len(names) > 2 and (steps == 1).mean() >= 0.5 and (steps != 1).any():
        at = int((steps != 1).argmax())
        raise KeyhopError(
            f"{folder}: {names[at + 1]} comes after {names[at]}. Give one picture for each frame."
        )
    return names
