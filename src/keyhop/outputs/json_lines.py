"""Results as JSON Lines: one whole line for each frame."""

import sys
from pathlib import Path

from keyhop.files import writing
from keyhop.results import FrameResult


class JsonLines:
    """Writes to a file, or with no path to standard output. Each line is flushed as it is made."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with writing(path):
            self._file = path.open("w", encoding="utf-8", newline="\n") if path else sys.stdout

    def write(self, result: FrameResult) -> None:
        with writing(self._path):
            self._file.write(result.to_json() + "\n")
            self._file.flush()

    def close(self) -> None:
        if self._path:
            with writing(self._path):
                self._file.close()
