"""PyTorch: the graphs' sources, with FP16 and CUDA graphs on a GPU. It needs no export and no TensorRT."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from keyhop.errors import KeyhopError
from keyhop.layout import module_of
from keyhop.models.graph_source import GraphSource
from keyhop.options import MOST_BATCH, Precision

if TYPE_CHECKING:
    from keyhop.bundle import Bundle

Tensors = dict[str, Tensor]


class TorchBackend:
    def __init__(self, sources: list[GraphSource], place: str = "cpu", precision: Precision = "fp32") -> None:
        """The sources' modules are moved to `place`, and their weights cast."""
        if precision in ("int8", "bf16"):
            raise KeyhopError(
                f"The PyTorch backend has no {precision.upper()}. Use fp16, or another backend."
            )
        self._sources = {source.name: source for source in sources}
        self._place = torch.device(place)
        self._precision = precision
        self._captures: dict[object, _Capture] = {}
        self._lock = threading.Lock()
        for source in sources:
            for layer in source.module.to(self._place).modules():
                # Cast once here, or autocast would on every run.
                if precision == "fp16" and isinstance(layer, nn.Conv2d | nn.Linear):
                    layer.half().to(memory_format=torch.channels_last)

    @property
    def device(self) -> str:
        name = torch.cuda.get_device_name(self._place) if self._place.type == "cuda" else "CPU"
        return f"{name} (PyTorch {torch.__version__}, {self._precision.upper()})"

    def most_batch(self, graph: str) -> int:
        return MOST_BATCH

    def run(self, graph: str, **inputs: np.ndarray | Tensor) -> Tensors:
        tensors = {
            name: self.upload(each) if isinstance(each, np.ndarray) else each for name, each in inputs.items()
        }
        with self._lock:
            if self._place.type != "cuda" or not getattr(self._sources[graph].module, "capturable", True):
                return self._compute(graph, tensors)
            key = (graph, *sorted((name, tensor.shape) for name, tensor in tensors.items()))
            if key not in self._captures:
                self._captures[key] = _Capture(partial(self._compute, graph), tensors)
            return self._captures[key].replay(tensors)

    def upload(self, array: np.ndarray) -> Tensor:
        # PyTorch keeps pinned memory in a pool, and holds each piece until its copy is done.
        values = torch.from_numpy(np.require(array, requirements="W").ravel())
        staged = torch.empty(array.shape, dtype=values.dtype, pin_memory=self._place.type == "cuda")
        # PyTorch copies on every core. On one, a batch of pictures takes longer than the light graphs do.
        staged.view(-1).copy_(values)
        return staged.to(self._place, non_blocking=True)

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return tensor.to("cpu", copy=True).numpy()

    def wait(self) -> None:
        if self._place.type == "cuda":
            torch.cuda.synchronize(self._place)

    def _compute(self, graph: str, inputs: Tensors) -> Tensors:
        with (
            torch.autocast(
                self._place.type, torch.float16, enabled=self._precision == "fp16", cache_enabled=False
            ),
            torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
        ):
            outputs = self._sources[graph](**inputs)
        return {name: each.float() if each.is_floating_point() else each for name, each in outputs.items()}


class _Capture:
    """A CUDA graph for one set of shapes. It always reads and writes the same tensors."""

    def __init__(self, compute: Callable[[Tensors], Tensors], example: Tensors) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in example.items()}
        # Libraries tune and allocate on their first runs, which cannot be captured.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                compute(self._inputs)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
            self._outputs = compute(self._inputs)

    def replay(self, inputs: Tensors) -> Tensors:
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return {name: tensor.clone() for name, tensor in self._outputs.items()}


def open_pytorch(bundle: "Bundle", precision: Precision | None, model: str | None) -> TorchBackend:
    sources = module_of(bundle.manifest.architecture, "contents").sources_of(bundle, model)
    if torch.cuda.is_available():
        return TorchBackend(sources, "cuda", precision or "fp16")
    return TorchBackend(sources, "cpu", precision or "fp32")
