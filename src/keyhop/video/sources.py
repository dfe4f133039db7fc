"""What users name as input, as a list of videos. Nothing is opened here."""

# pathlib raises where a path cannot be examined, and takes no absolute pattern.
# ruff: noqa: PTH100, PTH110, PTH111, PTH112, PTH118, PTH207

import glob
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from keyhop.errors import KeyhopError
from keyhop.files import is_url
from keyhop.ordering import natural_order
from keyhop.video.urls import is_camera, public_name

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

STANDARD_INPUT = "-"
FPS_LIMITS = (0.0001, 1000)
IMAGE_SUFFIXES = {f".{name}" for name in "bmp jpeg jpg pgm png ppm tif tiff webp".split()}  # noqa: SIM905
# What a folder or a pattern is searched for. A file that is named outright may have any suffix.
VIDEO_SUFFIXES = {
    f".{name}"
    for name in (  # noqa: SIM905
        "264 265 3g2 3gp asf avi dav divx dv f4v flv gif h264 h265 hevc ivf m2t m2ts m2v m4v mjpeg mjpg mkv "
        "mov mp4 mpeg mpg mts mxf nut ogv rm rmvb ts vob webm wmv y4m"
    ).split()
}

_TIME = re.compile(r"(?:(?:(\d+):(?=[0-5]?\d:))?(\d+):(?=[0-5]?\d(?:\.|$)))?(\d+\.?\d*|\.\d+)s?")
_COUNTER = re.compile(r"%0?\d*d")


@dataclass(frozen=True)
class Source:
    """One video, and the part of it to read: frames whose time is from `start` up to but not `end`."""

    kind: Literal["file", "images", "pipe", "url"]
    paths: tuple[Path, ...] = ()
    """The local files that it reads. Standard input is a pipe with none."""
    url: str = field(default="", repr=False)
    start: float | None = None
    end: float | None = None
    fps: float | None = None
    """The rate of frames that have no times of their own."""

    def __post_init__(self) -> None:
        for name, seconds in (("start", self.start), ("end", self.end)):
            if seconds is not None and not 0 <= seconds < math.inf:
                raise KeyhopError(f"The {name} is {seconds!r}. Give 0 or more seconds.")
        if self.end is not None and self.end <= (self.start or 0):
            raise KeyhopError(f"The end, {self.end:g} s, is not after the start. Give a later one.")
        if self.fps is not None and not FPS_LIMITS[0] <= self.fps <= FPS_LIMITS[1]:
            raise KeyhopError(f"The frame rate is {self.fps!r}. Give a number above 0, up to 1000.")

    @classmethod
    def of(cls, video: "Source | PathLike") -> "Source":
        """A path as one file, whatever its name holds."""
        return video if isinstance(video, Source) else cls("file", (Path(video),))

    @property
    def name(self) -> str:
        """Safe to print."""
        if self.kind == "url":
            return public_name(self.url)
        if len(self.paths) > 1:
            return str(self.paths[0].parent / "*") + self.paths[0].suffix
        return str(self.paths[0]) if self.paths else "standard input"

    @property
    def stem(self) -> str:
        """A name for its results. Two sources may have the same one."""
        if self.kind == "url":
            return re.sub(r"[^\w.]+", "-", self.name.partition("://")[2]).strip("-.") or "url"
        if len(self.paths) > 1:
            folder = Path(os.path.abspath(self.paths[0].parent))
            # MOTChallenge keeps every sequence in a folder of this name.
            return (folder.parent if folder.name == "img1" else folder).name or "images"
        return self.paths[0].stem if self.paths else "stdin"

    @property
    def live(self) -> bool:
        """Known to be live by its name. Only opening tells for HTTP: see `VideoReader.live`."""
        return is_camera(self.url)

    @property
    def rereadable(self) -> bool:
        """Whether it can be read again from its first frame."""
        return self.kind != "pipe" and not self.live

    def __str__(self) -> str:
        return self.name


def find_sources(
    inputs: Sequence[PathLike] | PathLike,
    *,
    start: float | str | None = None,
    end: float | str | None = None,
    fps: float | None = None,
) -> list[Source]:
    """The videos that files, folders, patterns, URLs and "-" name, each once, in the order given.

    The images of one folder make one sequence. An input that names nothing stays, and fails when opened.
    """
    named = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    # An input has a place in this for each of its videos, and images share the place of their folder.
    places: dict[Source | Path, set[Path]] = {}
    for found in (found for each in named for found in _expand(each)):
        if isinstance(found, Source):
            places[found] = set()
        elif _is_image(found):
            places.setdefault(found.parent, set()).add(found)
        else:
            places[Source.of(found)] = set()
    sources = [
        place if isinstance(place, Source) else Source("images", tuple(_in_natural_order(images)))
        for place, images in places.items()
    ]
    first, last = (parse_time(time) if isinstance(time, str) else time for time in (start, end))
    return [replace(source, start=first, end=last, fps=fps) for source in sources]


def one_source(
    video: Source | PathLike | Sequence[PathLike],
    start: float | str | None = None,
    end: float | str | None = None,
    fps: float | None = None,
) -> Source:
    """For the Python API, whose results are those of one video."""
    if isinstance(video, Source):
        if (start, end, fps) != (None, None, None):
            raise KeyhopError("A Source has its own start, end and fps. Give those to keyhop.find_sources.")
        return video
    sources = find_sources(video, start=start, end=end, fps=fps)
    if len(sources) != 1:
        raise KeyhopError(f"The input names {len(sources)} videos. Loop over keyhop.find_sources(input).")
    return sources[0]


def parse_time(text: str) -> float:
    """Seconds, from 90, 90.5, 1:30 or 0:01:30.5."""
    if not (found := _TIME.fullmatch(text.strip())):
        shown = "A URL" if is_url(text) else repr(text)
        raise KeyhopError(f"{shown} is not a time. Give seconds, as in 90.5, or H:MM:SS, as in 0:01:30.")
    hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return hours * 3600 + minutes * 60 + seconds


def _expand(named: PathLike) -> Iterator[Source | Path]:
    text, path = os.fspath(named), Path(named)
    nothing: Sequence[Source | Path] = [Source.of(path)]
    if text == STANDARD_INPUT:
        yield Source("pipe")
    elif is_url(text):
        # A Path has lost one of the two slashes.
        yield Source("url", url=re.sub(r"^(\w+):/(?!/)", r"\1://", text.strip()))
    elif os.path.isdir(text):
        yield from list(_search(path)) or nothing
    elif os.path.lexists(text):
        yield Source("pipe", (path,)) if os.path.exists(text) and not path.is_file() else path
    else:
        yield from _matches(text) or nothing


def _matches(pattern: str) -> list[Path]:
    """Of a glob, or of a name with a counter in it, such as frame%04d.png."""
    folder, name = os.path.split(os.path.expanduser(pattern))
    # Brackets in a folder that exists are part of its name.
    folder = glob.escape(folder) if os.path.isdir(folder) else folder
    found = glob.glob(os.path.join(folder, _COUNTER.sub("[0-9]*", name)), recursive=True)
    paths = _in_natural_order(map(Path, found))
    if _COUNTER.search(name):
        numbered = re.compile(r"\d+".join(map(re.escape, _COUNTER.split(name))))
        paths = [path for path in paths if numbered.fullmatch(path.name)]
    files = [path for path in paths if not os.path.isdir(path)]
    # A pattern that spells out a suffix means files of that kind, even one that keyhop does not know.
    if re.search(r"\.\w+$", name):
        return files
    inside = [each for path in paths if os.path.isdir(path) for each in _search(path)]
    return _footage_among(files) + inside


def _search(top: Path) -> Iterator[Path]:
    """Through the folders below too, but not hidden ones, a NAS's thumbnails, or links to folders."""
    unreadable: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=unreadable.append):
        folders[:] = sorted(
            (name for name in folders if name[0] != "." and name != "@eaDir"), key=natural_order
        )
        yield from _footage_among(_in_natural_order(Path(folder, name) for name in names if name[0] != "."))
    yield from (Path(error.filename) for error in unreadable)


def _footage_among(files: list[Path]) -> list[Path]:
    """Images beside videos are their thumbnails."""
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    with_videos = {path.parent for path in videos}
    images = [path for path in files if _is_image(path)]
    if left_out := [path for path in images if path.parent in with_videos]:
        log.info(
            "Leaving out %d images that lie beside videos, such as %s. Name them to read them.",
            len(left_out),
            left_out[0],
        )
    return videos + [path for path in images if path.parent not in with_videos]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=natural_order)
