"""Results as a table with a row for each box: CSV and Parquet."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

from keyhop.files import writing
from keyhop.outputs.text import TextSink
from keyhop.results import FrameResult

COLUMNS = {
    "video": "string",
    "frame": "int64",
    "time": "float64",
    "key": "bool",
    "track": "int64",
    "label": "string",
    "class_id": "int32",
    "score": "float64",
    **dict.fromkeys(("x1", "y1", "x2", "y2"), "float64"),
}
ROW_GROUP = 32_768
# Where a spreadsheet may start a cell, whichever separator it assumes, and find a formula's first sign.
FORMULA_START = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")

Row = Sequence[object]


def _rows(video: str, result: FrameResult, text: Callable[[str], str] = str) -> list[Row]:
    frame = text(video), result.frame, result.time, result.key
    return [
        (*frame, each.track, text(each.label), each.class_id, each.score, *each.box)
        for each in result.detections
    ]


class Csv(TextSink):
    def __init__(self, path: Path | None, video: str) -> None:
        super().__init__(path)
        self._video = video
        # Without the mark, Excel reads a file in the system's old code page.
        self.emit(("\N{BYTE ORDER MARK}" if path else "") + _csv_text([list(COLUMNS)]))

    def write(self, result: FrameResult) -> None:
        self.emit(_csv_text(_rows(self._video, result, _no_formula)))


@lru_cache(maxsize=4096)
def _no_formula(cell: str) -> str:
    return FORMULA_START.sub(r"\1'", cell)


def _csv_text(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


class Parquet:
    """Holds one row group at a time."""

    def __init__(self, path: Path, video: str) -> None:
        import pyarrow.parquet

        self._path = path
        self._video = video
        self._rows: list[Row] = []
        schema = pyarrow.schema(COLUMNS.items())
        with writing(path), ExitStack() as stack:
            # Given a name, Arrow would take one with a colon for a URL.
            file = stack.enter_context(path.open("wb"))
            self._writer = stack.enter_context(
                pyarrow.parquet.ParquetWriter(file, schema, compression="zstd")
            )
            self._open = stack.pop_all()

    def write(self, result: FrameResult) -> None:
        self._rows += _rows(self._video, result)
        if len(self._rows) >= ROW_GROUP:
            self._flush()

    def close(self) -> None:
        with writing(self._path), self._open:
            self._flush()

    def _flush(self) -> None:
        import pyarrow

        rows, self._rows = self._rows, []
        if rows:
            with writing(self._path):
                self._writer.write_table(
                    pyarrow.table(list(zip(*rows, strict=True)), schema=self._writer.schema)
                )
