"""The shipped MMNet, whose four methods are the bundle's four temporal graphs.

It takes its pyramid from a small encoder of its own and sees the detector only as boxes, so one set
of weights serves any detector. Glances are [B, H, W, 3] uint8, with H and W multiples of 16.
"""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from keyhop.errors import KeyhopError, first_line
from keyhop.files import replacing
from keyhop.models.constants import MEMORY_STRIDE
from keyhop.models.crops import Windows, build_atlas, halved
from keyhop.models.head import LightHead
from keyhop.models.initial import seeded
from keyhop.models.memory import MotionAidedLSTM, PyramidalFeatureAttention
from keyhop.models.operators import warp_states
from keyhop.options import Part
from keyhop.video.motion import FIELD_STRIDE

CHANNELS = 16


class MMNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.without: Part | None = None
        """A part to leave out. Training leaves each out now and then, so that one model can be ablated."""
        self.encoder = nn.ModuleList(
            [nn.Conv2d(3, 16, 4, 4), nn.Conv2d(16, 24, 3, 2, 1), nn.Conv2d(24, 32, 3, 2, 1)]
        )
        self.attention = PyramidalFeatureAttention([16, 24, 32], CHANNELS, target=1)
        self.embed_coverage = nn.Conv2d(1, CHANNELS, 3, padding=1)
        self.embed_residual = nn.Conv2d(1, CHANNELS, MEMORY_STRIDE // 2, MEMORY_STRIDE // 2)
        self.embed_field = nn.Conv2d(
            2, CHANNELS, MEMORY_STRIDE // FIELD_STRIDE, MEMORY_STRIDE // FIELD_STRIDE
        )
        self.lstm = MotionAidedLSTM(CHANNELS, MEMORY_STRIDE)
        alarm = nn.Conv2d(16, 1, 1)
        alarm.bias = nn.Parameter(torch.tensor([-5.0]))
        self.novelty = nn.Sequential(nn.Conv2d(CHANNELS, 16, 3, padding=1), nn.ReLU(), alarm)
        self.head = LightHead(CHANNELS)

    def remember(self, glance: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
        """On a key frame: the atlas, and the memory, which is both cell and hidden state.

        `coverage` [B, 1, H/8, W/8] marks what the detector's boxes explain.
        """
        image = _normalized(glance)
        pyramid = [image]
        for stage in self.encoder:
            pyramid.append(functional.relu(stage(pyramid[-1])))
        fused = (
            self.attention.embed[-1](pyramid[-1])
            if self.without == "attention"
            else self.attention(pyramid[1:])
        )
        return build_atlas(image), fused + self.embed_coverage(coverage)

    def describe(self, atlas: Tensor, size: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
        """On a key frame: each box's template, [B, S, C, 12, 12]."""
        templates = self.head.describe(atlas, Windows(boxes, size))
        return templates.unflatten(0, boxes.shape[:2]) * mask[..., None, None, None]

    def advance(
        self, glance: Tensor, field: Tensor, residual: Tensor, cell: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One frame on: the atlas, cell, hidden state, and logits [B, H/8, W/8] of an object without a box.

        `field` is [B, 2, H/4, W/4] and `residual` uint8 [B, 1, H, W], as `keyhop.video.motion` makes them.
        """
        motion = functional.avg_pool2d(field, MEMORY_STRIDE // FIELD_STRIDE)
        against_scene = torch.tanh((field - field.mean((2, 3), keepdim=True)).abs() / 2)
        news = self.embed_field(against_scene)
        if self.without != "residual":
            # Pooling before the magnitude lets sensor noise cancel.
            news = news + self.embed_residual((halved(residual.float()) - 128).abs() / 16)
        if self.without == "lstm":
            cell = hidden = warp_states(cell, hidden, motion, 1 / MEMORY_STRIDE)[0] + 0.1 * news
        else:
            cell, hidden = self.lstm(cell, hidden, motion, news)
        return build_atlas(_normalized(glance)), cell, hidden, self.novelty(hidden)[:, 0]

    def refine(
        self,
        atlas: Tensor,
        cell: Tensor,
        field: Tensor,
        size: Tensor,
        templates: Tensor,
        key_boxes: Tensor,
        proposals: Tensor,
        expected: Tensor,
        mask: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The head on padded slots: boxes, presence and error, all zero where `mask` [B, S] is."""
        memory = self.readable(cell)
        boxes, presence, error = self.head(
            atlas, memory, field, size, templates, key_boxes, proposals, expected
        )
        return boxes * mask[..., None], presence.sigmoid() * mask, error.sigmoid() * mask

    def readable(self, cell: Tensor) -> Tensor:
        """What the head sees of the memory."""
        return cell * 0 if self.without == "memory" else cell


def untrained_mmnet(seed: int) -> MMNet:
    with seeded(seed):
        return MMNet().eval()


def load_mmnet(weights: Path) -> MMNet:
    network = MMNet()
    try:
        network.load_state_dict(load_file(weights))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise KeyhopError(
            f"{weights}: these are not MMNet weights ({first_line(error)}). Give a file made by keyhop fit."
        ) from error
    return network.eval()


def save_mmnet(network: MMNet, weights: Path) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    with replacing(weights) as draft:
        # save_file would make it readable by its owner alone, and a daemon may run as another user.
        draft.write_bytes(save(tensors, metadata={"keyhop": "mmnet", "format_version": "1"}))


def _normalized(glance: Tensor) -> Tensor:
    # The cast comes first, as TensorRT can do nothing else with uint8.
    return glance.float().permute(0, 3, 1, 2).contiguous().mul_(1 / 64).sub_(2)
