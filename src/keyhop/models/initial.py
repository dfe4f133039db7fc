"""Untrained weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

Layer = TypeVar("Layer", bound=nn.Module)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The caller's own random numbers are left as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def zeroed(layer: Layer) -> Layer:
    """So that what it corrects starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
