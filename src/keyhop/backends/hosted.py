"""A backend whose detector is a function on the host."""

from collections.abc import Callable

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.backends.wrapper import BackendWrapper


class HostedDetector(BackendWrapper):
    def __init__(self, backend: Backend, detect: Callable[[np.ndarray], dict[str, np.ndarray]]) -> None:
        """`detect` takes the graph's `image`, as a batch of one. `backend` runs every other graph."""
        super().__init__(backend)
        self._detect = detect

    def most_batch(self, graph: str) -> int:
        return 1 if graph == "detector" else self._backend.most_batch(graph)

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        if graph == "detector":
            return self._detect(self.fetch(inputs["image"]))
        return self._backend.run(graph, **inputs)

    def fetch(self, tensor: DeviceTensor) -> np.ndarray:
        return tensor if isinstance(tensor, np.ndarray) else self._backend.fetch(tensor)
