"""One backend for many streams: their heavy graphs take turns, and share a batch where they can."""

import math
import threading
import time
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.backends.wrapper import BackendWrapper
from keyhop.options import Mode

DEFAULT_BATCH = 8
DEFAULT_DEADLINE = 0.45
"""The seconds in which a live camera's frame should have its answer."""

Tensors = dict[str, DeviceTensor]


def batch_seconds_within(deadline: float) -> float:
    """A job may find a batch running, and then has its own to wait for."""
    return deadline / 2


@dataclass(frozen=True)
class _Job:
    graph: str
    inputs: Tensors
    kind: object
    """Jobs of equal kinds can share a batch."""
    outputs: Future[Tensors] = field(default_factory=Future)


@dataclass
class _Output:
    """Of a whole batch. It is fetched once, and only if a stream asks for it."""

    backend: Backend
    tensor: DeviceTensor

    @cached_property
    def array(self) -> np.ndarray:
        return self.backend.fetch(self.tensor)


class _Row(NamedTuple):
    output: _Output
    place: int


class HeavyQueue:
    """A batch is whatever came in while the one before it ran, so no job waits for company.

    It is kept small enough to take no more than `batch_seconds`, going by the runs so far.
    """

    def __init__(
        self,
        backend: Backend,
        heavy: Collection[str],
        *,
        batch: int = DEFAULT_BATCH,
        batch_seconds: float = math.inf,
    ) -> None:
        self.backend = backend
        self.heavy = heavy
        self.runs = self.items = 0
        self._batch = batch
        self._batch_seconds = batch_seconds
        self._item_seconds: dict[str, float] = {}
        self._jobs: deque[_Job] = deque()
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="keyhop-detector")

    def backend_for(self, mode: Mode | None) -> "SharedBackend":
        """Accurate mode and the presets keep the heavy graphs' features on the device."""
        return SharedBackend(self, batched=mode != "accurate" and "detector" in self.heavy)

    def run(self, graph: str, inputs: Tensors, *, batched: bool) -> Tensors:
        batched = batched and all(isinstance(each, np.ndarray) for each in inputs.values())
        kind = (graph, {name: each.shape for name, each in inputs.items()}) if batched else object()
        job = _Job(graph, inputs, kind)
        with self._lock:
            self._jobs.append(job)
        self._worker.submit(self._serve)
        return job.outputs.result()

    def _serve(self) -> None:
        if not (jobs := self._next_batch()):
            return
        try:
            for job, outputs in zip(jobs, self._compute(jobs), strict=True):
                job.outputs.set_result(outputs)
        except BaseException as error:
            for job in jobs:
                job.outputs.set_exception(error)

    def _next_batch(self) -> list[_Job]:
        with self._lock:
            if not self._jobs:
                return []
            first = self._jobs[0]
            seconds = self._item_seconds.get(first.graph)
            affordable = self._batch_seconds / seconds if seconds else 1
            size = max(1, int(min(self._batch, self.backend.most_batch(first.graph), affordable)))
            jobs = [job for job in self._jobs if job.kind == first.kind][:size]
            taken = set(map(id, jobs))
            self._jobs = deque(job for job in self._jobs if id(job) not in taken)
            return jobs

    def _compute(self, jobs: list[_Job]) -> list[Tensors]:
        graph, inputs = jobs[0].graph, jobs[0].inputs
        if len(jobs) > 1:
            inputs = {name: np.concatenate([job.inputs[name] for job in jobs]) for name in inputs}
        started = time.perf_counter()
        outputs = self.backend.run(graph, **inputs)
        self.backend.wait()
        self._item_seconds[graph] = (time.perf_counter() - started) / len(jobs)
        self.runs, self.items = self.runs + 1, self.items + len(jobs)
        if len(jobs) == 1:
            return [outputs]
        whole = {name: _Output(self.backend, tensor) for name, tensor in outputs.items()}
        return [{name: _Row(each, place) for name, each in whole.items()} for place in range(len(jobs))]


class SharedBackend(BackendWrapper):
    """A stream's way to the queue's backend. Each stream calls from a thread of its own.

    A batch is split on the host, so a stream that keeps a heavy graph's outputs on the device, as
    accurate mode does, should not be `batched`.
    """

    def __init__(self, queue: HeavyQueue, *, batched: bool) -> None:
        super().__init__(queue.backend)
        self._queue = queue
        self._batched = batched

    def most_batch(self, graph: str) -> int:
        return 1

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> Tensors:
        inputs = {name: self.fetch(each) if isinstance(each, _Row) else each for name, each in inputs.items()}
        if graph in self._queue.heavy:
            return self._queue.run(graph, inputs, batched=self._batched)
        return self._backend.run(graph, **inputs)

    def fetch(self, tensor: DeviceTensor) -> np.ndarray:
        if isinstance(tensor, _Row):
            return tensor.output.array[tensor.place : tensor.place + 1].copy()
        return self._backend.fetch(tensor)
