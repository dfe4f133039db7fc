"""One CUDA stream and its memory. Buffers come from pools, so a running pipeline allocates nothing."""

import logging
import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from keyhop.backends.tensorrt.machine import import_cuda
from keyhop.errors import KeyhopError, first_line

log = logging.getLogger(__name__)

MOST_UPLOADS_IN_FLIGHT = 64


@dataclass(frozen=True)
class GpuTensor:
    """Its memory goes back to the pool with it. All work is on one stream, so early reuse is safe."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def address(self) -> int:
        return int(self.memory)


@cache
def _primary_context(cuda: Any) -> Any:
    """The one that TensorRT and PyTorch use. It is kept, as pycuda detaches a context when it is dropped."""
    cuda.init()
    return cuda.Device(0).retain_primary_context()


class Gpu:
    """Every other method is to be called inside `current`."""

    def __init__(self) -> None:
        self._cuda, self._bindings = import_cuda()
        self._context = _primary_context(self._cuda)
        self._lock = threading.RLock()
        self._in_flight: list[np.ndarray] = []
        # pycuda's own pool aborts the process if a tensor is dropped where no context is current.
        self._spare: dict[int, list[Any]] = defaultdict(list)
        with self.current():
            self._stream = self._cuda.Stream(1)  # It does not wait for the default stream.
            self._pinned_pool = self._cuda.PageLockedMemoryPool()
        self.stream_handle: int = self._stream.handle

    @contextmanager
    def current(self) -> Iterator[None]:
        """A context belongs to a thread, so each call brings it along."""
        with self._lock:
            self._context.push()
            try:
                yield
            except self._cuda.Error as error:
                raise KeyhopError(
                    f"CUDA failed ({first_line(error)}). Check the GPU's free memory with nvidia-smi."
                ) from error
            finally:
                self._context.pop()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> GpuTensor:
        size = max(1, math.prod(shape) * np.dtype(dtype).itemsize)
        spare = self._spare[size]
        tensor = GpuTensor(spare.pop() if spare else self._cuda.mem_alloc(size), shape, np.dtype(dtype))
        weakref.finalize(tensor, spare.append, tensor.memory)
        return tensor

    def copy(self, target: GpuTensor, source: GpuTensor | np.ndarray) -> GpuTensor:
        if (source.shape, source.dtype) != (target.shape, target.dtype):
            raise TypeError(f"Expected {target.dtype} {target.shape}, not {source.dtype} {source.shape}.")
        if isinstance(source, GpuTensor):
            size = math.prod(source.shape) * source.dtype.itemsize
            self._cuda.memcpy_dtod_async(target.address, source.address, size, self._stream)
            return target
        if len(self._in_flight) >= MOST_UPLOADS_IN_FLIGHT:
            self.wait()
        staged = self._pinned_pool.allocate(source.shape, source.dtype)
        np.copyto(staged, source)
        self._cuda.memcpy_htod_async(target.address, staged, self._stream)
        self._in_flight.append(staged)
        return target

    def clone(self, source: GpuTensor | np.ndarray) -> GpuTensor:
        return self.copy(self.empty(source.shape, source.dtype), source)

    def read(self, tensor: GpuTensor) -> np.ndarray:
        staged = self._pinned_pool.allocate(tensor.shape, tensor.dtype)
        self._cuda.memcpy_dtoh_async(staged, tensor.address, self._stream)
        self.wait()
        return np.array(staged)

    def wait(self) -> None:
        self._stream.synchronize()
        self._in_flight.clear()

    def capture(self, enqueue: Callable[[], bool]) -> Callable[[], bool]:
        """`enqueue` as one launch of a CUDA graph. Both say whether they succeeded."""
        cuda, stream = self._bindings, self._bindings.CUstream(self.stream_handle)
        cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        enqueued = enqueue()
        failed, graph = cuda.cuStreamEndCapture(stream)
        if not failed:
            failed, runnable = cuda.cuGraphInstantiate(graph, 0)
            cuda.cuGraphDestroy(graph)
        if failed or not enqueued:
            log.warning("An engine cannot be captured as a CUDA graph, so it is launched layer by layer.")
            return enqueue

        def launch() -> bool:
            return not cuda.cuGraphLaunch(runnable, stream)[0]

        weakref.finalize(launch, cuda.cuGraphExecDestroy, runnable)
        return launch
