"""The graphs of a bundle, and the PyTorch methods that they come from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from keyhop.models.head import TEMPLATE_SHAPE
from keyhop.models.mmnet import CHANNELS, MMNet
from keyhop.runtime.carry import MEMORY_STRIDE
from keyhop.shapes import Shape, concrete_shape, picture_axes
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR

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
_GLANCE, _CELLS = picture_axes(GLANCE_FACTOR), picture_axes(GLANCE_FACTOR * MEMORY_STRIDE)
SHAPES: dict[str, Shape] = {
    "image": ["batch", *picture_axes(1), 3],
    "glance": ["batch", *_GLANCE, 3],
    "residual": ["batch", 1, *_GLANCE],
    "coverage": ["batch", 1, *_CELLS],
    "field": ["batch", 2, *picture_axes(GLANCE_FACTOR * FIELD_STRIDE)],
    "atlas": ["batch", 3, _GLANCE[0], f"width*3/{2 * GLANCE_FACTOR}"],
    "size": ["batch", 2],
    "mask": ["batch", "slots"],
    "templates": ["batch", "slots", *TEMPLATE_SHAPE],
    "expected": ["batch", "slots", 2],
    **{name: ["batch", CHANNELS, *_CELLS] for name in ("cell", "hidden")},
    **{name: ["batch", "slots", 4] for name in ("boxes", "key_boxes", "proposals")},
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


def detector_source(detector: nn.Module) -> Source:
    return Source("detector", detector, detector.forward)


def temporal_sources(network: MMNet) -> list[Source]:
    return [Source(name, network, getattr(network, name)) for name in INPUTS if name != "detector"]


def example_inputs(graph: str, size: Size, *, batch: int, slots: int) -> dict[str, Tensor]:
    """Seeded noise in each input's usual range."""
    random = torch.Generator().manual_seed(0)

    def example(name: str) -> Tensor:
        noise = torch.rand(concrete_shape(SHAPES[name], size, batch=batch, slots=slots), generator=random)
        match name:
            case "image" | "glance":
                return (255 * noise).byte()
            case "residual":
                return (96 + 64 * noise).byte()
            case "boxes" | "key_boxes" | "proposals":
                return torch.cat([noise[..., :2], noise[..., :2] + noise[..., 2:] + 0.04], dim=-1) / 2
            case "size":
                return torch.tensor([size.shrunk(GLANCE_FACTOR)] * batch).float()
            case "mask":
                return (torch.arange(slots) < slots - 1).float().repeat(batch, 1)
        return {"field": 8, "templates": 0.7, "expected": 0.03}.get(name, 1) * (noise - 0.5)

    return {name: example(name) for name in INPUTS[graph]}
