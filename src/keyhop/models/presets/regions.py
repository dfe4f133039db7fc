"""torchvision's box operators, in forms that every backend can run. Boxes are unit x1, y1, x2, y2."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

SAMPLES = 2
"""On each side of a bin."""
MOST_GROWTH = math.log(1000 / 16)


def decode_boxes(deltas: Tensor, boxes: Tensor, weights: Sequence[float] = (1, 1)) -> Tensor:
    """As `BoxCoder`, clipped to the picture. `weights` are those of the centre and of the size."""
    low, high = boxes.split(2, dim=-1)
    shift, growth = deltas.float().split(2, dim=-1)
    centre = (low + high) / 2 + (high - low) * shift / weights[0]
    half = (high - low) / 2 * (growth / weights[1]).clamp(max=MOST_GROWTH).exp()
    return torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)


def roi_align(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """From [B, C, H, W] and [B, N, 4] to [B, N, C, bins, bins]."""
    grid = _grid(boxes, bins).flatten(1, 2).flatten(2, 3)
    samples = _sample(features, grid.flatten(2, 3))
    pooled = samples.unflatten(3, (bins, SAMPLES * SAMPLES)).mean(-1).unflatten(2, (-1, bins))
    return pooled.transpose(1, 2)


def position_sensitive_vote(maps: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """R-FCN's pooling and vote: from [B, C * bins * bins, H, W] and [B, N, 4] to [B, N, C].

    Each bin reads only its own maps, so the bins lie along GridSample's batch axis.
    """
    by_bin = maps.unflatten(1, (-1, bins * bins)).transpose(1, 2).flatten(0, 1)
    grid = _grid(boxes, bins).flatten(4, 5).flatten(2, 3).transpose(1, 2).flatten(0, 1)
    return _sample(by_bin, grid).mean(-1).unflatten(0, (-1, bins * bins)).mean(1).transpose(1, 2)


def _grid(boxes: Tensor, bins: int) -> Tensor:
    """[B, N, bin row, bin column, sample row, sample column, 2], from -1 to 1."""
    steps = ((torch.arange(bins * SAMPLES, device=boxes.device) + 0.5) / (bins * SAMPLES)).view(bins, SAMPLES)
    shape = (bins, bins, SAMPLES, SAMPLES)
    places = torch.stack([steps[None, :, None, :].expand(shape), steps[:, None, :, None].expand(shape)], -1)
    low, high = (2 * boxes[:, :, None] - 1).split(2, dim=-1)
    return (low + (high - low) * places.reshape(-1, 2)).unflatten(2, shape)


def _sample(features: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(features.float(), grid, padding_mode="border", align_corners=False)
