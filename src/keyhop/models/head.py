"""The light head: corrects carried boxes, and says whether each object is still there and how sure it is."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from keyhop.models.crops import CONTEXT, Windows

CROP_SIDE = 48
GRID_SIDE = 12
APPEARANCE_CHANNELS = 32
TEMPLATE_SHAPE = (APPEARANCE_CHANNELS, GRID_SIDE, GRID_SIDE)
HINTS = 14


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.ReLU())


class LightHead(nn.Module):
    """Sees each box at one scale, beside the same object's look on the key frame. It knows no classes.

    The last layer starts at zero, so an untrained head leaves the proposals as they are.
    """

    places: Tensor
    nearness: Tensor

    def __init__(self, memory_channels: int) -> None:
        super().__init__()
        self.appearance = nn.Sequential(
            _conv(3, 16, 4, 2), _conv(16, 32, 3, 2), nn.Conv2d(32, APPEARANCE_CHANNELS, 3, padding=1)
        )
        self.trunk = nn.Sequential(
            _conv(2 * APPEARANCE_CHANNELS + 4 + memory_channels + 2, 32, 1),
            _conv(32, 48, 3, 2),
            _conv(48, 96, 3, 2),
            nn.Flatten(),
            nn.Linear(96 * (GRID_SIDE // 4) ** 2, 128),
        )
        self.hints = nn.Linear(HINTS, 128)
        self.mix = nn.Sequential(nn.ReLU(), nn.Linear(128, 128), nn.ReLU())
        self.output = nn.Linear(128, 6)
        nn.init.zeros_(self.output.weight)
        self.output.bias = nn.Parameter(torch.tensor([0.0, 0.0, 0.0, 0.0, 4.0, -2.0]))

        steps = CONTEXT * ((torch.arange(GRID_SIDE) + 0.5) / GRID_SIDE - 0.5)
        places = torch.cartesian_prod(steps, steps).flip(1).T
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("nearness", -8 * torch.cdist(places.T, places.T) ** 2, persistent=False)

    def describe(self, atlas: Tensor, windows: Windows) -> Tensor:
        """Unit-length appearance features, [B*S, C, 12, 12]."""
        crops, seen = windows.of_atlas(atlas, CROP_SIDE)
        # Each crop gets its own brightness and contrast, so that night looks like day.
        crops = (crops - crops.mean((1, 2, 3), keepdim=True)) * seen
        crops = crops / (crops.abs().mean((1, 2, 3), keepdim=True) + 0.05)
        features = self.appearance(crops)
        return features * ((features * features).sum(1, keepdim=True) + 1e-4).rsqrt()

    def forward(
        self,
        atlas: Tensor,
        cell: Tensor,
        field: Tensor,
        size: Tensor,
        templates: Tensor,
        key_boxes: Tensor,
        proposals: Tensor,
        expected: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [B, S, 4], and the logits [B, S] of presence and of 1 - IoU with the detector's box.

        `field` is [B, 2, h, w] in glance pixels. `expected` [B, S, 2] is where each object's own
        velocity would have put its centre, less where the field did: they differ under an occluder.
        """
        windows = Windows(proposals, size)
        now = self.describe(atlas, windows)
        then = templates.flatten(0, 1)

        flow = windows.of_map(field, GRID_SIDE)
        flow = flow - flow[:, :, 4:8, 4:8].mean((2, 3), keepdim=True)
        flow = torch.tanh(10 * flow / windows.pixels.reshape(-1, 2, 1, 1))
        evidence = [4 * now, 16 * now * then, self._match(now, then), windows.of_map(cell, GRID_SIDE), flow]

        key = Windows(key_boxes, size)
        hints = [
            4 * (windows.unit / key.unit).log(),
            windows.pixels.log() - 3.5,
            torch.tanh(5 * expected / windows.unit),
            _at_border(proposals, windows),
            _at_border(key_boxes, key),
        ]
        summary = self.trunk(torch.cat(evidence, dim=1)) + self.hints(torch.cat(hints, dim=-1).flatten(0, 1))
        outputs = self.output(self.mix(summary)).reshape(proposals.shape[0], -1, 6).to(proposals.dtype)
        edges = 0.5 * torch.tanh(0.2 * outputs[..., :4])
        return proposals + edges * windows.unit.repeat(1, 1, 2), outputs[..., 4], outputs[..., 5]

    def _match(self, now: Tensor, then: Tensor) -> Tensor:
        """For each place: the way to its key-frame match, whether that is in the box, and how alike."""
        affinity = (20 * now).flatten(2).transpose(1, 2) @ then.flatten(2) + self.nearness
        weights = affinity.softmax(-1)
        in_box = (self.places.abs().amax(0, keepdim=True) < 0.5).to(weights.dtype)
        read = functional.linear(weights, torch.cat([self.places, in_box]).to(weights.dtype)).transpose(1, 2)
        likeness = affinity.detach().amax(-1)[:, None] / 20
        match = torch.cat([8 * (read[:, :2] - self.places), 2 * read[:, 2:] - 1, 4 * likeness - 3], dim=1)
        return match.unflatten(2, (GRID_SIDE, GRID_SIDE))


def _at_border(boxes: Tensor, windows: Windows) -> Tensor:
    """Near 1 for each edge that touches the picture's border, where the object may go on unseen."""
    low, high = boxes.split(2, dim=-1)
    return (1 - 5 * torch.cat([low, 1 - high], dim=-1) / windows.unit.repeat(1, 1, 2)).clamp(0, 1)
