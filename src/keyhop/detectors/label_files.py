"""A detector's labels, in the order of its class indices, from the forms that exporters write."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from keyhop.errors import KeyhopError, first_line
from keyhop.labels.text import read_text
from keyhop.layout.reading import MOST_LABELS
from keyhop.settings import parse_yaml

MOST_BYTES = 4 << 20
HOLDERS = ("names", "id2label", "labels")
"""Where Ultralytics' data.yaml, transformers' config.json and our own settings keep them."""


def read_small_text(path: Path) -> str:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise KeyhopError(f"{path} is over {MOST_BYTES >> 20} MB, too much for settings. Check the path.")
    return read_text(path)


def given_labels(labels: object) -> list[str]:
    """From a file's path, or the names themselves."""
    if isinstance(labels, str | os.PathLike):
        return read_names(Path(labels))
    return listed_labels(labels, "The labels setting")


def read_names(path: Path) -> list[str]:
    text, suffix = read_small_text(path), path.suffix.lower()
    if not text.strip():
        raise KeyhopError(f"{path} holds no labels. Write one name a line.")
    if suffix not in (".json", ".yaml", ".yml"):
        lines = [line.strip() for line in text.rstrip().split("\n")]
        if len(lines) == 1 and ";" in lines[0]:  # DeepStream's other form.
            lines = [name.strip() for name in lines[0].rstrip(";").split(";")]
        if "" in lines:
            raise KeyhopError(
                f"{path}: label {lines.index('') + 1} is blank, and may or may not stand for a class. "
                "Name it or remove it."
            )
        return listed_labels(lines, path)
    try:
        names = json.loads(text) if suffix == ".json" else parse_yaml(text.encode(), path)
    except (ValueError, RecursionError) as error:
        raise KeyhopError(f"{path}: {first_line(error)}. Correct the JSON.") from error
    if isinstance(names, dict):
        names = next((names[key] for key in HOLDERS if key in names), names)
    return listed_labels(names, path)


def listed_labels(names: object, origin: object) -> list[str]:
    """From a list, or from names by index. An index that has no name is named by its number."""
    if isinstance(names, Mapping) and all(str(key).isdecimal() and len(str(key)) < 9 for key in names):
        by_index = {int(key): name for key, name in names.items()}
        count = min(max(by_index, default=-1), MOST_LABELS) + 1
        names = [by_index.get(index, index) for index in range(count)]
    if not (
        isinstance(names, list | tuple)
        and 0 < len(names) <= MOST_LABELS
        and all(isinstance(name, str | int) for name in names)
    ):
        raise KeyhopError(
            f"{origin}: these are not labels. Give from 1 to {MOST_LABELS:,} names, as a list or by index."
        )
    return list(map(str, names))
