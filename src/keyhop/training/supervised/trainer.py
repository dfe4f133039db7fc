"""The steps of one stage, on any number of processes."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from keyhop.errors import KeyhopError
from keyhop.models.presets import TrainingClip
from keyhop.training.supervised.checkpoint import Checkpoint, Progress
from keyhop.training.supervised.clips import Clips
from keyhop.training.supervised.recipe import Stage, TrainingRecipe

log = logging.getLogger(__name__)

MOMENTUM = 0.9
LOG_STEPS = 50
# Losses, as multiples of the stage's first, or of 1 if that is more.
SOUND_LOSS = 3
EXPLODED_LOSS = 30
PATIENCE_STEPS = 25
"""Of exploded losses or overflowing gradients in a row. FP16's scale may take 16 to settle."""


class Diverged(Exception):
    """With the cause."""


def passes_per_step(stage: Stage, recipe: TrainingRecipe, processes: int) -> int:
    together = processes * recipe.clips_at_once
    passes, rest = divmod(stage.batch, together)
    if rest:
        raise KeyhopError(
            f"A batch of {stage.batch} cannot be shared among {processes} process(es) that take "
            f"{recipe.clips_at_once} clip(s) at once. Make batch a multiple of {together}."
        )
    return passes


class StageTrainer:
    """Weights are kept only once the next batch has shown them to be sound, since it is the update
    *before* a bad loss that ruins them.
    """

    def __init__(
        self,
        accelerator: Accelerator,
        model: nn.Module,
        recipe: TrainingRecipe,
        clips: Clips,
        progress: Progress,
    ) -> None:
        self._accelerator, self._model, self._recipe = accelerator, model, recipe
        self._clips, self._progress = clips, progress
        self._network = accelerator.unwrap_model(model)
        self._stage = recipe.stages[progress.stage]
        self._passes = passes_per_step(self._stage, recipe, accelerator.num_processes)
        self.optimizer = accelerator.prepare_optimizer(_optimizer(self._network, self._stage))

    def train(self, keep: Callable[[Checkpoint], None]) -> None:
        progress, steps = self._progress, self._clips.steps
        title, leads = f"Stage {progress.stage + 1}", self._accelerator.is_main_process
        batches, recent = self._batches(), defaultdict(list)
        troubled, due = 0, False
        with tqdm(desc=title, total=steps, initial=progress.step, disable=None if leads else True) as bar:
            while progress.step < steps:
                candidate = self._snapshot() if due else None
                losses = self._losses(batches, learn=True)
                growth = self._growth(total := sum(losses.values()))
                if candidate and growth <= SOUND_LOSS:
                    keep(candidate)
                    due = False
                updated = self._update()
                troubled = 0 if updated and growth <= EXPLODED_LOSS else troubled + 1
                if troubled >= PATIENCE_STEPS:
                    raise self._exploded(total) if updated else Diverged("its gradients keep overflowing")
                progress.step += 1
                due = due or progress.step % self._recipe.checkpoint_steps == 0
                bar.set_postfix_str(f"loss {total:.3f}", refresh=False)
                bar.update()
                for name, value in {"loss": total, **losses}.items():
                    recent[name].append(value)
                if leads and (progress.step % LOG_STEPS == 0 or progress.step == steps):
                    means = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in recent.items())
                    log.info("%s, step %d of %d: %s", title, progress.step, steps, means)
                    recent.clear()
        self._finish(batches, keep)

    def _finish(
        self, batches: Iterator[tuple[int, TrainingClip]], keep: Callable[[Checkpoint], None]
    ) -> None:
        """Try the last weights on one more batch, which must leave no trace in the batch statistics."""
        candidate = self._snapshot()
        buffers = [buffer.clone() for buffer in self._network.buffers()]
        with torch.no_grad():
            total = sum(self._losses(batches, learn=False).values())
            for buffer, before in zip(self._network.buffers(), buffers, strict=True):
                buffer.copy_(before)
        if self._growth(total) > EXPLODED_LOSS:
            raise self._exploded(total)
        keep(candidate)

    def _batches(self) -> Iterator[tuple[int, TrainingClip]]:
        """This process's clips up to one step past the last, each lot with the number of its first."""
        at_once, batch, accelerator = self._recipe.clips_at_once, self._stage.batch, self._accelerator
        first = self._progress.step * batch + accelerator.process_index * at_once
        starts = range(first, (self._clips.steps + 1) * batch, accelerator.num_processes * at_once)
        loader = DataLoader(
            self._clips,
            batch_size=None,
            sampler=(range(start, start + at_once) for start in starts),
            num_workers=self._recipe.workers,
        )
        for start, clip in zip(starts, loader, strict=True):
            if isinstance(clip, KeyhopError):
                raise clip
            yield start, send_to_device(clip, accelerator.device)

    def _losses(self, batches: Iterator[tuple[int, TrainingClip]], *, learn: bool) -> dict[str, float]:
        """One step's, as the mean over all processes, so that all of them decide alike."""
        accelerator, passes = self._accelerator, []
        for done, (number, clip) in enumerate(islice(batches, self._passes), 1):
            # Anchors and proposals are sampled at random. This makes that a matter of the clip's number too.
            seed = np.random.SeedSequence([self._recipe.seed, self._progress.stage, 2, number])
            torch.manual_seed(int(seed.generate_state(1)[0]))
            with accelerator.no_sync(self._model) if done < self._passes else nullcontext():
                losses = (self._model if learn else self._network)(clip)
                passes.append(torch.stack([loss.float() for loss in losses.values()]))
                if learn:
                    accelerator.backward(passes[-1].sum() / self._passes)
        means = accelerator.reduce(torch.stack(passes).detach().mean(0), "mean")
        return dict(zip(losses, means.tolist(), strict=True))

    def _growth(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise Diverged(f"its loss is {loss}")
        if self._progress.first_loss is None:
            self._progress.first_loss = loss
        return loss / max(1, self._progress.first_loss)

    def _update(self) -> bool:
        """False if FP16 gradients overflowed, so that the step was skipped and their scale lowered."""
        norm = self._accelerator.clip_grad_norm_(self._network.parameters(), self._stage.clip_norm)
        finite = bool(norm.isfinite())
        if not finite and self._accelerator.scaler is None:
            raise Diverged("its gradients are not finite")
        for group in self.optimizer.param_groups:
            group["lr"] = self._stage.rate_at(self._progress.step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return finite

    def _exploded(self, loss: float) -> Diverged:
        return Diverged(f"its loss has grown from {self._progress.first_loss:.3g} to {loss:.3g}")

    def _snapshot(self) -> Checkpoint:
        if not self._accelerator.is_main_process:
            return Checkpoint(self._progress.model_copy(), {})
        scaler = self._accelerator.scaler
        self._progress.optimizer = self._stage.optimizer
        self._progress.scaler = scaler.state_dict() if scaler else {}
        return Checkpoint.of(self._progress, self._network, self.optimizer)


def _optimizer(network: nn.Module, stage: Stage) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [each for each in network.parameters() if (each.ndim > 1) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, stage.weight_decay), (False, 0))
    ]
    if stage.optimizer == "adamw":
        return torch.optim.AdamW(groups, stage.learning_rate, fused=True)
    return torch.optim.SGD(groups, stage.learning_rate, MOMENTUM)
