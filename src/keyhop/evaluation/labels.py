"""True boxes, from a label file beside the video."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keyhop.errors import KeyhopError

MOT_SUFFIX = ".gt.txt"
ONE_OBJECT_SUFFIX = ".box.csv"
MOT_COLUMNS = "frame,id,left,top,width,height,counts"
ONE_OBJECT_COLUMNS = "frame,x1,y1,x2,y2"


@dataclass(frozen=True)
class Labels:
    """One row for each true box."""

    frames: np.ndarray
    """Counting from 0."""
    boxes: np.ndarray
    """x1, y1, x2, y2 in displayed pixels."""
    tracks: np.ndarray
    ignored: np.ndarray
    all_people: bool
    """True if every person is labelled, False if just one object is."""


def labels_beside(video: Path) -> Labels | None:
    paths = (video.with_suffix(suffix) for suffix in (MOT_SUFFIX, ONE_OBJECT_SUFFIX))
    return next((read_labels(path) for path in paths if path.exists()), None)


def read_labels(path: Path) -> Labels:
    if path.name.endswith(MOT_SUFFIX):
        rows = _read_rows(path, MOT_COLUMNS, first_frame=1)
        boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
        return Labels(rows[:, 0].astype(int) - 1, boxes, rows[:, 1].astype(int), rows[:, 6] == 0, True)
    rows = _read_rows(path, ONE_OBJECT_COLUMNS, first_frame=0)
    return Labels(
        rows[:, 0].astype(int), rows[:, 1:], np.zeros(len(rows), int), np.zeros(len(rows), bool), False
    )


def _read_rows(path: Path, columns: str, first_frame: int) -> np.ndarray:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise KeyhopError(f"{path} cannot be read as UTF-8 text ({error}). Save it as that.") from error
    names = columns.split(",")
    rows = []
    for number, line in enumerate(lines, 1):
        # Commas part the cells only if nothing else does: otherwise they are decimal marks.
        separator = next((mark for mark in ";\t," if mark in line), r"\s+")
        cells = [cell.strip(' "\xa0').replace(",", ".") for cell in re.split(separator, line.strip())]
        if not any(cells) or line.startswith("# ") or [cell.lower() for cell in cells[: len(names)]] == names:
            continue
        try:
            row = [float(cell) for cell in cells[: len(names)]]
        except ValueError:
            row = []
        if len(row) < len(names) or not all(map(math.isfinite, row)) or row[0] < first_frame or row[0] % 1:
            raise KeyhopError(
                f"{path}, line {number}: {line[:60]!r} is not numbers in the form {columns}, "
                f"with frames counted from {first_frame}. Correct or remove it."
            )
        rows.append(row)
    if not rows:
        raise KeyhopError(f"{path} holds no boxes. Fill it, or remove it to score against frame mode.")
    return np.array(rows)
