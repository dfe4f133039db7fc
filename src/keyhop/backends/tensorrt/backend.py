"""Running engines. Each graph and set of shapes gets a context, fixed buffers and a CUDA graph, once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keyhop.backends.tensorrt.gpu import Gpu, GpuTensor
from keyhop.backends.tensorrt.machine import failure, import_tensorrt, logger, this_machine
from keyhop.backends.tensorrt.store import Label, find_engines, load_engines
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.options import Precision

REBUILD = "Check the GPU's free memory, or run keyhop build again."
Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Plan:
    launch: Callable[[], bool]
    buffers: dict[str, GpuTensor]
    context: Any
    """Its CUDA graph refers to its state, so it must live on, with its shapes unchanged."""


class TensorRtBackend:
    def __init__(self, engines: Mapping[str, bytes], label: Label) -> None:
        machine = label.machine
        self.device = f"{machine.gpu} (TensorRT {machine.tensorrt}, {label.precision.upper()})"
        self._tensorrt = import_tensorrt()
        # Attributes go in this order, and a context must not outlive its engine, nor that its runtime.
        self._plans: dict[object, _Plan] = {}
        self._engines: dict[str, Any] = {}
        self._buffers: dict[object, GpuTensor] = {}
        self._gpu = Gpu()
        with self._gpu.current():
            self._runtime = self._tensorrt.Runtime(logger(self._tensorrt))
            for name, serialized in engines.items():
                self._engines[name] = self._runtime.deserialize_cuda_engine(serialized)
                if self._engines[name] is None:
                    raise failure(self._tensorrt, f"load the {name} engine", REBUILD)
            # Engines take turns on one stream, so they share their working memory.
            size = max(engine.device_memory_size_v2 for engine in self._engines.values())
            self._scratch = self._gpu.empty((size,), np.uint8)

    def most_batch(self, graph: str) -> int:
        engine = self._engines[graph]
        # Inputs come first, and profiles rise.
        last = engine.num_optimization_profiles - 1
        return int(engine.get_tensor_profile_shape(engine.get_tensor_name(0), last)[2][0])

    def run(self, graph: str, **inputs: np.ndarray | GpuTensor) -> dict[str, GpuTensor]:
        shapes = {name: value.shape for name, value in inputs.items()}
        key = (graph, *sorted(shapes.items()))
        with self._gpu.current():
            if key not in self._plans:
                self._plans[key] = self._make_plan(graph, inputs)
            plan = self._plans[key]
            for name, value in inputs.items():
                self._gpu.copy(plan.buffers[name], value)
            if not plan.launch():
                raise failure(self._tensorrt, f"run the {graph} engine", REBUILD)
            return {name: self._gpu.clone(each) for name, each in plan.buffers.items() if name not in inputs}

    def upload(self, array: np.ndarray) -> GpuTensor:
        with self._gpu.current():
            return self._gpu.clone(array)

    def fetch(self, tensor: GpuTensor) -> np.ndarray:
        with self._gpu.current():
            return self._gpu.read(tensor)

    def wait(self) -> None:
        with self._gpu.current():
            self._gpu.wait()

    def _make_plan(self, graph: str, inputs: Mapping[str, np.ndarray | GpuTensor]) -> _Plan:
        engine, stream = self._engines[graph], self._gpu.stream_handle
        shapes = {name: value.shape for name, value in inputs.items()}
        profile = _profile_for(engine, shapes)
        context = engine.create_execution_context(
            self._tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        if not (
            context is not None
            and context.set_optimization_profile_async(profile, stream)
            and all(context.set_input_shape(name, shape) for name, shape in shapes.items())
        ):
            raise failure(self._tensorrt, f"prepare the {graph} engine", REBUILD)
        context.set_device_memory(self._scratch.address, self._scratch.shape[0])

        buffers = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            shape = tuple(context.get_tensor_shape(name))
            if (graph, name, shape) not in self._buffers:
                dtype = self._tensorrt.nptype(engine.get_tensor_dtype(name))
                self._buffers[graph, name, shape] = self._gpu.empty(shape, dtype)
            buffers[name] = self._buffers[graph, name, shape]
            context.set_tensor_address(name, buffers[name].address)
            if name in inputs:
                self._gpu.copy(buffers[name], inputs[name])
        # The first run after a change of shape does work that cannot be captured.
        enqueue = partial(context.execute_async_v3, stream)
        if not enqueue():
            raise failure(self._tensorrt, f"run the {graph} engine", REBUILD)
        self._gpu.wait()
        return _Plan(self._gpu.capture(enqueue), buffers, context)


def _profile_for(engine: Any, shapes: Shapes) -> int:
    def fits(profile: int, name: str) -> bool:
        least, _, most = map(tuple, engine.get_tensor_profile_shape(name, profile))
        return all(low <= side <= high for low, side, high in zip(least, shapes[name], most, strict=True))

    for profile in range(engine.num_optimization_profiles):
        if all(fits(profile, name) for name in shapes):
            return profile
    raise KeyhopError(
        f"The engines were not built for inputs of {dict(shapes)}. Build them with a larger batch."
    )


def open_tensorrt(bundle: Bundle, precision: Precision | None) -> TensorRtBackend:
    label = find_engines(bundle, this_machine(), precision)
    return TensorRtBackend(load_engines(bundle, label), label)
