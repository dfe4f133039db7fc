"""Rows of numbers, as programs, people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keyhop.classes import class_key
from keyhop.errors import KeyhopError
from keyhop.labels.numbers import Marks, local_number, plain_number
from keyhop.labels.text import read_text
from keyhop.labels.truth import MOST_FRAMES

WHOLE_COLUMNS = ("frame", "id", "class")
MOST_LINE_LENGTH = 10_000
# What a header may call each column, the surest name first: MOT 2015's x and y are world coordinates.
HEADINGS = {
    "frame": "frame frameid framenumber frameindex frameno",
    "id": "id trackid track objectid targetid identity identitynumber",
    "left": "bbleft bboxleft left x1 xmin x",
    "top": "bbtop bboxtop top y1 ymin y",
    "width": "bbwidth bboxwidth width w",
    "height": "bbheight bboxheight height h",
    "x1": "x1 xmin left",
    "y1": "y1 ymin top",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "counts": "counts conf confidence flag active consider mark notignored score",
    "class": "class classid category categoryid",
}
DEFAULTS = {"counts": 1.0, "class": 1.0}


def read_rows(path: Path, names: Sequence[str], first_frame: int) -> tuple[np.ndarray, np.ndarray]:
    """The named columns, and the line of each row."""
    text = unicodedata.normalize("NFKC", read_text(path))
    table, lines = _plain_rows(text, names) or _any_rows(path, text, names)
    if (wrong := (table[:, 0] < first_frame) | (table[:, 0] > MOST_FRAMES)).any():
        raise KeyhopError(
            f"{path}, line {lines[wrong.argmax()]}: there is no frame {table[wrong.argmax(), 0]:g}. "
            f"Count frames from {first_frame}, up to {MOST_FRAMES:,}."
        )
    return table, lines


def _plain_rows(text: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """A file as programs write it, with only numbers and commas, is read at once: they can be very long."""
    lines = text.rstrip().split("\n")
    if not all(0 < len(line) < MOST_LINE_LENGTH for line in lines):
        return None
    try:
        cells = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
        columns = _plain_columns(cells[0].tolist(), names)
        table = np.column_stack(
            [
                np.full(len(cells), DEFAULTS[name]) if column is None else cells[:, column]
                for name, column in zip(names, columns, strict=True)
            ]
        )
    except (ValueError, IndexError):
        return None
    sound = (np.abs(cells) < 2**53).all() and not (table[:, np.isin(names, WHOLE_COLUMNS)] % 1).any()
    return (table, np.arange(1, len(table) + 1)) if sound else None


def _any_rows(path: Path, text: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A file as people and spreadsheets save it, line by line."""
    needed = [name for name in names if name not in DEFAULTS]
    form = ",".join(needed)
    whole = [position for position, name in enumerate(names) if name in WHOLE_COLUMNS]
    number_marks = Marks(text)
    header: list[str] = []
    columns: list[int | None] = []
    rows: list[list[Any]] = []
    lines: list[int] = []
    first: tuple[int, int] | None = None
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{path}, line {number}"
        cells, separator = _split(line[:MOST_LINE_LENGTH].strip("\x1a\ufeff "))
        if not cells or cells == header:
            continue
        values = [plain_number(cell) for cell in cells]
        if None in values:
            if not rows and (named := _header_columns(cells, names)):
                header, columns = cells, named
                continue
            if re.match(r"#(?![A-Z/0]+[!?]|N/A)", cells[0]) or not re.search(r"\w", line):
                continue  # A comment, unlike a spreadsheet's #REF!, or a rule.
            sparse = sum(map(bool, cells)) < len(needed) and len(values) - values.count(None) < 3
            if not rows and not header and values[0] is None and sparse:
                continue  # A title, unlike a row that has lost its first cell.
            values = [local_number(cell) for cell in cells]
        if not rows and not header:
            columns = _plain_columns(values, names)
        row = [
            DEFAULTS[name] if column is None else values[column] if column < len(values) else None
            for name, column in zip(names, columns, strict=True)
        ]
        if None in row or any(row[position] % 1 for position in whole):  # type: ignore[operator]
            raise KeyhopError(
                f"{place}: {line[:60]!r} is not numbers in the form {form}: "
                f"{_fault(names, columns, cells, row, whole)}. Correct or remove it."
            )
        box = [cells[column or 0] for column in columns[len(needed) - 4 : len(needed)]]
        if doubt := number_marks.doubt(box, separator):
            raise KeyhopError(f"{place}: {doubt}. Write numbers with a decimal point and no other marks.")
        # A cell lost or split in two would shift the rest. MOT 2015's last three may be left off.
        marks = 0 if separator == " " else line.count(separator)
        first_cells, first_marks = first = first or (len(cells), marks)
        if (
            len(cells) != first_cells
            and not 0 < marks == first_marks
            and {len(cells), first_cells} != {7, 10}
        ):
            raise KeyhopError(
                f"{place} has {len(cells)} cells, but line {lines[0]} has {first_cells}. Make them alike."
            )
        rows.append(row)
        lines.append(number)
    if not rows:
        raise KeyhopError(f"{path} holds no boxes. Fill it with rows of {form}, or remove it.")
    return np.array(rows), np.array(lines)


def _fault(names: Sequence[str], columns: list, cells: list[str], row: list, whole: list[int]) -> str:
    position = row.index(None) if None in row else next(each for each in whole if row[each] % 1)
    column = columns[position]
    if column >= len(cells) or not cells[column]:
        return f"{names[position]} is missing"
    return f"{names[position]} is {cells[column][:20]!r}"


def _split(line: str) -> tuple[list[str], str]:
    # Commas part the cells only if nothing else does: otherwise they are decimal marks.
    separator = next((mark for mark in ";\t|," if mark in line.strip()), " ")
    if separator == " ":
        cells = line.split()
    elif '"' in line:
        cells = next(csv.reader([line.replace("\0", "?")], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    cells = [cell.strip(" \t\"'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells, separator


def _header_columns(cells: list[str], names: Sequence[str]) -> list[int | None] | None:
    """Where each column is, if `cells` is a header that names all that are needed."""
    headings = [re.sub(r"[^a-z0-9]|\(.*\)", "", class_key(cell)) for cell in cells]
    columns = [
        next((headings.index(word) for word in HEADINGS[name].split() if word in headings), None)
        for name in names
    ]
    found = all(column is not None or name in DEFAULTS for name, column in zip(names, columns, strict=True))
    if found and "counts" in names and columns[6] is None and columns[:6] == [*range(6)] and len(cells) > 6:
        columns[6] = None if 6 in columns or headings[6].startswith("vis") else 6
    return columns if found else None


def _plain_columns(first: list[float | None], names: Sequence[str]) -> list[int | None]:
    """With no header. Of MOT 2015's ten columns, the eighth is a world coordinate and no class."""
    present = {"counts": len(first) > 6, "class": len(first) in (8, 9) and not (first[7] or 0) % 1}
    return [position if present.get(name, True) else None for position, name in enumerate(names)]
