"""Muon for the weight matrices and AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from keyhop.training.optimizer_state import restore_state, state_tensors

MATRIX_SIDES = range(12, 200)
"""For the shorter side, with whose square Muon's cost grows."""


class _WideProducts(TorchFunctionMode):
    """Muon multiplies in bfloat16, which most CPUs only emulate. This rounds a float32 product instead."""

    def __torch_function__(self, function: Any, types: Any, operands: Any = (), options: Any = None) -> Any:
        options = options or {}
        is_product = function in (torch.addmm, Tensor.matmul, Tensor.__matmul__)
        if is_product and operands[0].is_cpu and operands[0].dtype == torch.bfloat16:
            return function(*(each.float() for each in operands), **options).bfloat16()
        return function(*operands, **options)


class Optimizer:
    """PyTorch's Muon takes only matrices, so it is given flat views of the convolutions' kernels."""

    def __init__(self, network: nn.Module, pace: Callable[[str], float] = lambda _: 1) -> None:
        """`pace` gives the share of the learning rate for the parameter of a name."""
        self._network = network
        self._views = []
        matrices, others = defaultdict(list), defaultdict(list)
        for name, parameter in network.named_parameters():
            if _is_matrix(parameter):
                self._views.append((parameter, parameter.detach().flatten(1)))
                matrices[pace(name)].append(self._views[-1][1])
            else:
                others[pace(name)].append(parameter)
        muon, adamw = (
            [{"params": members, "pace": share} for share, members in groups.items()]
            for groups in (matrices, others)
        )
        self._parts: dict[str, torch.optim.Optimizer] = {
            "muon": torch.optim.Muon(muon, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            "adamw": torch.optim.AdamW(adamw, weight_decay=0),
        }

    def step(self, loss: Tensor, learning_rate: float) -> bool:
        """False, with nothing changed, if the gradient is not finite."""
        self._network.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self._network.parameters(), 2.0).isfinite():
            return False
        for parameter, view in self._views:
            view.grad = None if parameter.grad is None else parameter.grad.flatten(1)
        for part in self._parts.values():
            for group in part.param_groups:
                group["lr"] = learning_rate * group["pace"]
            with _WideProducts():
                part.step()
        return True

    def tensors(self) -> dict[str, Tensor]:
        """The state, flat, for a safetensors checkpoint."""
        tensors: dict[str, Tensor] = {}
        for name, part in self._parts.items():
            tensors |= state_tensors(part, f"{name}/")
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, part in self._parts.items():
            restore_state(part, f"{name}/", tensors)


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.flatten(1).shape) in MATRIX_SIDES
