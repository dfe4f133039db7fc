"""The graphs of a DETR bundle, and the PyTorch methods that they come from."""

import torch
from torch import Tensor, nn

from keyhop.models.constants import MEMORY_STRIDE
from keyhop.models.graph_source import GraphSource, seeded_inputs, usual_values
from keyhop.models.head import TEMPLATE_SHAPE
from keyhop.models.mmnet import CHANNELS, MMNet
from keyhop.shapes import Shape, picture_axes
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR

OUTPUTS = {
    "detector": ["boxes", "scores", "labels", "queries", "features"],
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


def detector_source(detector: nn.Module) -> GraphSource:
    return GraphSource(
        "detector", detector, detector.forward, _shapes("detector"), OUTPUTS["detector"], heavy=True
    )


def temporal_sources(network: MMNet) -> list[GraphSource]:
    return [
        GraphSource(name, network, getattr(network, name), _shapes(name), OUTPUTS[name], _example)
        for name in ("remember", "describe", "advance", "refine")
    ]


def example_inputs(graph: str, size: Size, *, batch: int, slots: int) -> dict[str, Tensor]:
    """`GraphSource.example_inputs`, for where there is a backend but no source."""
    return seeded_inputs(_shapes(graph), _example, size, batch=batch, slots=slots)


def _shapes(graph: str) -> dict[str, Shape]:
    return {name: SHAPES[name] for name in INPUTS[graph]}


def _example(name: str, noise: Tensor, size: Size) -> Tensor:
    if name == "size":
        return torch.tensor([size.shrunk(GLANCE_FACTOR)] * len(noise)).float()
    values = usual_values(name, noise, size)
    return values * {"templates": 0.7, "expected": 0.03}.get(name, 1)
