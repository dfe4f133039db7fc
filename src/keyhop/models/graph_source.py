"""A PyTorch method that becomes one graph of a bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from keyhop.shapes import Shape, concrete_shape
from keyhop.video.geometry import Size

Example = Callable[[str, Tensor, Size], Tensor]
"""Turns uniform noise into values that the input of that name might have."""


def usual_values(name: str, noise: Tensor, size: Size) -> Tensor:
    """By the word that the name holds, so that numbered inputs need no entries of their own."""
    words = set(name.split("_"))
    if words & {"image", "glance"}:
        return (255 * noise).byte()
    if "residual" in words:
        return (96 + 64 * noise).byte()
    if "mask" in words:
        return (torch.arange(noise.shape[1]) < noise.shape[1] - 1).float().repeat(len(noise), 1)
    if words & {"boxes", "proposals"} and noise.shape[-1] == 4:
        return torch.cat([noise[..., :2], noise[..., :2] + noise[..., 2:] + 0.04], dim=-1) / 2
    return (8 if "field" in words else 1) * (noise - 0.5)


@dataclass(frozen=True)
class GraphSource:
    name: str
    module: nn.Module
    method: Callable[..., Any]
    """One of the module's own. It takes the inputs by position."""
    inputs: Mapping[str, Shape]
    outputs: list[str]
    example: Example = usual_values
    heavy: bool = False
    """Worth all of the CPU's cores."""
    ranked: bool = False
    """Its outputs are sorted by score, so rounding may swap a few rows."""

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            outputs = self.method(*(inputs[name] for name in self.inputs))
        return dict(zip(self.outputs, [outputs] if isinstance(outputs, Tensor) else outputs, strict=True))

    def example_inputs(self, size: Size, *, batch: int, slots: int) -> dict[str, Tensor]:
        return seeded_inputs(self.inputs, self.example, size, batch=batch, slots=slots)


def seeded_inputs(
    shapes: Mapping[str, Shape], example: Example, size: Size, *, batch: int, slots: int
) -> dict[str, Tensor]:
    random = torch.Generator().manual_seed(0)
    lengths = {name: concrete_shape(shape, size, batch=batch, slots=slots) for name, shape in shapes.items()}
    return {name: example(name, torch.rand(shape, generator=random), size) for name, shape in lengths.items()}
