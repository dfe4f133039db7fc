"""What a preset trains on."""

from typing import NamedTuple

from torch import Tensor


class TrainingClip(NamedTuple):
    """For MMNet, frame 0 is the key frame. For TSFA it is the reference, and the others its 2K supports.

    With T = 1, either trains its per-frame detector alone.
    """

    images: Tensor
    """uint8 RGB [B, T, H, W, 3], with H and W multiples of 32."""
    boxes: list[list[Tensor]]
    """For each clip and frame, float [N, 4]: x1, y1, x2, y2 in those pixels."""
    labels: list[list[Tensor]]
    """int64 [N], from 0."""
    fields: Tensor | None = None
    """MMNet: `Motion.behind` into each later frame, [B, T-1, 2, H/8, W/8]."""
    residuals: Tensor | None = None
    """MMNet: `Motion.residual`, uint8 [B, T-1, 1, H/2, W/2]."""
    motion_iou: Tensor | None = None
    """TSFA: between frames 0 and 1, [B], NaN where unknown."""
