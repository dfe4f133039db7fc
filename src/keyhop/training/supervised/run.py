"""A whole run: check everything, then train each stage from where the checkpoint left off."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from filelock import FileLock, Timeout
from tqdm.contrib.logging import logging_redirect_tqdm

from keyhop.classes import class_key
from keyhop.errors import KeyhopError
from keyhop.files import fingerprint, require_writable
from keyhop.models.presets import PresetConfig, build_preset, load_preset, save_preset
from keyhop.models.presets.two_stage import TwoStage
from keyhop.preset_config import CONFIG_NAME, WEIGHTS_NAME
from keyhop.training.supervised import checkpoint
from keyhop.training.supervised.checkpoint import Checkpoint, Progress
from keyhop.training.supervised.clips import Clips
from keyhop.training.supervised.recipe import TrainingRecipe
from keyhop.training.supervised.reels import Library
from keyhop.training.supervised.trainer import Diverged, StageTrainer, passes_per_step

log = logging.getLogger(__name__)

CLASS_LAYERS = ("maps.", "output.")
"""The layers that have outputs for each label."""


def load_data(recipe: TrainingRecipe) -> tuple[PresetConfig, list[Clips]]:
    """Every stage's labels, read and checked against their footage."""
    library = Library(recipe)
    config = recipe.preset(library.classes())
    stages = enumerate(recipe.stages)
    return config, [Clips(library, stage, config, (recipe.seed, number)) for number, stage in stages]


def train(recipe: TrainingRecipe, output: Path) -> bool:
    """Leave a model folder in `output`. True in the one process that writes it."""
    saved = _saved_checkpoint(output)
    with _accelerated(recipe) as accelerator, logging_redirect_tqdm():
        for stage in recipe.stages:
            passes_per_step(stage, recipe, accelerator.num_processes)
        config, data = load_data(recipe)
        with _sole_run(output) if accelerator.is_main_process else nullcontext():
            _Run(accelerator, recipe, output, config, data, saved).train()
        return accelerator.is_main_process


class _Run:
    def __init__(
        self,
        accelerator: Accelerator,
        recipe: TrainingRecipe,
        output: Path,
        config: PresetConfig,
        data: list[Clips],
        saved: Checkpoint | None,
    ) -> None:
        self._accelerator, self._recipe, self._output = accelerator, recipe, output
        self._config, self._data, self._saved = config, data, saved
        self._steps = [clips.steps for clips in data]
        self._kept = saved.progress if saved else None
        stages = [stage.model_dump(exclude={"data", "steps", "epochs"}) for stage in recipe.stages]
        self._settings = fingerprint(stages, recipe.seed, recipe.clips_at_once, list(map(len, data)))
        self._require_same_checkpoint()
        torch.manual_seed(recipe.seed)
        network = self._resumed(saved) if saved else _first_network(recipe, config)
        # Checkpoints are written a step late, when the trained network has moved on.
        self._spare = copy.deepcopy(network)
        self._model = accelerator.prepare_model(network.train())

    def train(self) -> None:
        accelerator, saved = self._accelerator, self._saved
        self._say(
            f"Training {self._config.architecture} on {accelerator.num_processes} process(es), on "
            f"{accelerator.device.type} in {accelerator.mixed_precision.replace('no', 'fp32')}."
        )
        if saved and accelerator.is_main_process:
            save_preset(self._spare, self._output)  # A kill may have come between the two writes.
        for number in range(saved.progress.stage if saved else 0, len(self._data)):
            progress = (
                saved.progress.model_copy() if saved else Progress(model=asdict(self._config), stage=number)
            )
            progress.settings, progress.earlier_steps = self._settings, self._steps[:number]
            if progress.step < self._data[number].steps:
                self._train_stage(progress, saved)
            saved = self._saved = None

    def _train_stage(self, progress: Progress, saved: Checkpoint | None) -> None:
        clips, scaler = self._data[progress.stage], self._accelerator.scaler
        self._say(f"Stage {progress.stage + 1}: {clips.steps} steps, with {len(clips)} clips in an epoch.")
        trainer = StageTrainer(self._accelerator, self._model, self._recipe, clips, progress)
        if saved and progress.optimizer == self._recipe.stages[progress.stage].optimizer:
            saved.restore_optimizer(trainer.optimizer)
        try:
            trainer.train(self._keep)
        except Diverged as error:
            kept = f"{self._output} keeps the last good checkpoint, from {self._kept}"
            outcome = kept if self._kept else "There was no good checkpoint yet"
            raise KeyhopError(
                f"Training diverged at {progress}: {error}. {outcome}. "
                f"Lower learning_rate{', or set precision to fp32,' if scaler else ''} and run it again."
            ) from error
        except torch.OutOfMemoryError as error:
            raise KeyhopError(
                f"The GPU ran out of memory at {progress}. Lower clips_at_once, frames or model.short_side."
            ) from error
        self._accelerator.free_memory()  # It would hold on to this stage's optimizer, and unscale for it.

    def _keep(self, candidate: Checkpoint) -> None:
        if self._accelerator.is_main_process:
            candidate.write(self._output / checkpoint.NAME)
            self._spare.load_state_dict(candidate.weights)
            save_preset(self._spare, self._output)
        self._accelerator.wait_for_everyone()  # A launcher kills all processes once one has failed.
        self._kept = candidate.progress

    def _resumed(self, saved: Checkpoint) -> TwoStage:
        progress = saved.progress
        changed = [
            name for name, value in asdict(self._config).items() if progress.model.get(name, value) != value
        ]
        if changed or self._steps[:-1][: progress.stage] != progress.earlier_steps:
            difference = f"another model.{changed[0]}" if changed else "other earlier stages"
            raise KeyhopError(f"{self._output} holds a run with {difference}. Choose another --output.")
        network = build_preset(self._config, pretrained_backbone=False)
        network.load_state_dict(saved.weights)
        if self._accelerator.scaler and progress.scaler:
            self._accelerator.scaler.load_state_dict(progress.scaler)
        note = "" if progress.settings == self._settings else " Its settings or data have changed since."
        self._say(f"Resuming after {progress}.{note}")
        return network

    def _require_same_checkpoint(self) -> None:
        place = [self._kept.stage, self._kept.step] if self._kept else [0, 0]
        places = self._accelerator.gather(torch.tensor([place], device=self._accelerator.device))
        if (places != places[0]).any():
            raise KeyhopError(
                f"The machines see different checkpoints in {self._output}. Share it, or copy it to each."
            )

    def _say(self, message: str) -> None:
        if self._accelerator.is_main_process:
            log.info("%s", message)


def _first_network(recipe: TrainingRecipe, config: PresetConfig) -> TwoStage:
    network = build_preset(config, pretrained_backbone=recipe.pretrained_backbone and not recipe.start)
    if recipe.start:
        start, wanted = load_preset(recipe.start), network.state_dict()
        same_labels = [*map(class_key, start.config.labels)] == [*map(class_key, config.labels)]
        weights = {
            name: tensor
            for name, tensor in start.state_dict().items()
            if name in wanted
            and tensor.shape == wanted[name].shape
            and (same_labels or not name.startswith(CLASS_LAYERS))
        }
        network.load_state_dict(weights, strict=False)
        if fresh := sorted({name.partition(".")[0] for name in wanted.keys() - weights.keys()}):
            log.info("%s does not fit all of %s, so those start afresh.", recipe.start, ", ".join(fresh))
    return network


def _saved_checkpoint(output: Path) -> Checkpoint | None:
    if (output / checkpoint.NAME).exists():
        return Checkpoint.read(output / checkpoint.NAME)
    if any((output / name).exists() for name in (CONFIG_NAME, WEIGHTS_NAME)):
        raise KeyhopError(f"{output} already holds a model, which would be lost. Choose another --output.")
    return None


@contextmanager
def _sole_run(output: Path) -> Iterator[None]:
    require_writable(output / ".lock")
    try:
        lock = FileLock(output / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise KeyhopError(
            f"Another run is writing to {output}. Stop it, or choose another --output."
        ) from error
    with lock:
        yield


@contextmanager
def _accelerated(recipe: TrainingRecipe) -> Iterator[Accelerator]:
    has_gpu, precision = torch.cuda.is_available(), recipe.precision
    if precision == "auto":
        has_bf16 = has_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if has_bf16 else "fp16" if has_gpu else "fp32"
    if precision == "fp16" and not has_gpu:
        raise KeyhopError("Training in fp16 needs a GPU, and none was found. Set precision to auto.")
    # Of 1x1 kernels, whose strides differ only along axes of length 1.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    accelerator = Accelerator(
        cpu=not has_gpu,
        mixed_precision=precision.replace("fp32", "no"),
        gradient_accumulation_steps=1,
        # A stage of single frames leaves the temporal modules out.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    try:
        yield accelerator
        accelerator.end_training()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # Or a later run could not change precision.
