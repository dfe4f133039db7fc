"""A Ray worker: one loaded model, which runs several jobs at a time as a local command does."""

import logging
import logging.handlers
import os
import queue
import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from keyhop.archive.jobs import Job, Outcome
from keyhop.archive.local import LocalRunner
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.files import cache_folder, replacing, writing
from keyhop.options import BackendName, Precision
from keyhop.pipeline import Pipeline


@dataclass(frozen=True)
class Order:
    """What every worker is started with."""

    bundle_key: str
    bundle_files: dict[str, Any]
    """References into Ray's object store, by path within the bundle."""
    backend: BackendName
    precision: Precision | None
    lanes: int
    working_folder: Path
    ledger: Path
    """A worker that cannot see this does not share the command's folder of results."""


@dataclass(frozen=True)
class Reply:
    """Failures travel as text, since Ray would wrap an exception in a traceback."""

    outcome: Outcome | None = None
    failure: str | None = None
    notes: tuple[str, ...] = ()
    device: str | None = None


class Worker:
    def load(self, order: Order, cores: int) -> Reply:
        import ray

        os.environ["LOKY_MAX_CPU_COUNT"] = str(cores)  # Backends count their cores with joblib.
        self._notes: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("keyhop").addHandler(logging.handlers.QueueHandler(self._notes))
        if order.working_folder.is_dir():
            os.chdir(order.working_folder)
        try:
            if not order.ledger.is_dir():
                raise KeyhopError(
                    f"It cannot see {order.ledger.parent}. Keep inputs and results on storage that "
                    "every node mounts at the same path."
                )
            folder = receive_bundle(order.bundle_key, order.bundle_files, ray.get)
            pipeline = Pipeline(bundle=folder, backend=order.backend, precision=order.precision)
        except KeyhopError as error:
            return Reply(failure=f"{socket.gethostname()}: {error}")
        self._runner = LocalRunner(pipeline, order.lanes, threading.Event())
        return Reply(notes=self._take_notes(), device=f"{socket.gethostname()}, on {pipeline.device}")

    def run(self, job: Job) -> Reply:
        try:
            outcome = self._runner.run(job)
        except KeyhopError as error:
            return Reply(failure=str(error), notes=self._take_notes())
        return Reply(outcome, notes=self._take_notes())

    def _take_notes(self) -> tuple[str, ...]:
        notes = []
        try:
            while True:
                notes.append(self._notes.get_nowait().getMessage())
        except queue.Empty:
            return tuple(notes)


def receive_bundle(key: str, files: Mapping[str, Any], fetch: Callable[[Any], bytes]) -> Path:
    """The bundle in this machine's cache. It is fetched once, however many workers and commands want it."""
    folder = cache_folder() / "received" / key
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / "lock"):
            try:
                Bundle.open(folder)
            except KeyhopError:
                with replacing(folder) as draft:
                    for name, reference in files.items():
                        (draft / name).parent.mkdir(parents=True, exist_ok=True)
                        (draft / name).write_bytes(fetch(reference))
    return folder
