"""The one model that serves every camera."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from keyhop.backends import Backend
from keyhop.backends.shared import HeavyQueue, batch_seconds_within
from keyhop.daemon.config import CameraConfig, ModelConfig
from keyhop.daemon.live import Access, Live, live_stream
from keyhop.daemon.status import Status
from keyhop.daemon.turns import Turns
from keyhop.errors import first_line
from keyhop.files import fingerprint
from keyhop.options import RunOptions
from keyhop.pipeline import Pipeline
from keyhop.runtime.modes import make_stream

STUCK_SECONDS = 120


class Model:
    def __init__(self, pipeline: Pipeline, config: ModelConfig) -> None:
        self.bundle = pipeline.bundle
        self.device = pipeline.device
        self.id = fingerprint(self.bundle.manifest.model_dump_json())
        self.deadline = config.deadline
        self.turns = Turns()
        self._backend = _Watched(pipeline.backend)
        self.queue = HeavyQueue(
            self._backend,
            self.bundle.manifest.heavy_graphs,
            batch=config.batch,
            batch_seconds=batch_seconds_within(config.deadline),
        )

    @classmethod
    def load(cls, config: ModelConfig) -> "Model":
        choice = config.model_dump(exclude={"name", "batch", "deadline"})
        return cls(Pipeline(config.name, **choice), config)

    @property
    def fault(self) -> str | None:
        """A GPU that has failed or hung stays so until the process ends."""
        stuck = self.turns.stuck_seconds() > STUCK_SECONDS
        return f"it has given no answer for {STUCK_SECONDS} seconds" if stuck else self._backend.fault

    def stream(self, config: CameraConfig, status: Status) -> Live:
        mode = self.bundle.choose_mode(config.mode)
        backend = self.queue.backend_for(mode)
        stream = make_stream(
            backend, self.bundle, RunOptions(mode, lookahead=False, min_score=config.threshold)
        )
        return live_stream(stream, Access(self.turns, status, self.deadline))


class _Watched:
    """Tells a failure of the backend, which is fatal, from one of the camera that called it."""

    def __init__(self, backend: Backend) -> None:
        self.fault: str | None = None
        self.device, self.most_batch = backend.device, backend.most_batch
        self.run, self.upload = self._watched(backend.run), self._watched(backend.upload)
        self.fetch, self.wait = self._watched(backend.fetch), self._watched(backend.wait)

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **named: Any) -> Any:
            try:
                return method(*arguments, **named)
            except Exception as error:
                self.fault = self.fault or first_line(error)
                raise

        return call
