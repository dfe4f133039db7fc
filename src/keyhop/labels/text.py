"""The bytes and text of a file that a user named."""

import json
from pathlib import Path

from keyhop.errors import KeyhopError

MOST_BYTES = 4 << 30


def read_bytes(path: Path, most_bytes: int = MOST_BYTES) -> bytes:
    try:
        if path.stat().st_size > most_bytes or path.is_char_device():
            raise KeyhopError(f"{path} is over the limit of {most_bytes >> 20} MB. Check the path.")
        return path.read_bytes()
    except OSError as error:
        raise KeyhopError(f"{path}: {error.strerror}. Check the path.") from error


def read_text(path: Path) -> str:
    """From UTF-8 or UTF-16, with every line ended by a newline alone."""
    data = read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise KeyhopError(f"{path}, line {line}: it is not UTF-8 text. Save the file as UTF-8.") from error


def json_fault(line: str) -> str | None:
    """What is wrong with a line at which a JSON parser stopped, where its own words would not say."""
    faults = {"```": "it is a Markdown code fence", "//": "JSON has no comments", "#": "JSON has no comments"}
    return next((fault for start, fault in faults.items() if line.lstrip().startswith(start)), None)
