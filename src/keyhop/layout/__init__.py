"""What a bundle's graphs add up to. It is apart from the manifest so that it needs no pydantic."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from keyhop.layout.reading import Reading
from keyhop.layout.sampling import Sampling
from keyhop.options import Mode

Architecture = Literal["detr", "opaque", "mmnet", "tsfa"]


@dataclass(frozen=True)
class Layout:
    slots: Sequence[int]
    """The box counts that a batch is padded to, rising."""
    architecture: Architecture = "detr"
    modes: Sequence[Mode] = ("fast", "frame")
    """The first is the default."""
    sampling: Sampling | None = None
    """How accurate mode picks its support frames."""
    reading: Reading | None = None
    """How an opaque detector is fed and read."""


def is_preset(architecture: Architecture) -> bool:
    """The others have the shipped memory, which serves any detector."""
    return architecture in ("mmnet", "tsfa")


def module_of(architecture: Architecture, part: Literal["contents", "replay", "streams"]) -> Any:
    """The one place that knows where an architecture's code is. A part is imported only when it is needed.

    contents: `contents_of(recipe)` and `sources_of(bundle, model)`, in PyTorch.
    replay: `replay(backend, layout, size, inputs)` and `measures(pairs)`, in NumPy.
    streams: `make_stream(backend, layout, sizes, options)`. With the shipped memory it also takes parts to
    replace, and there is `frame_detector(backend, layout, sizes, weakest)`.
    """
    family = "presets" if is_preset(architecture) else architecture
    names = {"contents": "export.{}", "replay": "export.{}_replay", "streams": "runtime.{}"}
    return import_module(f"keyhop.{names[part].format(family)}")
