"""TSFA's object-relational aggregation (section 3.4): a graph whose nodes are proposals."""

import torch
from torch import Tensor, nn
from torch.nn import functional

GRAPH_LAYERS = 2
WAVELENGTHS = 8
LEAST_SIDE = 1e-3
SHUT_OUT = -1e4
"""A logit that softmax turns into zero, and that FP16 can hold."""


class GraphLayer(nn.Module):
    def __init__(self, channels: int, key_channels: int, outputs: int) -> None:
        super().__init__()
        self.alpha = nn.Linear(channels, key_channels)
        self.beta = nn.Linear(channels, key_channels)
        self.weight = nn.Linear(channels, outputs, bias=False)

    def forward(self, nodes: Tensor, supports: Tensor, log_position: Tensor) -> tuple[Tensor, Tensor]:
        """The adjacency [..., N, M] and the messages [..., N, D], for [..., N, C] and [..., M, C].

        `log_position` [..., N, M] is the logarithm of the position term.
        """
        queries = self.alpha(nodes) * self.alpha.out_features**-0.5
        appearance = queries @ self.beta(supports).transpose(-1, -2)  # (4)
        adjacency = (appearance + log_position).softmax(-1)  # (6)
        return adjacency, adjacency @ self.weight(supports)  # (7)


class ObjectAggregation(nn.Module):
    """The paper's form, which enhances proposals' features. It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GraphLayer(channels, channels, channels) for _ in range(GRAPH_LAYERS))
        self.gamma = nn.Linear(4 * 2 * WAVELENGTHS, GRAPH_LAYERS)
        # Positive, so that equation 5 begins by cutting no edge.
        self.gamma.bias = nn.Parameter(torch.ones(GRAPH_LAYERS))
        self.transform = nn.Linear(channels, channels, bias=False)
        nn.init.eye_(self.transform.weight)
        nn.init.zeros_(self.layers[-1].get_parameter("weight.weight"))

    def forward(
        self, proposals: Tensor, boxes: Tensor, supports: Tensor, support_boxes: Tensor, support_mask: Tensor
    ) -> Tensor:
        """[B, N, C] with unit `boxes` [B, N, 4], enhanced by [B, M, C] where `support_mask` [B, M] is 1."""
        count = proposals.shape[1]
        encoded = _position_waves(torch.cat([boxes, support_boxes], dim=1), support_boxes)
        position = functional.relu(self.gamma(encoded)).float() + 1e-4  # (5)
        first, second = (position.log() + SHUT_OUT * (1 - support_mask)[:, None, :, None]).unbind(-1)
        nodes = torch.cat([proposals, supports], dim=1)
        nodes = nodes + functional.relu(self.layers[0](nodes, supports, first)[1])
        return (
            self.transform(proposals)
            + self.layers[1](nodes[:, :count], nodes[:, count:], second[:, :count])[1]
        )


def _position_waves(boxes: Tensor, others: Tensor) -> Tensor:
    """[B, N, M, 64]: sines and cosines of each pair's relative place and size."""
    low, high = boxes[:, :, None].split(2, dim=-1)
    other_low, other_high = others[:, None].split(2, dim=-1)
    size, other_size = (high - low).clamp(min=LEAST_SIDE), (other_high - other_low).clamp(min=LEAST_SIDE)
    distance = (low + high - other_low - other_high).abs() / (2 * size)
    geometry = torch.cat([(distance + 0.05).log(), (other_size / size).log()], dim=-1)
    frequencies = 8 * 0.5 ** torch.arange(WAVELENGTHS, device=boxes.device)
    phases = (geometry[..., None] * frequencies).flatten(-2)
    return torch.cat([phases.sin(), phases.cos()], dim=-1)
