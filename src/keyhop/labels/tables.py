"""Labels in rows of numbers: MOTChallenge's, and `NAME.box.csv` for one object."""

import configparser
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from keyhop.errors import KeyhopError, first_line
from keyhop.labels.numbers import plain_number
from keyhop.labels.rows import DEFAULTS, read_rows
from keyhop.labels.text import read_text
from keyhop.labels.truth import MOST_FRAMES, Labels, checked, corners

log = logging.getLogger(__name__)

MOT_SUFFIX = ".gt.txt"
ONE_OBJECT_SUFFIX = ".box.csv"
MOT_COLUMNS = ("frame", "id", "left", "top", "width", "height")
ONE_OBJECT_COLUMNS = ("frame", "x1", "y1", "x2", "y2")


# MOT16, 17 and 20. A distractor looks like a pedestrian, so finding one is neither right nor wrong.
PEDESTRIANS = (-1, 0, 1)
DISTRACTORS = (2, 7, 8, 12)
MOT20_DISTRACTORS = (*DISTRACTORS, 6)
VEHICLES = {3: "car", 4: "bicycle", 5: "motorcycle", 6: "non-motorized vehicle"}
NEVER_SCORED = {9: "occluder", 10: "occluder", 11: "occluder", 13: "crowd"}


def read_labels(path: Path) -> Labels:
    return _read_one_object(path) if path.name.lower().endswith(ONE_OBJECT_SUFFIX) else _read_mot(path)


def sequence_folder(path: Path) -> Path | None:
    """The folder of a MOTChallenge sequence, if `path` is its gt/gt.txt or the like."""
    folder = path.absolute().parent
    return folder.parent if folder.name == "gt" and path.stem.split("_")[0] == "gt" else None


def _read_one_object(path: Path) -> Labels:
    rows, lines = read_rows(path, ONE_OBJECT_COLUMNS, first_frame=0)
    frames, none = rows[:, 0].astype(int), np.zeros(len(rows), bool)
    return checked(
        Labels(
            path.name[: -len(ONE_OBJECT_SUFFIX)],
            path,
            "one object",
            frames,
            rows[:, 1:],
            classes=np.full(len(rows), "object", object),
            tracks=np.zeros(len(rows), int),
            ignored=none,
            distractors=none,
            place=partial(_place, path, lines),
            labelled=np.unique(frames),
        )
    )


def _read_mot(path: Path) -> Labels:
    rows, lines = read_rows(path, (*MOT_COLUMNS, *DEFAULTS), first_frame=1)
    frames, place = rows[:, 0].astype(int) - 1, partial(_place, path, lines)
    folder = sequence_folder(path)
    name = folder.name if folder else path.stem.removesuffix(".gt")
    information = folder / "seqinfo.ini" if folder else None
    length, size = _read_sequence(information) if information and information.exists() else (None, (0, 0))
    labelled = np.arange(length or frames.max() + 1)

    kinds = rows[:, 7].astype(int)
    distracting: Sequence[int] = MOT20_DISTRACTORS if name.startswith("MOT20") else DISTRACTORS
    names = {**VEHICLES, **NEVER_SCORED, **dict.fromkeys([*PEDESTRIANS, *distracting], "person")}
    unscored = [*distracting, *NEVER_SCORED]
    listed = path.with_name("labels.txt")  # As CVAT exports them.
    if (folder or (kinds > 1).any()) and listed.exists() and listed != path:
        names = dict(enumerate(filter(None, map(str.strip, read_text(listed).split("\n"))), 1))
        distracting = unscored = []
    labels = Labels(
        name,
        path,
        "MOTChallenge",
        frames,
        corners(rows[:, 2:6]),
        classes=np.array([names.get(kind) for kind in kinds.tolist()], object),
        tracks=rows[:, 1].astype(int),
        ignored=(rows[:, 6] == 0) | np.isin(kinds, unscored),
        distractors=np.isin(kinds, distracting),
        place=place,
        labelled=labelled,
        length=length,
        sizes=np.broadcast_to(size, (len(labelled), 2)),
    )
    labels.refuse_first(
        ~np.isin(kinds, list(names)),
        lambda row: f"class {kinds[row]} has no name. List the classes from 1, one a line, in {listed}.",
    )
    if length and information:
        labels.require_length(length, information)
    return checked(labels)


def _read_sequence(path: Path) -> tuple[int | None, tuple[int, int]]:
    """The length and picture size that a seqinfo.ini states."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string("\n".join(lines), str(path))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [[1]])[0][0]
        cause = first_line(error).rpartition("]: ")[2].split(":")[0]
        raise KeyhopError(
            f"{path}, line {line}: {cause}. Write name=value lines under [Sequence]."
        ) from error
    fields = {key: value for section in parser.values() for key, value in section.items()}

    def count(key: str) -> int:
        if key not in fields:
            return 0
        value = plain_number(fields[key].strip("\"'"))
        if value is None or value % 1 or not 0 < value <= MOST_FRAMES:
            line = next(number for number, text in enumerate(lines, 1) if text.lower().startswith(key))
            raise KeyhopError(f"{path}, line {line}: {fields[key][:30]!r} is not a count. Correct it.")
        return int(value)

    if "seqlength" not in fields:
        log.warning("%s gives no seqLength, so the sequence ends at its last labelled frame.", path)
    return count("seqlength") or None, (count("imwidth"), count("imheight"))


def _place(path: Path, lines: np.ndarray, row: int) -> str:
    return f"{path}, line {lines[row]}"
