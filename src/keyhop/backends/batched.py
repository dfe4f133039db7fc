"""A backend wrapper for checks and benchmarks of the batch axis."""

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.backends.wrapper import BackendWrapper


class Batched(BackendWrapper):
    """Runs a single stream's work as the last item of a batch, so that the runtime can drive any batch size.

    The other items are mirrored, so an item that reads a neighbour's data gives a wrong result.
    """

    def __init__(self, backend: Backend, batch: int) -> None:
        super().__init__(backend)
        self._batch = batch

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        widened = {
            name: self._widened(each, min(self._batch, self.most_batch(graph)))
            if isinstance(each, np.ndarray)
            else each
            for name, each in inputs.items()
        }
        return self._backend.run(graph, **widened)

    def upload(self, array: np.ndarray) -> DeviceTensor:
        return self._backend.upload(self._widened(array, self._batch))

    def fetch(self, tensor: DeviceTensor) -> np.ndarray:
        return self._backend.fetch(tensor)[-1:]

    def _widened(self, array: np.ndarray, batch: int) -> np.ndarray:
        return np.concatenate([np.flip(array, 1)] * (batch - 1) + [array])
