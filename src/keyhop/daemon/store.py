"""What survives a restart, in SQLite: events, each sink's place among them, scenes, and added cameras."""

import json
import logging
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from keyhop.errors import KeyhopError, first_line
from keyhop.files import writing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MOST_UNWRITTEN = 10_000
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, id TEXT, camera TEXT, body TEXT);
    CREATE INDEX IF NOT EXISTS by_camera ON events (camera);
    CREATE TABLE IF NOT EXISTS notes (kind TEXT, name TEXT, value, PRIMARY KEY (kind, name));
    PRAGMA user_version = {FORMAT_VERSION};
"""
EMPTY_SCENE = "[]"
NOTE = "INSERT OR REPLACE INTO notes VALUES (?, ?, ?)"


class StoredEvent(NamedTuple):
    number: int
    id: str
    camera: str
    body: str


class Store:
    """The newest `capacity` events are kept, and none can be read until it is on the disk.

    Cameras hand over to a writing thread, so that a slow or full disk holds none of them up. A scene is
    written in one transaction with its events, so after a kill the two agree on what has been said.
    """

    def __init__(self, folder: Path, capacity: int) -> None:
        self.path = folder / "keyhop.sqlite"
        self.fault: str | None = None
        self.unwritten_lost = 0
        self.written = threading.Condition()
        self._capacity = capacity
        self._database_lock = threading.Lock()
        self._handed_over = threading.Condition()
        self._events: list[tuple[str, str, str]] = []
        self._scenes: dict[str, str] = {}
        self._open()
        self.newest: int = self._rows("SELECT coalesce(max(number), 0) FROM events")[0][0]
        threading.Thread(target=self._write_forever, name="keyhop-store", daemon=True).start()

    def put(self, camera: str, events: Sequence[dict[str, Any]], scene: str | None = None) -> None:
        """Each event gets its id here."""
        identified = ({"id": str(uuid.uuid4()), **event} for event in events)
        rows = [(event["id"], camera, json.dumps(event)) for event in identified]
        with self._handed_over:
            room = MOST_UNWRITTEN - len(self._events)
            self._events += rows[:room]
            self.unwritten_lost += len(rows[room:])
            if scene is not None:
                self._scenes[camera] = scene
            self._handed_over.notify_all()

    def flush(self, seconds: float) -> bool:
        with self._handed_over:
            return self._handed_over.wait_for(lambda: not (self._events or self._scenes), seconds)

    def after(self, number: int, limit: int) -> list[StoredEvent]:
        query = "SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?"
        return [StoredEvent(*row) for row in self._rows(query, number, limit)] if number < self.newest else []

    def latest(self, limit: int, camera: str | None = None) -> list[StoredEvent]:
        query = "SELECT * FROM events WHERE coalesce(camera = ?, 1) ORDER BY number DESC LIMIT ?"
        return [StoredEvent(*row) for row in self._rows(query, camera, limit)]

    def last_type(self, camera: str, one: str, other: str) -> str | None:
        """Which of two types of event the camera sent last."""
        query = "SELECT json_extract(body, '$.type') AS type FROM events WHERE camera = ? AND type IN (?, ?)"
        rows = self._rows(f"{query} ORDER BY number DESC LIMIT 1", camera, one, other)
        return rows[0][0] if rows else None

    def scene(self, camera: str) -> str | None:
        return self._scenes.get(camera) or self.notes("scene").get(camera)

    def notes(self, kind: str) -> dict[str, Any]:
        return dict(self._rows("SELECT name, value FROM notes WHERE kind = ? AND value IS NOT NULL", kind))

    def note(self, kind: str, name: str, value: str | int | None) -> None:
        """Written at once. None forgets it."""
        with self._transaction() as database:
            database.execute(NOTE, (kind, name, value))
            database.execute("DELETE FROM notes WHERE value IS NULL")

    def _open(self) -> None:
        with writing(self.path):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._ownership = FileLock(self.path.with_suffix(".lock"), thread_local=False)
            try:
                self._ownership.acquire(timeout=0)
            except Timeout:
                raise KeyhopError(
                    f"Another keyhop serve is using {self.path.parent}. Stop it, or set state.folder."
                ) from None
            # It holds the passwords of the cameras that were added through the API.
            self.path.touch(mode=0o600)
        try:
            self._database = sqlite3.connect(self.path, check_same_thread=False)
            if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise KeyhopError(f"{self.path} was written by a newer keyhop. Upgrade keyhop.")
            self._database.executescript(SCHEMA)
        except sqlite3.Error as error:
            raise KeyhopError(
                f"Cannot use {self.path} ({first_line(error)}). Make room, or move it away to start afresh."
            ) from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database_lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise KeyhopError(f"Cannot use {self.path} ({first_line(error)}). Check the disk.") from error

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    def _write_forever(self) -> None:
        while True:
            with self._handed_over:
                self._handed_over.wait_for(lambda: self._events or self._scenes)
                events, scenes = list(self._events), dict(self._scenes)
            try:
                self._write(events, scenes)
            except KeyhopError as error:
                if not self.fault:
                    log.error("%s", error)
                self.fault = str(error)
                time.sleep(1)
                continue
            self.fault = None
            with self._handed_over:
                del self._events[: len(events)]
                self._scenes = {
                    name: each for name, each in self._scenes.items() if scenes.get(name) is not each
                }
                self._handed_over.notify_all()

    def _write(self, events: list[tuple[str, str, str]], scenes: dict[str, str]) -> None:
        with self._transaction() as database:
            database.executemany("INSERT INTO events (id, camera, body) VALUES (?, ?, ?)", events)
            database.executemany(NOTE, [("scene", *each) for each in scenes.items()])
            database.execute("DELETE FROM notes WHERE kind = 'scene' AND value = ?", [EMPTY_SCENE])
            database.execute(
                "DELETE FROM events WHERE number <= ?", [self.newest + len(events) - self._capacity]
            )
        with self.written:
            self.newest += len(events)
            self.written.notify_all()
