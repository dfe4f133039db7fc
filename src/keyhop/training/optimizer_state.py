"""An optimizer's state as named tensors, for a safetensors checkpoint."""

from collections.abc import Mapping

from torch import Tensor
from torch.optim import Optimizer


def state_tensors(optimizer: Optimizer, prefix: str) -> dict[str, Tensor]:
    return {
        f"{prefix}{index}/{key}": value.contiguous()
        for index, state in optimizer.state_dict()["state"].items()
        for key, value in state.items()
    }


def restore_state(optimizer: Optimizer, prefix: str, tensors: Mapping[str, Tensor]) -> None:
    """From those of `tensors` that have the prefix."""
    saved = optimizer.state_dict()
    for name, tensor in tensors.items():
        if name.startswith(prefix):
            index, key = name.removeprefix(prefix).split("/")
            saved["state"].setdefault(int(index), {})[key] = tensor
    optimizer.load_state_dict(saved)
