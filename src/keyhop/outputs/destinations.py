"""From `--output`, `--format` and `--annotate` to the files that each input gets. Quick to import."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from keyhop.errors import KeyhopError, require_extra
from keyhop.options import require_choice
from keyhop.outputs.formats import SUFFIXES, Format, Kind


@dataclass(frozen=True)
class Destination:
    kind: Kind
    place: Path | None
    """None is standard output."""
    is_folder: bool = False

    def path(self, name: str) -> Path | None:
        return self.place / f"{name}{SUFFIXES[self.kind][0]}" if self.place and self.is_folder else self.place


def destinations(
    output: Path | None, typed_formats: Sequence[str], annotate: Path | None, inputs: int
) -> list[Destination]:
    """Those of the results come first."""
    names = [name.strip().lower() for typed in typed_formats for name in typed.split(",")]
    for name in names:
        require_choice("format", name, Format)
    formats = cast(list[Kind], list(dict.fromkeys(names)))
    if output is None and inputs > 1:
        raise KeyhopError("Several inputs cannot share standard output. Add --output DIR.")
    found = _choose(output, formats, get_args(Format), inputs)
    if any(each.kind == "parquet" for each in found):
        if output is None:
            raise KeyhopError("Parquet cannot go to standard output. Add --output FILE.parquet.")
        require_extra("parquet", "Writing Parquet", "pyarrow")
    return found + (_choose(annotate, [], ["annotated"], inputs) if annotate else [])


def _choose(
    place: Path | None, asked: list[Kind], possible: Sequence[Kind], inputs: int
) -> list[Destination]:
    """`possible` starts with the default."""
    named = _kinds_named(place, possible) if place else []
    kinds = asked or (named or list(possible))[:1]
    if place and not (named or place.is_char_device() or place.is_fifo()):
        if place.suffix[1:].isalpha() and not place.is_dir() and inputs == 1:
            known = ", ".join(SUFFIXES[kind][0] for kind in possible)
            raise KeyhopError(f"keyhop cannot write {place.suffix} files. Name a {known} file or a folder.")
        return [Destination(kind, place, is_folder=True) for kind in kinds]
    if inputs > 1:
        raise KeyhopError(f"{inputs} inputs cannot all be written to {place}. Name a folder.")
    if len(kinds) > 1:
        raise KeyhopError(
            f"{len(kinds)} formats cannot share {place or 'standard output'}. Use --output DIR."
        )
    if named and kinds[0] not in named:
        raise KeyhopError(f"{place} is no name for {kinds[0]} results. End it in {SUFFIXES[kinds[0]][0]}.")
    return [Destination(kinds[0], place)]


def _kinds_named(place: Path, possible: Sequence[Kind]) -> list[Kind]:
    """The kinds that a file of this name may hold, the one with the longest matching suffix first."""
    name = "" if place.is_dir() else place.name.lower()
    lengths = {
        kind: max((len(suffix) for suffix in SUFFIXES[kind] if name.endswith(suffix)), default=0)
        for kind in possible
    }
    return sorted((kind for kind in possible if lengths[kind]), key=lambda kind: -lengths[kind])
