"""What the text formats share."""

import sys
from pathlib import Path

from keyhop.files import writing


class TextSink:
    """Writes UTF-8 to a file, or with no path to standard output. Each piece is flushed as it is made."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with writing(path):
            self._file = path.open("wb") if path else sys.stdout.buffer

    def emit(self, text: str) -> None:
        with writing(self._path):
            self._file.write(text.encode())
            self._file.flush()

    def close(self) -> None:
        if self._path:
            with writing(self._path):
                self._file.close()
