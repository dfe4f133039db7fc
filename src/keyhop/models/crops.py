"""Fixed-size views of boxes, written with GridSample so that every backend can run them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

CONTEXT = 1.5
"""How much wider and taller than its box a view is."""
PADDING_PIXELS = 4
"""Added to a box's size first, so that tiny boxes still see their surroundings."""
ATLAS_LEVELS = 4


def halved(image: Tensor) -> Tensor:
    """The mean of each 2x2 block, which ONNX Runtime resizes to three times as fast as it pools."""
    return functional.interpolate(image, scale_factor=0.5, mode="bilinear")


def build_atlas(image: Tensor) -> Tensor:
    """[B, C, H, 1.5 W]: the image, and in a column beside it, its copies at 1/2, 1/4 and 1/8.

    A large box reads a small copy, which keeps it from aliasing at the cost of a single GridSample.
    """
    half = halved(image)
    quarter = halved(half)
    eighth = halved(quarter)
    column = [half, quarter.repeat(1, 1, 1, 2), eighth.repeat(1, 1, 2, 4)]
    return torch.cat([image, torch.cat(column, dim=2)], dim=3)


class Windows:
    """The surroundings of unit `boxes` [B, S, 4] in glances of `size` [B, 2] pixels, x then y."""

    def __init__(self, boxes: Tensor, size: Tensor) -> None:
        low, high = boxes.split(2, dim=-1)
        self.size = size[:, None]
        self.centre = (low + high) / 2
        self.unit = (high - low).clamp(min=0) + PADDING_PIXELS / self.size
        self.pixels = self.unit * self.size

    def of_atlas(self, atlas: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """Views [B*S, C, side, side], and a mask [B*S, 1, side, side] of what lies inside the picture."""
        pixels_per_sample = self.pixels.log2().mean(-1, keepdim=True) + math.log2(CONTEXT / side)
        level = (pixels_per_sample + 0.5).floor().clamp(0, ATLAS_LEVELS - 1)
        scale = torch.exp2(-level)
        origin = torch.cat([level.clamp(max=1), (1 - 2 * scale).clamp(min=0)], dim=-1)
        points = self._points(side)
        half_pixel = (0.5 / (self.size * scale))[..., None]
        inside = torch.minimum(torch.maximum(points, half_pixel), 1 - half_pixel)
        x, y = (origin[..., None] + scale[..., None] * inside).flatten(0, 1).split(1, dim=1)
        seen_x, seen_y = ((points - 0.5).abs() <= 0.5).to(atlas.dtype).flatten(0, 1).split(1, dim=1)
        mask = seen_x[:, :, None, :] * seen_y[:, :, :, None]
        return _sample(atlas, x / 1.5, y, side), mask

    def of_map(self, features: Tensor, side: int) -> Tensor:
        """Views [B*S, C, side, side] of a map that spans the picture."""
        x, y = self._points(side).flatten(0, 1).split(1, dim=1)
        return _sample(features, x, y, side)

    def _points(self, side: int) -> Tensor:
        """[B, S, 2, side]: unit x of each column, and unit y of each row."""
        steps = CONTEXT * ((torch.arange(side, device=self.centre.device) + 0.5) / side - 0.5)
        return self.centre[..., None] + self.unit[..., None] * steps


def _sample(features: Tensor, x: Tensor, y: Tensor, side: int) -> Tensor:
    """`x` and `y` are [B*S, 1, side], as fractions of the map."""
    batch, channels = features.shape[:2]
    # Rows of interleaved x, y pairs make this one wide addition, not side * side narrow ones.
    x_pairs = torch.stack([2 * x - 1, torch.zeros_like(x)], dim=-1).reshape(-1, 1, 2 * side)
    y_pairs = (2 * y - 1).reshape(-1, side, 1) * (torch.arange(2 * side, device=y.device) % 2)
    grid = (x_pairs + y_pairs).reshape(batch, -1, side, 2)
    views = functional.grid_sample(features, grid, align_corners=False)
    return views.reshape(batch, channels, -1, side, side).transpose(1, 2).reshape(-1, channels, side, side)
