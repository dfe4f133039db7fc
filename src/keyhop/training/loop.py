"""Training MMNet on scenes."""

from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from keyhop.models.mmnet import MMNet
from keyhop.options import Part
from keyhop.training.descent import Descent
from keyhop.training.optimizer import Optimizer
from keyhop.training.rollout import Episode, rollout_losses
from keyhop.training.scenes import Scene

BATCH = 6
CHECKPOINT_STEPS = 25
LEAVE_OUT_SHARE = 0.04
"""Of steps for each part of the network, and of scenes for the motion field."""


def train(
    network: MMNet, scenes: list[Path], checkpoint: Path, *, steps: int, peak_rate: float, seed: int
) -> None:
    def lesson(random: np.random.Generator) -> tuple[Tensor, float]:
        parts = get_args(Part)
        draw = int(random.random() / LEAVE_OUT_SHARE)
        network.without = parts[draw] if draw < len(parts) else None
        losses = rollout_losses(network, [_episode(random, scenes) for _ in range(BATCH)], random)
        overlap = losses.pop("overlap").item()
        return torch.stack(list(losses.values())).sum(), overlap

    network.to("cuda" if torch.cuda.is_available() else "cpu")
    descent = Descent(checkpoint, CHECKPOINT_STEPS, steps, peak_rate, seed)
    descent.run(network, Optimizer(network), lesson, "IoU with the targets")
    network.without = None
    network.cpu()


def _episode(random: np.random.Generator, scenes: list[Path]) -> Episode:
    scene = Scene.load(scenes[random.integers(len(scenes))], backwards=random.random() < 0.5)
    episode = Episode.of(random, scene)
    return episode.without_motion() if random.random() < LEAVE_OUT_SHARE else episode
