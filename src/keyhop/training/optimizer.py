"""Muon for the weight matrices and AdamW for the rest."""

import torch
from torch import Tensor, nn

LEAST_MATRIX_SIDE = 12


class Optimizer:
    """PyTorch's Muon takes only matrices, so it is given flat views of the convolutions' kernels."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        parameters = list(network.parameters())
        self._views = [(each, each.detach().flatten(1)) for each in parameters if _is_matrix(each)]
        self._parts: dict[str, torch.optim.Optimizer] = {
            "muon": torch.optim.Muon(
                [view for _, view in self._views], weight_decay=0.02, adjust_lr_fn="match_rms_adamw"
            ),
            "adamw": torch.optim.AdamW([each for each in parameters if not _is_matrix(each)], weight_decay=0),
        }

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self._network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 2.0, error_if_nonfinite=True)
        for parameter, view in self._views:
            view.grad = None if parameter.grad is None else parameter.grad.flatten(1)
        for part in self._parts.values():
            part.param_groups[0]["lr"] = learning_rate
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        """The state, flat, for a safetensors checkpoint."""
        return {
            f"{name}/{index}/{key}": value.contiguous()
            for name, part in self._parts.items()
            for index, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        saved = {name: part.state_dict() for name, part in self._parts.items()}
        for path, value in tensors.items():
            name, index, key = path.split("/")
            saved[name]["state"].setdefault(int(index), {})[key] = value
        for name, part in self._parts.items():
            part.load_state_dict(saved[name])


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.flatten(1).shape) >= LEAST_MATRIX_SIDE
