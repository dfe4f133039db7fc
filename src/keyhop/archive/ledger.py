"""What a folder of results remembers: which input owns each name, and what its files were made from."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from keyhop.archive.names import choose_names
from keyhop.archive.seals import Seal
from keyhop.files import replacing, writing
from keyhop.video.sources import Source

FOLDER_NAME = ".keyhop"


class Record(BaseModel):
    origin: str
    stem: str
    settings: str | None = None
    """A fingerprint of the model and options."""
    input: Seal | None = None
    """None until it is finished, and for an input that cannot be read twice."""
    outputs: dict[str, Seal] = {}
    """By path from the folder of results."""


class Ledger:
    """One small file for each name, so that several commands can fill one folder at once."""

    def __init__(self, results: Path) -> None:
        self._results = results
        self.folder = results / FOLDER_NAME

    def made_files(self) -> set[Path]:
        with writing(self.folder):
            return {path for record in self._records().values() for path in self._outputs(record)}

    def claim(self, sources: Mapping[str, Source]) -> dict[str, str]:
        """The name of each origin's results, which stays its own from now on."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                return self._claim(sources)

    def lock(self, name: str) -> FileLock:
        """To hold while the name's files are checked or made."""
        return FileLock(self.folder / f"{name}.lock")

    def is_finished(self, name: str, source: Source, settings: str, outputs: Iterable[Path]) -> bool:
        record = self._read(name)
        if not (record and record.input and record.settings == settings):
            return False
        renewed = record.model_copy(deep=True)
        for path in outputs:
            seal = record.outputs.get(self._key(path))
            if not (seal and (seal := seal.renewed([path]))):
                return False
            renewed.outputs[self._key(path)] = seal
        renewed.input = record.input.renewed(source.paths) if source.rereadable else None
        if renewed.input and renewed != record:
            self._write(name, renewed)
        return renewed.input is not None

    def finish(self, name: str, made_from: Seal | None, settings: str, outputs: Sequence[Path]) -> None:
        if not (record := self._read(name)):
            return  # The ledger was deleted meanwhile, so the next run does this input again.
        digests = [seal and seal.digest for seal in (record.input, made_from)]
        if record.settings != settings or digests[0] != digests[1]:
            record.outputs = {}
        record.settings, record.input = settings, made_from
        record.outputs |= {self._key(path): Seal.of([path]) for path in outputs if path.is_file()}
        self._write(name, record)

    def _claim(self, sources: Mapping[str, Source]) -> dict[str, str]:
        records = self._records()
        names = {record.origin: name for name, record in records.items() if record.origin in sources}
        newcomers = {origin: source for origin, source in sources.items() if origin not in names}
        stems = {source.stem for source in newcomers.values()}
        moved: dict[tuple[str, str], str] = {}
        for name, record in list(records.items()):
            if record.origin in sources or record.stem not in stems or not record.outputs:
                continue
            if not any(map(os.path.lexists, self._outputs(record))):
                del records[name]  # Its results were deleted, so the name is free.
                self._path(name).unlink()
            elif record.input and not os.path.lexists(record.origin):
                moved[record.stem, record.input.digest] = name
        moved_stems = {stem for stem, _ in moved}
        for origin, source in newcomers.items():
            seal = Seal.of_input(source) if source.stem in moved_stems else None
            if seal and (heir := moved.pop((source.stem, seal.digest), None)):
                names[origin] = heir
                self._write(heir, records[heir].model_copy(update={"origin": origin}))
        unnamed = {origin: source.stem for origin, source in newcomers.items() if origin not in names}
        for origin, name in choose_names(unnamed, records).items():
            names[origin] = name
            self._write(name, Record(origin=origin, stem=unnamed[origin]))
        return names

    def _records(self) -> dict[str, Record]:
        names = (path.name.removesuffix(".json") for path in self.folder.glob("*.json"))
        return {name: record for name in names if (record := self._read(name))}

    def _read(self, name: str) -> Record | None:
        """A damaged record vouches for nothing."""
        try:
            return Record.model_validate(json.loads(self._path(name).read_bytes()))
        except (FileNotFoundError, ValueError, RecursionError):
            return None

    def _write(self, name: str, record: Record) -> None:
        with replacing(self._path(name)) as draft:
            # Unlike pydantic's writer, this one keeps a path that is not Unicode.
            draft.write_text(json.dumps(record.model_dump(), indent=2) + "\n", encoding="ascii")

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _key(self, output: Path) -> str:
        return os.path.relpath(output.resolve(), self._results.resolve())

    def _outputs(self, record: Record) -> list[Path]:
        return [(self._results / key).resolve() for key in record.outputs]
