"""Rotating JSON Lines files: one of events, and one of results for each camera."""

import mmap
import os
from collections import defaultdict
from collections.abc import Sequence
from logging.handlers import RotatingFileHandler
from typing import BinaryIO

from keyhop.daemon.config import JsonLinesConfig
from keyhop.daemon.config_values import escaped_name
from keyhop.daemon.sinks.delivery import Result
from keyhop.daemon.store import StoredEvent
from keyhop.files import writing


class JsonLinesSink:
    """No file is held open, so users may move or delete any of them."""

    most_events = 500

    def __init__(self, config: JsonLinesConfig) -> None:
        self.takes_results = config.results
        self._config = config

    def send(self, events: Sequence[StoredEvent], results: Sequence[Result]) -> None:
        with writing(self._config.folder):
            self._config.folder.mkdir(parents=True, exist_ok=True)
            if events:
                self._append("events.jsonl", [event.body for event in events], durably=True)
            lines = defaultdict(list)
            for camera, line in results:
                lines[camera].append(line)
            for camera, each in lines.items():
                self._append(f"results-{escaped_name(camera)}.jsonl", each, durably=False)

    def close(self) -> None:
        pass

    def _append(self, name: str, lines: list[str], *, durably: bool) -> None:
        path = self._config.folder / name
        if path.exists() and path.stat().st_size >= self._config.megabytes * 1e6:
            rotator = RotatingFileHandler(path, backupCount=self._config.keep, delay=True)
            rotator.doRollover()
            rotator.close()
        with path.open("a+b") as file:
            _drop_torn_line(file)
            file.write("".join(f"{line}\n" for line in lines).encode())
            if durably:
                file.flush()
                os.fsync(file.fileno())


def _drop_torn_line(file: BinaryIO) -> None:
    """A power cut or a full disk can leave half a line. If that was an event, it is sent again."""
    size = file.tell()
    if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
        with mmap.mmap(file.fileno(), 0) as contents:
            whole = contents.rfind(b"\n") + 1
        file.truncate(whole)
