"""The forms that results can take, and the writer of each. Quick to import."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from keyhop.results import FrameResult
    from keyhop.video.sources import Source

Format = Literal["jsonl", "mot", "coco", "csv", "parquet"]
Kind = Format | Literal["annotated"]

SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "coco": (".coco.json", ".json"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "mot": (".txt",),
    "csv": (".csv",),
    "parquet": (".parquet", ".pq"),
    "annotated": (".mp4", ".m4v"),
}
"""A file in a folder of results gets the first."""


class Sink(Protocol):
    def write(self, result: "FrameResult") -> None: ...

    def close(self) -> None:
        """Leaves a valid file of the frames so far."""


def open_sink(kind: Kind, path: Path | None, source: "Source", labels: Sequence[str]) -> Sink:
    """With no path, a text format goes to standard output."""
    from keyhop.outputs.annotated import AnnotatedVideo
    from keyhop.outputs.coco import Coco
    from keyhop.outputs.json_lines import JsonLines
    from keyhop.outputs.mot import MotChallenge
    from keyhop.outputs.table import Csv, Parquet

    video = source.name.encode(errors="backslashreplace").decode()  # A file's name need not be Unicode.
    if kind == "jsonl":
        return JsonLines(path)
    if kind == "mot":
        return MotChallenge(path)
    if kind == "coco":
        return Coco(path, video, labels, source.paths if source.kind == "images" else ())
    if kind == "csv":
        return Csv(path, video)
    assert path is not None, "Only text goes to standard output."
    if kind == "parquet":
        return Parquet(path, video)
    return AnnotatedVideo(path)
