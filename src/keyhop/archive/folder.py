"""Filling a folder with results. Only whole ones get their names, and finished ones are not made again."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from filelock import Timeout
from tqdm import tqdm

from keyhop.archive.jobs import Job, Outcome, Stopped
from keyhop.archive.ledger import Ledger
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.files import fingerprint, refuse_overwriting, require_writable, writing
from keyhop.options import RunOptions
from keyhop.outputs.destinations import Destination
from keyhop.outputs.formats import Kind
from keyhop.video.sources import Source
from keyhop.video.urls import split_credentials

log = logging.getLogger(__name__)

PARTIAL = ".partial"
POLL_SECONDS = 0.2

Ending = Literal["done", "skipped", "failed", "stopped"]


class Runner(Protocol):
    lanes: int
    """How many threads should call `run` at once."""

    def run(self, job: Job) -> Outcome:
        """Raises KeyhopError if this job failed, or Stopped."""


class RunnerLost(Exception):
    """No job can run any more. Its message is fit for a KeyhopError."""


@dataclass(frozen=True)
class _Entry:
    name: str
    source: Source
    finals: dict[Kind, Path]
    drafts: dict[Kind, Path]


def settings_key(bundle: Bundle, options: RunOptions, *other_choices: object) -> str:
    """Of all that decides an input's results, besides its contents."""
    model = bundle.manifest.model_dump_json(exclude={"provenance"}, exclude_defaults=True)
    return fingerprint(model, replace(options, images=False), *other_choices)


class ResultsFolder:
    def __init__(self, sources: Sequence[Source], destinations: Sequence[Destination]) -> None:
        """Names the inputs' results, and refuses any that would overwrite an input."""
        assert destinations[0].place is not None
        self.ledger = Ledger(destinations[0].place)
        by_origin = {origin_of(source): source for source in sources}
        names = self.ledger.claim(by_origin)
        self._entries = [_entry(names[origin], source, destinations) for origin, source in by_origin.items()]
        written = [{*entry.finals.values(), *entry.drafts.values()} for entry in self._entries]
        refuse_overwriting(
            [path for source in sources for path in source.paths],
            [path for paths in written for path in paths],
        )
        for draft in self._entries[0].drafts.values():
            require_writable(draft)

    def __len__(self) -> int:
        return len(self._entries)

    def fill(
        self, runner: Runner, options: RunOptions, settings: str, stop: threading.Event, *, overwrite: bool
    ) -> Counter[Ending]:
        def attend(entry: _Entry) -> Ending:
            lock = self.ledger.lock(entry.name)
            try:
                with writing(self.ledger.folder):
                    # Another command may be making the same results.
                    while not (stop.is_set() or lock.is_locked):
                        with suppress(Timeout):
                            lock.acquire(POLL_SECONDS)
                    if stop.is_set():
                        return "stopped"
                    if not overwrite and self.ledger.is_finished(
                        entry.name, entry.source, settings, entry.finals.values()
                    ):
                        return "skipped"
                    return self._make(entry, runner, options, settings)
            except KeyhopError as error:
                log.error("%s", error)
                return "failed"
            finally:
                lock.release()

        threads = ThreadPoolExecutor(runner.lanes, thread_name_prefix="keyhop-input")
        try:
            endings = threads.map(attend, self._entries)
            return Counter(tqdm(endings, total=len(self), unit="input", leave=False, disable=None))
        except BaseException as error:
            stop.set()
            if isinstance(error, RunnerLost):
                raise KeyhopError(str(error)) from error
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _make(self, entry: _Entry, runner: Runner, options: RunOptions, settings: str) -> Ending:
        moves = {
            entry.drafts[kind]: final for kind, final in entry.finals.items() if entry.drafts[kind] != final
        }
        try:
            outcome = runner.run(Job(entry.source, options, dict(entry.drafts)))
        except Stopped:
            return "stopped"
        except KeyhopError:
            for draft in moves:
                draft.unlink(missing_ok=True)
            raise
        for draft, final in moves.items():
            with writing(final), draft.open("rb") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the name and lose the contents.
                draft.replace(final)
        finals = list(entry.finals.values())
        self.ledger.finish(entry.name, outcome.made_from, settings, finals)
        renamed = "" if entry.name == entry.source.stem else f", in {finals[0]}"
        log.info("%s: %s%s", entry.source.name, outcome, renamed)
        return "done"


def origin_of(source: Source) -> str:
    """The same for one input however it is typed, and from whichever working folder."""
    if source.paths:
        return str(source.paths[0].parent.resolve() / source.paths[0].name)
    with suppress(KeyhopError):  # Standard input has no URL, and a bad one is reported when it is opened.
        return f"URL {fingerprint(split_credentials(source.url)[0])}"
    return source.stem


def _entry(name: str, source: Source, destinations: Sequence[Destination]) -> _Entry:
    finals, drafts = {}, {}
    for destination in destinations:
        path = destination.path(name)
        assert path is not None
        finals[destination.kind] = path
        drafts[destination.kind] = path.with_name(path.name + PARTIAL) if destination.is_folder else path
    return _Entry(name, source, finals, drafts)
