"""All that a run needs to go on, in one safetensors file beside its model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from keyhop.errors import KeyhopError, first_line
from keyhop.files import replacing
from keyhop.training.optimizer_state import restore_state, state_tensors

NAME = "checkpoint.safetensors"
NETWORK, OPTIMIZER = "network/", "optimizer/"


class Progress(BaseModel):
    format_version: Literal[1] = 1
    model: dict[str, Any]
    stage: int = 0
    step: int = 0
    """Steps of that stage that are done."""
    earlier_steps: list[int] = []
    """Of each stage before it."""
    optimizer: str = ""
    scaler: dict[str, float | int] = {}
    first_loss: float | None = None
    """Of that stage. Later ones are judged against it."""
    settings: str = ""
    """A fingerprint of whatever else decides the result."""

    def __str__(self) -> str:
        return f"step {self.step} of stage {self.stage + 1}"


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, progress: Progress, network: nn.Module, optimizer: torch.optim.Optimizer) -> "Checkpoint":
        """A copy, which further training leaves alone."""
        tensors = {NETWORK + name: tensor for name, tensor in network.state_dict().items()}
        tensors |= state_tensors(optimizer, OPTIMIZER)
        copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        return cls(progress.model_copy(), copies)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            with safe_open(path, "pt") as file:
                progress = Progress.model_validate_json((file.metadata() or {}).get("progress", ""))
                return cls(progress, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (OSError, SafetensorError, ValueError) as error:
            raise KeyhopError(
                f"{path} is not a checkpoint of keyhop train ({first_line(error)}). "
                "Choose another --output, and set start to this folder to go on from its model."
            ) from error

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            try:
                save_file(self.tensors, draft, {"progress": self.progress.model_dump_json()})
            except SafetensorError as error:  # Which is how it reports a full disk.
                raise OSError(0, first_line(error)) from error

    @property
    def weights(self) -> dict[str, Tensor]:
        return {
            name.removeprefix(NETWORK): each
            for name, each in self.tensors.items()
            if name.startswith(NETWORK)
        }

    def restore_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        restore_state(optimizer, OPTIMIZER, self.tensors)
