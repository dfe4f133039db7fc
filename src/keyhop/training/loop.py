"""The training loop, which resumes exactly from its checkpoint."""

import logging
from collections import deque
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tqdm import tqdm

from keyhop.files import replacing
from keyhop.models.mmnet import MMNet
from keyhop.options import Part
from keyhop.training.optimizer import Optimizer
from keyhop.training.rollout import Episode, rollout_losses
from keyhop.training.scenes import Scene

log = logging.getLogger(__name__)

BATCH = 6
CHECKPOINT_STEPS = 25
WARMUP_STEPS = 40
LEAVE_OUT_SHARE = 0.04
"""Of steps for each part of the network, and of scenes for the motion field."""


def train(
    network: MMNet, scenes: list[Path], checkpoint: Path, *, steps: int, peak_rate: float, seed: int
) -> None:
    network.to("cuda" if torch.cuda.is_available() else "cpu").train()
    optimizer = Optimizer(network)
    done = _restore(checkpoint, network, optimizer) if checkpoint.exists() else 0
    if done:
        log.info("Resuming from step %d of %d.", done, steps)
    overlaps: deque[float] = deque(maxlen=100)
    progress = tqdm(range(done, steps), "Training", steps, initial=done, disable=None)
    for step in progress:
        random = np.random.default_rng([seed, step])
        parts = get_args(Part)
        draw = int(random.random() / LEAVE_OUT_SHARE)
        network.without = parts[draw] if draw < len(parts) else None
        losses = rollout_losses(network, [_episode(random, scenes) for _ in range(BATCH)], random)
        overlaps.append(losses.pop("overlap").item())
        rate = peak_rate * min((step + 1) / WARMUP_STEPS, 1, (steps - step) / (0.7 * steps))
        optimizer.step(torch.stack(list(losses.values())).sum(), rate)
        progress.set_postfix_str(f"IoU {np.mean(overlaps):.3f}", refresh=False)
        if (step + 1) % CHECKPOINT_STEPS == 0:
            _save(checkpoint, network, optimizer, step + 1)
        if progress.disable and (step + 1) % overlaps.maxlen == 0:  # type: ignore[operator]
            log.info("Step %d of %d: IoU with the targets %.3f", step + 1, steps, np.mean(overlaps))
    network.without = None
    network.cpu().eval()


def _episode(random: np.random.Generator, scenes: list[Path]) -> Episode:
    scene = Scene.load(scenes[random.integers(len(scenes))], backwards=random.random() < 0.5)
    episode = Episode.of(random, scene)
    return episode.without_motion() if random.random() < LEAVE_OUT_SHARE else episode


def _save(checkpoint: Path, network: MMNet, optimizer: Optimizer, step: int) -> None:
    with replacing(checkpoint) as draft:
        save_file({**network.state_dict(), **optimizer.tensors(), "step": torch.tensor(step)}, draft)


def _restore(checkpoint: Path, network: MMNet, optimizer: Optimizer) -> int:
    tensors = load_file(checkpoint)
    step = int(tensors.pop("step"))
    network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
    optimizer.restore(tensors)
    return step
