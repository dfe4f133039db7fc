"""What a COCO-style file may hold, and where in it a fault lies."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from keyhop.errors import KeyhopError
from keyhop.labels.text import json_fault, read_text
from keyhop.labels.truth import MOST_FRAMES, MOST_PIXELS

_PUNCTUATION = re.compile(r"[\s,:]*")

# Tried in this order, so that 7, 7.0 and "7" are one id.
Id = Annotated[int | str, Field(union_mode="left_to_right")]
Count = Annotated[int, Field(ge=0, le=MOST_FRAMES)]
Side = Annotated[int, Field(ge=0, le=MOST_PIXELS)]
Box = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=4, max_length=4)]


class Category(TypedDict):
    id: Id
    name: Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]


class Video(TypedDict):
    id: Id
    name: NotRequired[Annotated[str, Field(coerce_numbers_to_str=True)] | None]
    file_name: NotRequired[str | None]
    file_names: NotRequired[list[str] | None]
    length: NotRequired[Count | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]
    neg_category_ids: NotRequired[list[Id] | None]
    not_exhaustive_category_ids: NotRequired[list[Id] | None]


class Image(TypedDict):
    id: Id
    file_name: NotRequired[str | None]
    video_id: NotRequired[Id | None]
    frame_id: NotRequired[Count | None]
    frame_index: NotRequired[Count | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]


class Attributes(TypedDict):
    track_id: NotRequired[Id | None]


class Annotation(TypedDict):
    category_id: Id
    image_id: NotRequired[Id | None]
    video_id: NotRequired[Id | None]
    bbox: NotRequired[Box | None]
    bboxes: NotRequired[list[Annotated[Box | None, BeforeValidator(lambda box: box or None)]] | None]
    instance_id: NotRequired[Id | None]
    track_id: NotRequired[Id | None]
    attributes: NotRequired[Annotated[Attributes | Any, Field(union_mode="left_to_right")]]
    iscrowd: NotRequired[bool | None]
    ignore: NotRequired[bool | None]


class Document(TypedDict):
    categories: list[Category]
    annotations: list[Annotation]
    images: NotRequired[list[Image] | None]
    videos: NotRequired[list[Video] | None]


def read_document(path: Path) -> Document:
    text = read_text(path)
    try:
        return TypeAdapter(Document).validate_json(text)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        if line := re.search(r" at line (\d+)", problem["msg"]):
            cause = json_fault(text.split("\n", int(line[1]))[int(line[1]) - 1]) or problem["msg"]
            raise KeyhopError(f"{path}, line {line[1]}: {cause}. Correct the JSON.") from error
        field = ".".join(map(str, problem["loc"][2:] or problem["loc"])) or "the top level"
        raise KeyhopError(
            f"{place(path, *problem['loc'][:2])}: {field}: {problem['msg']}. Write COCO-style labels."
        ) from error


def place(path: Path, section: str | int | None = None, index: str | int | None = None) -> str:
    """The line of an entry in one of the file's lists. Parsers keep none, so the file is walked again."""
    if not isinstance(index, int):
        return str(path)
    text, decoder = read_text(path), json.JSONDecoder()

    def next_value(position: int) -> tuple[Any, int]:
        value, end = decoder.raw_decode(text, _skip(text, position))
        return value, _skip(text, end)

    key, position = next_value(text.index("{") + 1)
    while key != section:
        key, position = next_value(next_value(position)[1])
    position = _skip(text, position + 1)
    for _ in range(index):
        position = next_value(position)[1]
    line = text.count("\n", 0, position) + 1
    return f"{path}, line {line} ({section}[{index}])"


def row_place(path: Path, annotations: Sequence[int], row: int) -> str:
    return place(path, "annotations", int(annotations[row]))


def _skip(text: str, position: int) -> int:
    match = _PUNCTUATION.match(text, position)
    return match.end() if match else position
