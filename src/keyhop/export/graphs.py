"""Exporting one graph to ONNX, and checking it against its source."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from keyhop.backends.onnx_runtime import open_session
from keyhop.bundle import OPSET, Graph
from keyhop.errors import KeyhopError
from keyhop.export.functions import attach_bodies
from keyhop.graph_edits.editing import replace_nodes
from keyhop.models.graph_source import GraphSource
from keyhop.shapes import Shape
from keyhop.video.geometry import Size

TOLERANCE = 2e-3
"""The most that an FP32 graph may differ from PyTorch, absolutely and relatively."""


def export_graph(source: GraphSource, folder: Path) -> None:
    """Sizes are left free, so that one file of weights serves all of the bundle's input sizes."""
    example = source.example_inputs(Size(448, 320), batch=2, slots=3)
    free_axes = [_free_axes(name, shape) for name, shape in source.inputs.items()]
    model = onnx_from_module(_Method(source), example, free_axes, source.outputs)
    onnx.save(model, folder / describe_graph(source).file)


def onnx_from_module(
    module: nn.Module, example: dict[str, Tensor], free_axes: list[dict[int, str]], outputs: list[str]
) -> onnx.ModelProto:
    """`module` takes its inputs as one tuple."""
    program = torch.onnx.export(
        module.eval(),
        (tuple(example.values()),),
        input_names=list(example),
        output_names=outputs,
        dynamic_shapes=(tuple(free_axes),),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    model = program.model_proto
    _cast_bytes_first(model.graph)
    attach_bodies(model)
    return model


def describe_graph(source: GraphSource) -> Graph:
    return Graph(file=f"{source.name}.onnx", inputs=dict(source.inputs), outputs=source.outputs)


def check_graph(source: GraphSource, path: Path, size: Size, *, batch: int, slots: int) -> None:
    """Raise unless the file agrees with PyTorch on these shapes, which need not be the exported ones."""
    inputs = source.example_inputs(size, batch=batch, slots=slots)
    session = open_session(path, cuda=False, all_cores=True)
    outputs = session.run(source.outputs, {name: tensor.numpy() for name, tensor in inputs.items()})
    for (name, expected), actual in zip(source(**inputs).items(), outputs, strict=True):
        if source.ranked:
            actual, expected = np.sort(actual, axis=1), expected.sort(dim=1).values
        close = np.isclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
        # A label can flip where two classes tie, and so can the last row that makes a ranking.
        if close.mean() < (0.95 if name == "labels" or source.ranked else 1):
            raise KeyhopError(
                f"The exported {source.name}.{name} differs from PyTorch by "
                f"{np.abs(actual - expected.numpy()).max():.3g}. "
                "Try other versions of torch and onnxruntime, and report this."
            )


def _cast_bytes_first(graph: onnx.GraphProto) -> None:
    """TensorRT promises nothing for uint8 but a cast, so even shapes are read after it."""
    raw = {each.name for each in graph.input if each.type.tensor_type.elem_type == onnx.TensorProto.UINT8}
    casts = [node for node in graph.node if node.op_type == "Cast" and node.input[0] in raw]
    others = [node for node in graph.node if node not in casts]
    floats = {node.input[0]: node.output[0] for node in casts}
    for node in others:
        node.input[:] = [floats.get(name, name) for name in node.input]
    replace_nodes(graph, casts + others)


def _free_axes(name: str, shape: Shape) -> dict[int, str]:
    """Sides are named for their input, as the exporter takes one name to mean one length."""
    return {
        position: f"{name}_{axis.partition('*')[0]}" if "*" in axis else axis
        for position, axis in enumerate(shape)
        if isinstance(axis, str)
    }


class _Method(nn.Module):
    """The exporter takes only a module's `forward`."""

    def __init__(self, source: GraphSource) -> None:
        super().__init__()
        self.module = source.module
        self.method_name = source.method.__name__

    def forward(self, inputs: tuple[Tensor, ...]) -> Any:
        return getattr(self.module, self.method_name)(*inputs)
