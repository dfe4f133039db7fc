"""TSFA's stride predictor (section 3.2) and pixel-adaptive aggregation (section 3.3), at any width."""

import torch
from torch import Tensor, nn

from keyhop.models.initial import zeroed
from keyhop.models.operators import deform_conv

TAPS = 9
CASCADE = 2


def _two_convolutions(inputs: int, width: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, width, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(),
    ]


class StridePredictor(nn.Module):
    def __init__(self, channels: int, width: int = 256) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(*_two_convolutions(channels, width))
        self.output = nn.Linear(width, 1)

    def forward(self, features: Tensor, other: Tensor) -> Tensor:
        """The logit [B] of the motion IoU between two frames' features [B, C, H, W]."""
        return self.output(self.convolutions(features - other).mean((2, 3)))[:, 0]


class DeformAlign(nn.Module):
    """Starts as the identity: no offsets, and a kernel that copies its middle tap."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        last = zeroed(nn.Conv2d(width, 2 * TAPS, 3, padding=1))
        self.offsets = nn.Sequential(*_two_convolutions(2 * channels, width), last)
        self.weight = nn.Parameter(nn.init.dirac_(torch.empty(channels, channels, 3, 3)))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, support: Tensor, reference: Tensor, shifts: Tensor | None = None) -> Tensor:
        """`shifts` [B, 2, H, W] is a first guess at the offsets, in cells, y then x."""
        offsets = self.offsets(torch.cat([support, reference], dim=1)).float()  # (1)
        if shifts is not None:
            offsets = offsets + shifts.repeat(1, TAPS, 1, 1)
        weight, bias = self.weight.to(support.dtype), self.bias.to(support.dtype)
        return deform_conv(support, offsets, weight, bias, padding=1)  # (2)


class PixelAggregation(nn.Module):
    """Starts close to the identity, with nearly all attention on the reference frame.

    Unlike in the paper, the two sides of equation 3 have an embedding each, and a cell's weights are
    scaled to sum to 1. Likeness alone could not prefer a sharp neighbour to a blurred reference.
    """

    def __init__(self, channels: int, supports: int, width: int = 256) -> None:
        super().__init__()
        self.alignments = nn.ModuleList(DeformAlign(channels, width) for _ in range(CASCADE))
        self.embed_aligned = nn.Conv2d(channels, width, 3, padding=1)
        self.embed_reference = nn.Conv2d(channels, width, 3, padding=1)
        self.leaning = nn.Parameter(torch.tensor([2.0, *[-3.0] * supports]).view(-1, 1, 1))
        self.fuse = nn.Conv2d((1 + supports) * channels, channels, 1, bias=False)
        self.fuse.weight = nn.Parameter(torch.eye(channels).repeat(1, 1 + supports)[..., None, None])

    def forward(self, reference: Tensor, supports: Tensor, shifts: Tensor | None = None) -> Tensor:
        """From [B, C, H, W] and [B, 2K, C, H, W] to [B, C, H, W]. `shifts` is [B, 2K, 2, H, W]."""
        count = supports.shape[1]
        aligned, beside = supports.flatten(0, 1), reference[:, None].expand_as(supports).flatten(0, 1)
        guess = None if shifts is None else shifts.flatten(0, 1)
        for align in self.alignments:
            aligned, guess = align(aligned, beside, guess), None
        frames = torch.cat([reference[:, None], aligned.unflatten(0, (-1, count))], dim=1)

        embedded = self.embed_aligned(frames.flatten(0, 1)).unflatten(0, (-1, 1 + count))
        scale = embedded.shape[2] ** -0.5
        likeness = (embedded * (scale * self.embed_reference(reference))[:, None]).sum(2)
        attention = (likeness + self.leaning).sigmoid() + 1e-3  # (3)
        shares = attention / attention.sum(1, keepdim=True)
        return self.fuse((shares[:, :, None] * frames).flatten(1, 2))
