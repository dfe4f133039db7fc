"""The bilinear warp, equations 8-10 of MMNet. Every other implementation is tested against this one."""

import torch
from torch import Tensor
from torch.nn import functional


def bilinear_warp(features: Tensor, motion: Tensor) -> Tensor:
    """Read `features` [B, C, H, W] at each cell p + `motion`(p), where `motion` is [B, 2, H, W], x then y.

    Offsets are in cells. Cells outside the map are zero, as equation 10 implies.
    """
    height, width = features.shape[2:]
    columns = torch.arange(width, dtype=motion.dtype, device=motion.device)
    rows = torch.arange(height, dtype=motion.dtype, device=motion.device)[:, None]
    x = (2 * (columns + motion[:, 0]) + 1) / width - 1
    y = (2 * (rows + motion[:, 1]) + 1) / height - 1
    return functional.grid_sample(features, torch.stack([x, y], dim=-1), align_corners=False)
