"""MMNet's memory: pyramidal feature attention on key frames, and the motion-aided LSTM between them.

Equation numbers are those of Wang, Lu and Deng, "Fast Object Detection in Compressed Video", ICCV 2019.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from keyhop.models.operators import warp_states


class PyramidalFeatureAttention(nn.Module):
    """Fuses a pyramid into one map the size of level `target`."""

    def __init__(
        self, level_channels: Sequence[int], channels: int, target: int, octaves: Sequence[int] = ()
    ) -> None:
        """`octaves` says how often each level has been halved. By default, once more than the last."""
        super().__init__()
        octaves = octaves or range(len(level_channels))
        self.embed = nn.ModuleList(
            _resampler(inputs, channels, octaves=octaves[target] - octaves[level])
            for level, inputs in enumerate(level_channels)
        )
        levels = len(level_channels)
        self.mlp = nn.Sequential(
            nn.Conv2d(levels, 4 * levels, 1), nn.ReLU(), nn.Conv2d(4 * levels, levels, 1)
        )

    def forward(self, pyramid: Sequence[Tensor]) -> Tensor:
        embedded = [embed(level) for embed, level in zip(self.embed, pyramid, strict=True)]  # (4)
        descriptors = torch.cat([level.sum(1, keepdim=True) for level in embedded], dim=1)  # (5)
        alpha = self.mlp(descriptors).softmax(dim=1)  # (7)
        return (alpha[:, :, None] * torch.stack(embedded, dim=1)).sum(1)  # (6)


class MotionAidedLSTM(nn.Module):
    """Starts close to a plain warp: it keeps the cell and lets little in."""

    def __init__(self, channels: int, stride: int = 1, kernel: int = 3) -> None:
        super().__init__()
        self.stride = stride
        self.gates = nn.Conv2d(2 * channels, 4 * channels, kernel, padding=kernel // 2)
        self.gates.bias = nn.Parameter(torch.tensor([3.0, -2.0, 0.0, 0.0]).repeat_interleave(channels))

    def forward(
        self, cell: Tensor, hidden: Tensor, motion: Tensor, residual: Tensor
    ) -> tuple[Tensor, Tensor]:
        """All are [B, C, H, W] but `motion`, which is [B, 2, H, W] in pixels, `stride` to a cell."""
        channels = cell.shape[1]
        cell, hidden = warp_states(cell, hidden, motion, 1 / self.stride)  # (8)
        g, i, o, candidate = self.gates(torch.cat([hidden, residual], dim=1)).split(channels, dim=1)
        cell = g.sigmoid() * cell + i.sigmoid() * functional.relu(candidate)  # (11)
        return cell, o.sigmoid() * functional.relu(cell)  # (12)


def _resampler(inputs: int, outputs: int, octaves: int) -> nn.Module:
    if octaves >= 0:
        return nn.Conv2d(inputs, outputs, 2**octaves, stride=2**octaves)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.Upsample(scale_factor=2**-octaves))
