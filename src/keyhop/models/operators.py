"""The two operators that have TensorRT plugins. Their ONNX bodies and kernels are tested against these.

Offsets are in cells, and always FP32. Cells outside the map are zero, and so is a sample at NaN.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from keyhop.operator_names import DEFORM_CONV, NAMESPACE, VERSION, WARP


def warp_states(cell: Tensor, hidden: Tensor, motion: Tensor, motion_scale: float = 1.0) -> Sequence[Tensor]:
    """MMNet's equations 8-10: read both states [B, C, H, W] at each cell p + `motion_scale` * `motion`(p).

    `motion` is [B, 2, H, W], x then y.
    """
    if torch.onnx.is_in_onnx_export():
        return _onnx_call(WARP, [cell, hidden, motion], [cell.shape] * 2, motion_scale=motion_scale)
    height, width = cell.shape[2:]
    dx, dy = (motion_scale * motion.float()).unbind(1)
    x = torch.arange(width, device=cell.device) + dx
    y = torch.arange(height, device=cell.device)[:, None] + dy
    return _sample(torch.cat([cell, hidden], dim=1), x, y).chunk(2, dim=1)


def deform_conv(
    features: Tensor,
    offsets: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
) -> Tensor:
    """Deformable convolution with one offset group and no mask, with torchvision's arguments.

    `weight` is [O, C, kh, kw]. `offsets` [B, 2 kh kw, h, w] holds y then x for each tap in turn.
    """
    batch, _, height, width = offsets.shape
    filters, _, rows, columns = weight.shape
    if torch.onnx.is_in_onnx_export():
        inputs, shape = [features, offsets, weight, bias], (batch, filters, height, width)
        return _onnx_call(DEFORM_CONV, inputs, [shape], stride=stride, padding=padding, dilation=dilation)[0]

    def places(taps: int, steps: int) -> Tensor:
        origins = stride * torch.arange(steps, device=offsets.device) - padding
        return origins + dilation * torch.arange(taps, device=offsets.device)[:, None]

    dy, dx = offsets.float().reshape(batch, rows, columns, 2, height, width).unbind(3)
    x = dx + places(columns, width)[:, None, :]
    y = dy + places(rows, height)[:, None, :, None]
    samples = _sample(features, x.flatten(1, 3), y.flatten(1, 3)).reshape(batch, -1, height, width)
    return functional.conv2d(samples, weight.reshape(filters, -1, 1, 1), bias)


def _sample(features: Tensor, x: Tensor, y: Tensor) -> Tensor:
    height, width = features.shape[2:]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    # At 3, a point is clear of even a one-cell map.
    grid = torch.where(grid.abs() < 3, grid, 3)
    return functional.grid_sample(features.float(), grid, align_corners=False).to(features.dtype)


def _onnx_call(
    name: str, inputs: Sequence[Tensor], shapes: Sequence[Sequence[int]], **fields: float
) -> Sequence[Tensor]:
    """A node that `export.functions` gives a body. TensorRT finds its plugin by the attributes."""
    return torch.onnx.ops.symbolic_multi_out(
        f"{NAMESPACE}::{name}",
        inputs,
        {**fields, "plugin_namespace": NAMESPACE, "plugin_version": str(VERSION)},
        dtypes=[inputs[0].dtype] * len(shapes),
        shapes=shapes,
        version=VERSION,
    )
