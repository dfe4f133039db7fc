"""Training TSFA on shots."""

import numpy as np
import torch
from torch import Tensor

from keyhop.layout.sampling import Sampling
from keyhop.models.detr import Detr
from keyhop.models.tsfa import LONGEST_STRIDE, Tsfa
from keyhop.training.descent import Descent
from keyhop.training.optimizer import Optimizer
from keyhop.training.tsfa.losses import window_losses
from keyhop.training.tsfa.shots import KEPT_PROPOSALS, Shots
from keyhop.training.tsfa.windows import Windows, run_windows

BATCHES = {"cpu": 4, "cuda": 48}
LIVE_SHARE = 0.2
STRIDE_SHARES = (0.45, 0.3, 0.15, 0.1)
SLOT_CHOICES = (12, 12, 24, 24, 24, KEPT_PROPOSALS)


def train(network: Tsfa, detr: Detr, shots: Shots, descent: Descent) -> None:
    device = detr.mean.device

    def lesson(random: np.random.Generator) -> tuple[Tensor, float]:
        places = random.integers(shots.features.shape[:2], size=(BATCHES[device.type], 2))
        offsets = np.array([_any_offsets(random, network.sampling, frame, shots) for _, frame in places])
        windows = Windows.of(shots, places, offsets, random.choice(SLOT_CHOICES), device)
        loss = torch.stack(list(window_losses(windows, run_windows(network, detr, windows)).values())).sum()
        return loss, loss.item()

    descent.run(network.to(device), Optimizer(network, _pace), lesson, "loss")


def _any_offsets(random: np.random.Generator, sampling: Sampling, frame: int, shots: Shots) -> list[int]:
    before, after = random.choice(LONGEST_STRIDE, 2, p=STRIDE_SHARES) + 1
    after = None if random.random() < LIVE_SHARE else random.choice([before, after])
    return sampling.offsets(before, after, frame, shots.features.shape[1] - 1 - frame)


def _pace(name: str) -> float:
    """The kernels that carry features start as the identity, and a few videos must not move them far."""
    if name.startswith("pixels.fuse") or (name.startswith("pixels.alignments") and "offsets" not in name):
        return 0.05
    return 0.4 if name.startswith(("pixels", "stride")) else 1
