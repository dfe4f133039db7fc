"""Results that a user names, which another program may have written or a person edited."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from keyhop.errors import KeyhopError
from keyhop.evaluation.runs import Run
from keyhop.labels.text import json_fault, read_text
from keyhop.labels.truth import MOST_FRAMES, MOST_PIXELS, box_text
from keyhop.settings import first_problem

COLUMNS = np.dtype([("frame", int), ("box", float, 4), ("score", float), ("label", object), ("track", int)])

Coordinate = Annotated[float, Field(gt=-MOST_PIXELS, lt=MOST_PIXELS, allow_inf_nan=False)]


class _Detection(TypedDict):
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    score: Annotated[float, Field(ge=0, le=1)]
    label: Annotated[str, Field(coerce_numbers_to_str=True)]
    track: NotRequired[Annotated[int, Field(gt=-(2**53), lt=2**53)] | None]


class _Record(TypedDict):
    frame: Annotated[int, Field(ge=0, le=MOST_FRAMES)]
    detections: list[_Detection]
    time: NotRequired[float | None]
    key: NotRequired[bool | None]


class _Frame(NamedTuple):
    line: int
    time: float | None
    key: bool
    found: np.ndarray


_RECORD = TypeAdapter(_Record)


def read_results(path: Path) -> tuple[Run, np.ndarray]:
    """The run, and the line of each of its frames. A detection with no track gets a negative one."""
    frames: dict[int, _Frame] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not (line := line.strip("\x1a\ufeff \t")):
            continue
        try:
            record = _RECORD.validate_json(line)
        except ValidationError as error:
            cause = first_problem(error).removeprefix("the top level: ").replace("line 1 ", "")
            cause = "it is a JSON array, not JSON Lines" if line[0] == "[" else json_fault(line) or cause
            raise KeyhopError(
                f"{path}, line {number}: {cause}. Give one whole frame a line, as keyhop detect does."
            ) from error
        if (frame := record["frame"]) in frames:
            raise KeyhopError(
                f"{path}, line {number}: frame {frame} is on line {frames[frame].line} too. "
                "Keep one video in a file, with one line for each frame."
            )
        rows = [
            (
                frame,
                each["box"],
                each["score"],
                each["label"],
                -1 if each.get("track") is None else each["track"],
            )
            for each in record["detections"]
        ]
        frames[frame] = _Frame(number, record.get("time"), bool(record.get("key")), np.array(rows, COLUMNS))
    if not frames:
        raise KeyhopError(f"{path} holds no results. Write them with keyhop detect.")
    for expected, frame in enumerate(sorted(frames)):
        if frame != expected:
            raise KeyhopError(
                f"{path}, line {frames[frame].line}: frame {frame} is here, but frame {expected} is missing. "
                "Give a line for every frame, counting from 0."
            )
    lines, times, keys, tables = zip(*(frames[frame] for frame in range(len(frames))), strict=True)
    found = np.concatenate(tables, dtype=COLUMNS)
    if len(wrong := found[(found["box"][:, 2:] < found["box"][:, :2]).any(1)]):
        raise KeyhopError(
            f"{path}, line {lines[wrong['frame'][0]]}: the box {box_text(wrong['box'][0])} has a negative "
            "width or height. Write boxes as x1, y1, x2, y2."
        )
    return Run(np.array(times, float), np.array(keys), found), np.array(lines)
