"""One small interface to every inference engine: run a named graph on tensors that stay on its device."""

from typing import Any, Protocol, TypeAlias

import numpy as np

from keyhop.bundle import Bundle
from keyhop.errors import require_extra
from keyhop.options import BackendName

DeviceTensor: TypeAlias = Any
"""A backend's own handle. The runtime only hands it back."""


class Backend(Protocol):
    @property
    def device(self) -> str:
        """What the graphs really run on, in words."""

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        """Arrays are uploaded. Outputs stay on the device, and are valid for as long as they are held."""

    def upload(self, array: np.ndarray) -> DeviceTensor:
        """For an input that is used more than once."""

    def fetch(self, tensor: DeviceTensor) -> np.ndarray: ...


def open_backend(bundle: Bundle, name: BackendName = "auto") -> Backend:
    require_extra("cpu", "Running a model", "onnxruntime")
    from keyhop.backends.onnx_runtime import OnnxRuntimeBackend

    return OnnxRuntimeBackend(bundle, name)
