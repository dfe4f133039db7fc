"""The base of every backend that is a change to another one."""

import numpy as np

from keyhop.backends import Backend, DeviceTensor


class BackendWrapper:
    """Passes on each call that a subclass does not override."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.device = backend.device

    def most_batch(self, graph: str) -> int:
        return self._backend.most_batch(graph)

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        return self._backend.run(graph, **inputs)

    def upload(self, array: np.ndarray) -> DeviceTensor:
        return self._backend.upload(array)

    def fetch(self, tensor: DeviceTensor) -> np.ndarray:
        return self._backend.fetch(tensor)

    def wait(self) -> None:
        self._backend.wait()
