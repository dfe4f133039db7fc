"""Exporting one graph to ONNX, and checking it against its source."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from keyhop.backends.onnx_runtime import open_session
from keyhop.bundle import OPSET, Graph
from keyhop.errors import KeyhopError
from keyhop.export.sources import INPUTS, OUTPUTS, Source
from keyhop.models.head import TEMPLATE_SHAPE
from keyhop.models.mmnet import CHANNELS
from keyhop.runtime.carry import MEMORY_STRIDE
from keyhop.video.geometry import Size
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR

TOLERANCE = 2e-3
"""The most that an FP32 graph may differ from PyTorch, absolutely and relatively."""

# The free axes of each input after the batch axis. Every other input has one box slot axis.
_PICTURE_AXES = {
    "image": (1, 2),
    "glance": (1, 2),
    **dict.fromkeys(["coverage", "atlas", "field", "residual", "cell", "hidden"], (2, 3)),
}


def export_graph(source: Source, folder: Path) -> Graph:
    """Sizes are left free, so that one file of weights serves all of the bundle's input sizes."""
    example = example_inputs(source.name, Size(448, 320), batch=2, slots=3)
    program = torch.onnx.export(
        _Method(source).eval(),
        (tuple(example.values()),),
        input_names=INPUTS[source.name],
        output_names=OUTPUTS[source.name],
        dynamic_shapes=(tuple(map(_free_axes, example)),),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    graph = describe_graph(source.name)
    program.save(folder / graph.file, external_data=False)
    return graph


def describe_graph(name: str) -> Graph:
    return Graph(file=f"{name}.onnx", inputs=INPUTS[name], outputs=OUTPUTS[name])


def check_graph(source: Source, path: Path, size: Size, *, batch: int, slots: int) -> None:
    """Raise unless the file agrees with PyTorch on these shapes, which need not be the exported ones."""
    inputs = example_inputs(source.name, size, batch=batch, slots=slots)
    session = open_session(path, cuda=False, all_cores=True)
    outputs = session.run(OUTPUTS[source.name], {name: tensor.numpy() for name, tensor in inputs.items()})
    for (name, expected), actual in zip(source(**inputs).items(), outputs, strict=True):
        require_close(f"{source.name}.{name}", actual, expected.numpy())


def require_close(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    close = np.isclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
    # A label can flip where two classes tie.
    if close.mean() < (0.95 if name.endswith("labels") else 1):
        raise KeyhopError(
            f"The exported {name} differs from PyTorch by {np.abs(actual - expected).max():.3g}. "
            "Try other versions of torch and onnxruntime, and report this."
        )


def example_inputs(graph: str, size: Size, *, batch: int, slots: int) -> dict[str, Tensor]:
    random = torch.Generator().manual_seed(0)
    glance = size.shrunk(GLANCE_FACTOR)

    def maps(channels: int, stride: float) -> Tensor:
        return torch.rand(
            batch, channels, int(glance.height / stride), int(glance.width / stride), generator=random
        )

    def boxes() -> Tensor:
        corners = 0.5 * torch.rand(batch, slots, 4, generator=random)
        return torch.cat([corners[..., :2], corners[..., :2] + corners[..., 2:] + 0.02], dim=-1)

    makers: dict[str, Callable[[], Tensor]] = {
        "image": lambda: (255 * maps(3, 1 / GLANCE_FACTOR)).byte().permute(0, 2, 3, 1).contiguous(),
        "glance": lambda: (255 * maps(3, 1)).byte().permute(0, 2, 3, 1).contiguous(),
        "residual": lambda: (96 + 64 * maps(1, 1)).byte(),
        "coverage": lambda: maps(1, MEMORY_STRIDE),
        "field": lambda: 8 * maps(2, FIELD_STRIDE) - 4,
        "atlas": lambda: torch.rand(batch, 3, glance.height, glance.width * 3 // 2, generator=random),
        "size": lambda: torch.tensor([glance] * batch).float(),
        "mask": lambda: (torch.arange(slots) < slots - 1).float().repeat(batch, 1),
        "templates": lambda: 0.2 * torch.randn(batch, slots, *TEMPLATE_SHAPE, generator=random),
        "expected": lambda: 0.01 * torch.randn(batch, slots, 2, generator=random),
        **dict.fromkeys(["cell", "hidden"], lambda: maps(CHANNELS, MEMORY_STRIDE)),
        **dict.fromkeys(["boxes", "key_boxes", "proposals"], boxes),
    }
    return {name: makers[name]() for name in INPUTS[graph]}


def _free_axes(name: str) -> dict[int, str]:
    if name in _PICTURE_AXES:
        return {
            0: "batch",
            **dict(zip(_PICTURE_AXES[name], (f"{name}_height", f"{name}_width"), strict=True)),
        }
    return {0: "batch"} if name == "size" else {0: "batch", 1: "slots"}


class _Method(nn.Module):
    """The exporter takes only a module's `forward`."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.module = source.module
        self.method_name = source.method.__name__

    def forward(self, inputs: tuple[Tensor, ...]) -> Any:
        return getattr(self.module, self.method_name)(*inputs)
