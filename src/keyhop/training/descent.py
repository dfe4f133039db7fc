"""Gradient descent for `keyhop fit`, which resumes exactly from its checkpoint."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm import tqdm

from keyhop.errors import KeyhopError
from keyhop.files import replacing
from keyhop.training.optimizer import Optimizer

log = logging.getLogger(__name__)

WARMUP_STEPS = 40
REPORT_STEPS = 100


@dataclass(frozen=True)
class Descent:
    checkpoint: Path
    checkpoint_steps: int
    steps: int
    peak_rate: float
    seed: int

    def run(
        self,
        network: nn.Module,
        optimizer: Optimizer,
        lesson: Callable[[np.random.Generator], tuple[Tensor, float]],
        figure: str,
    ) -> None:
        """`lesson` draws a batch, and gives its loss and the `figure` that shows progress."""
        steps = self.steps
        done = self._restore(network, optimizer) if self.checkpoint.exists() else 0
        if done:
            log.info("Resuming from step %d of %d.", done, steps)
        figures: deque[float] = deque(maxlen=REPORT_STEPS)
        progress = tqdm(range(done, steps), "Training", steps, initial=done, disable=None)
        network.train()
        for step in progress:
            random = np.random.default_rng([self.seed, step])
            torch.manual_seed(self.seed * steps + step)
            loss, latest = lesson(random)
            rate = self.peak_rate * min((step + 1) / WARMUP_STEPS, 1, (steps - step) / (0.7 * steps))
            if not optimizer.step(loss, rate):
                raise KeyhopError(
                    f"Training diverged at step {step + 1}. The last good checkpoint is {self.checkpoint}. "
                    "Try another --seed."
                )
            figures.append(latest)
            progress.set_postfix_str(f"{figure} {np.mean(figures):.3f}", refresh=False)
            if (step + 1) % self.checkpoint_steps == 0:
                self._save(network, optimizer, step + 1)
            if progress.disable and (step + 1) % REPORT_STEPS == 0:
                log.info("Step %d of %d: %s %.3f", step + 1, steps, figure, np.mean(figures))
        network.eval()

    def _save(self, network: nn.Module, optimizer: Optimizer, step: int) -> None:
        with replacing(self.checkpoint) as draft:
            save_file({**network.state_dict(), **optimizer.tensors(), "step": torch.tensor(step)}, draft)

    def _restore(self, network: nn.Module, optimizer: Optimizer) -> int:
        tensors = load_file(self.checkpoint)
        step = int(tensors.pop("step"))
        network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
        optimizer.restore(tensors)
        return step
