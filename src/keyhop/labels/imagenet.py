"""ImageNet VID and DET: a folder with one Pascal VOC style XML file for each picture."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from keyhop.errors import KeyhopError
from keyhop.labels.text import read_bytes
from keyhop.labels.truth import MOST_FRAMES, MOST_PIXELS, Labels, checked

log = logging.getLogger(__name__)

MOST_BYTES = 16 << 20
CORNERS = ("xmin", "ymin", "xmax", "ymax")
# fmt: off
VID_CLASSES = {
    "n02691156": "airplane", "n02419796": "antelope", "n02131653": "bear", "n02834778": "bicycle",
    "n01503061": "bird", "n02924116": "bus", "n02958343": "car", "n02402425": "cattle",
    "n02084071": "dog", "n02121808": "domestic cat", "n02503517": "elephant", "n02118333": "fox",
    "n02510455": "giant panda", "n02342885": "hamster", "n02374451": "horse", "n02129165": "lion",
    "n01674464": "lizard", "n02484322": "monkey", "n03790512": "motorcycle", "n02324045": "rabbit",
    "n02509815": "red panda", "n02411705": "sheep", "n01726692": "snake", "n02355227": "squirrel",
    "n02129604": "tiger", "n04468005": "train", "n01662784": "turtle", "n04530566": "watercraft",
    "n02062744": "whale", "n02391049": "zebra",
}
# fmt: on


class _Object(NamedTuple):
    name: str
    box: list[float]
    track: int
    difficult: bool


class _BadElement(Exception):
    """With the element at fault and the cause."""


def read_folder(root: Path, folder: Path, files: Sequence[str]) -> Labels:
    """One video, or one folder of still pictures. `files` come in their natural order."""
    sizes, found = zip(*(_read_file(folder / file) for file in files), strict=True)
    objects = [each for frame in found for each in frame]
    positions = np.repeat(np.arange(len(files)), list(map(len, found)))
    tracks = np.array([each.track for each in objects], int)
    stems = [file.rpartition(".")[0] for file in files]
    # DET's pictures are numbered too, but after a prefix such as n02691156_.
    is_video = (tracks >= 0).any() or (
        len(set(sizes)) == 1 and all(re.fullmatch(r"(frame[_-]?)?[0-9]+", stem) for stem in stems)
    )
    labelled = _frame_numbers(folder, files) if is_video else np.arange(len(files))
    complete = labelled[-1] == len(files) - 1
    if not complete:
        log.warning(
            "%s has files for %d of %d frames. Only those count.", folder, len(files), labelled[-1] + 1
        )
    difficult = np.array([each.difficult for each in objects], bool)
    inside = folder.relative_to(root).as_posix()
    return checked(
        Labels(
            folder.absolute().name if inside == "." else inside,
            folder,
            "ImageNet",
            labelled[positions],
            np.array([each.box for each in objects]).reshape(-1, 4),
            classes=np.array([each.name for each in objects], object),
            tracks=tracks,
            ignored=difficult,
            distractors=difficult,
            place=partial(_object_place, folder, files, positions),
            labelled=labelled,
            length=len(files) if complete else None,
            sizes=np.array(sizes),
            pictures=[f"{inside}/{stem}.JPEG" for stem in stems],
            stills=not is_video,
        )
    )


def _frame_numbers(folder: Path, files: Sequence[str]) -> np.ndarray:
    numbers: list[int] = []
    for file in files:
        digits = re.search(r"([0-9]+)\.\w+$", file)
        number = int(digits[1]) if digits else -1
        if not (numbers[-1] if numbers else -1) < number <= MOST_FRAMES:
            raise KeyhopError(
                f"{folder / file}: its name does not end in a frame number of its own. "
                "Keep each video in one folder, as 000000.xml, 000001.xml and so on."
            )
        numbers.append(number)
    # FFmpeg numbers the pictures that it extracts from 1.
    return np.array(numbers) - (numbers[0] == 1)


def _read_file(path: Path) -> tuple[tuple[int, int], list[_Object]]:
    root = _parse(path)
    try:
        if root.tag != "annotation":
            raise _BadElement(root, f"it holds <{root.tag[:30]}>, not one picture's <annotation>")
        size = root.find("size")
        width, height = (0 if size is None else int(_number(size, side, 0)) for side in ("width", "height"))
        return (width, height), [_read_object(each) for each in root.findall("object")]
    except _BadElement as error:
        element, cause = error.args
        raise KeyhopError(f"{_place(path, root, element)}: {cause}. Correct the file.") from error


def _read_object(element: ElementTree.Element) -> _Object:
    name, box = (element.findtext("name") or "").strip(), element.find("bndbox")
    if not name or box is None:
        raise _BadElement(element, f"the object has no <{'bndbox' if name else 'name'}>")
    if (track := _number(element, "trackid", -1)) % 1:
        raise _BadElement(element, f"<trackid> is {track:g}, not a whole number")
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return _Object(VID_CLASSES.get(name, name), [_number(box, tag) for tag in CORNERS], int(track), difficult)


def _number(parent: ElementTree.Element, tag: str, default: float | None = None) -> float:
    text = (parent.findtext(tag) or "").strip()
    if not text and default is not None:
        return default
    try:
        if abs(value := float(text)) < MOST_PIXELS or (tag == "trackid" and abs(value) < 2**53):
            return value
    except ValueError:
        pass
    if (element := parent.find(tag)) is None:
        raise _BadElement(parent, f"<{parent.tag}> has no <{tag}>")
    raise _BadElement(element, f"<{tag}> is {text[:30]!r}, not a number in range")


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_bytes(path, MOST_BYTES))
    except ElementTree.ParseError as error:
        cause = expat.ErrorString(error.code)
        raise KeyhopError(f"{path}, line {error.position[0]}: {cause}. Correct the XML.") from error
    except (LookupError, ValueError) as error:
        raise KeyhopError(f"{path}, line 1: {error}. Save the file as UTF-8.") from error


def _object_place(folder: Path, files: Sequence[str], positions: np.ndarray, row: int) -> str:
    root = _parse(path := folder / files[positions[row]])
    return _place(path, root, root.findall("object")[row - np.searchsorted(positions, positions[row])])


def _place(path: Path, root: ElementTree.Element, element: ElementTree.Element) -> str:
    """ElementTree keeps no lines, so a faulty file is read a second time for them."""
    parser, lines = expat.ParserCreate(), []
    parser.StartElementHandler = lambda *_: lines.append(parser.CurrentLineNumber)
    parser.Parse(read_bytes(path), True)
    return f"{path}, line {lines[list(root.iter()).index(element)]}"
