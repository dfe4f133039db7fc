"""The graphs of a bundle, and the PyTorch methods that they come from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from keyhop.models.mmnet import MMNet

OUTPUTS = {
    "detector": ["boxes", "scores", "labels"],
    "remember": ["atlas", "memory"],
    "describe": ["templates"],
    "advance": ["atlas", "next_cell", "next_hidden", "novelty"],
    "refine": ["boxes", "presence", "error"],
}
INPUTS = {
    "detector": ["image"],
    "remember": ["glance", "coverage"],
    "describe": ["atlas", "size", "boxes", "mask"],
    "advance": ["glance", "field", "residual", "cell", "hidden"],
    "refine": ["atlas", "cell", "field", "size", "templates", "key_boxes", "proposals", "expected", "mask"],
}


@dataclass(frozen=True)
class Source:
    """A method of a PyTorch module, which becomes the graph `name`."""

    name: str
    module: nn.Module
    method: Callable[..., Any]

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            outputs = self.method(**inputs)
        return dict(
            zip(OUTPUTS[self.name], [outputs] if isinstance(outputs, Tensor) else outputs, strict=True)
        )


def temporal_sources(network: MMNet) -> list[Source]:
    return [Source(name, network, getattr(network, name)) for name in INPUTS if name != "detector"]


class SourceBackend:
    """The graphs' PyTorch sources behind the backend interface, so the runtime needs no export."""

    device = "CPU (PyTorch)"

    def __init__(self, sources: list[Source]) -> None:
        self._sources = {source.name: source for source in sources}

    def run(self, graph: str, **inputs: np.ndarray | Tensor) -> dict[str, Tensor]:
        return self._sources[graph](**{name: torch.as_tensor(value) for name, value in inputs.items()})

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array)

    def fetch(self, tensor: Tensor) -> np.ndarray:
        return tensor.numpy()
