"""A benchmark's worker process, and what passes to and from it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from keyhop.errors import KeyhopError
from keyhop.evaluation.variants import Variant
from keyhop.options import BackendName, Precision


class Setup(BaseModel, frozen=True):
    bundle: Path
    backend: BackendName
    precision: Precision | None


class Order(BaseModel):
    variants: list[Variant]
    """Several must all run the detector on every frame. They then share those runs."""
    setup: Setup
    videos: list[Path] = []
    results: list[list[Path]] = [[]]
    """Where to write, for each variant and video."""
    stored: list[Path] = []
    """`frame` mode's results, for a variant that replays them."""
    load_seconds: float = 0
    """Instead, run the variant as several cameras at once for this long."""


class Receipt(BaseModel):
    device: str = ""
    seconds: list[float] = []
    """Each variant's, without start-up. Variants that share the detector each include all of its time."""
    detector_seconds: list[float] = []
    """From `frame` mode: one run of the detector, in each video."""
    rate: float = 0
    """Frames a second, of all cameras together."""
    megabytes: float | None = None
    """The worker's peak memory so far."""
    missing: str | None = None
    """Why a peer cannot run."""


def peers_folder() -> Path:
    """Peers are installed apart: their OpenCV would overwrite ours, and they ask for an old NumPy."""
    return Path(os.environ.get("KEYHOP_PEERS") or Path(sys.prefix) / "peers").absolute()


class Worker:
    """Carries out any number of orders, one at a time."""

    def __init__(self, *, peers: bool = False) -> None:
        # PYTHONSAFEPATH keeps scripts in the user's working folder from being imported as libraries.
        environment = {**os.environ, "PYTHONSAFEPATH": "1"}
        if peers:
            folders = filter(None, [str(peers_folder()), os.environ.get("PYTHONPATH")])
            environment["PYTHONPATH"] = os.pathsep.join(folders)
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._started = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "keyhop.evaluation.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            bufsize=0,
        )

    def ask(self, order: Order) -> Receipt:
        assert self._process.stdin and self._process.stdout
        # Pydantic's own JSON refuses a file's name that is not UTF-8.
        text = json.dumps(order.model_dump(), default=os.fspath)
        with suppress(BrokenPipeError):  # It has died, and its log says why.
            self._process.stdin.write(text.encode() + b"\n")
        if line := self._process.stdout.readline():
            return Receipt.model_validate_json(line)
        self._process.wait()  # Its output closes before its last words are logged.
        self._log.seek(0)
        last_line = (self._log.read().splitlines() or ["it was killed"])[-1]
        raise KeyhopError(f"{order.variants[-1].name} failed: {last_line}")

    def finish(self) -> float:
        """Let it end. Gives the seconds of its whole life."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        return time.perf_counter() - self._started

    def close(self) -> None:
        with self._process, self._log:
            self._process.kill()
