"""The shipped TSFA, which wraps a frozen DETR: its features are aggregated, and its queries are the proposals."""

from torch import Tensor, nn

from keyhop.models.aggregation import PixelAggregation, StridePredictor
from keyhop.models.votes import ProposalVote
from keyhop.runtime.strides import MOTION_THRESHOLDS, Sampling

WIDTH = 32
LONGEST_STRIDE = 4
GAP = 10


class Tsfa(nn.Module):
    def __init__(self, channels: int, reach: int) -> None:
        super().__init__()
        self.sampling = Sampling(reach, GAP, MOTION_THRESHOLDS, (1, 1, 1))
        self.stride = StridePredictor(channels, WIDTH)
        self.pixels = PixelAggregation(channels, 2 * reach, WIDTH)
        self.damage = nn.Sequential(nn.Conv2d(channels, 2 * WIDTH, 1), nn.ReLU(), nn.Conv2d(2 * WIDTH, 1, 1))
        self.objects = ProposalVote(channels)

    def assess(self, features: Tensor) -> Tensor:
        """From [B, F, C, h, w] to [B, F, h, w]: how far each cell looks from what a clean frame would give."""
        return self.damage(features.flatten(0, 1)).float().reshape_as(features[:, :, 0])
