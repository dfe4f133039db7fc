"""Giving a user's graph the inputs and outputs of a bundle's detector. What lies between is left as it is."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper

from keyhop.detectors.onnx_file import TARGET_SIZES, Picture, dims_of, opset_of, true_inputs
from keyhop.graph_edits.editing import float_tensors
from keyhop.graph_edits.half import HEAVY

OUR_NAMES = ("image", "candidates", "boxes", "scores", "labels", "count")
THEIRS = "theirs/"
DATA_SHAPED = {"NonMaxSuppression", "NonZero", "Unique", "Compress"}
"""Operators whose output's shape depends on the picture."""


class _Nodes(list[onnx.NodeProto]):
    def __init__(self, graph: GraphProto, part: str) -> None:
        self._graph, self._names = graph, (f"keyhop/{part}/{number}" for number in count())

    def add(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        name = next(self._names)
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def _constant(self, values: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name := next(self._names)))
        return name


def _whole(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def their_name(name: str) -> str:
    """What `wrap_input` calls a tensor of the user's."""
    return THEIRS + name if name in OUR_NAMES else name


def wrap_input(
    model: onnx.ModelProto,
    picture: Picture,
    *,
    bgr: bool,
    offsets: Sequence[float],
    factors: Sequence[float],
) -> None:
    """The graph then takes `image`, uint8 RGB [B, H, W, 3], and works on (image - offsets) * factors."""
    graph, nodes = model.graph, _Nodes(model.graph, "input")
    model.ir_version = max(model.ir_version, 4)  # Before that, weights had to be inputs.
    _free_our_names(graph)
    # The cast comes first, as TensorRT can do nothing else with uint8.
    pixels = nodes.add("Cast", "image", to=TensorProto.FLOAT)
    batch = nodes.add("Gather", nodes.add("Shape", pixels), _whole(0), output="keyhop/batch")
    if (picture.batch or 1) > 1:
        # Pictures repeat to fill a fixed batch.
        pixels = nodes.add("Gather", pixels, nodes.add("Mod", _whole(*range(picture.batch or 1)), batch))
    if bgr:
        pixels = nodes.add("Gather", pixels, _whole(2, 1, 0), axis=3)
    full = nodes.add("Shape", pixels)
    if picture.channels_first:
        pixels = nodes.add("Transpose", pixels, perm=[0, 3, 1, 2])
    for operator, terms, neutral in (("Sub", offsets, 0), ("Mul", factors, 1)):
        if any(term != neutral for term in terms):
            shape = (3, 1, 1) if picture.channels_first else (3,)
            pixels = nodes.add(operator, pixels, np.array(terms, np.float32).reshape(shape))
    for each in true_inputs(graph):
        values = pixels
        if each.name != their_name(picture.name):
            # Ones are a mask that hides nothing, and the target size that gives boxes as fractions.
            fixed = [None, 2] if each.name == TARGET_SIZES else [None, *dims_of(each)[1:]]
            axes = [
                _whole(side) if side else nodes.add("Gather", full, _whole(axis))
                for axis, side in enumerate(fixed)
            ]
            values = nodes.add("Expand", np.ones(1, np.float32), nodes.add("Concat", *axes, axis=0))
        nodes.add("Cast", values, output=each.name, to=each.type.tensor_type.elem_type)

    dims = [1 if picture.batch == 1 else "batch", picture.height or "height", picture.width or "width", 3]
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info("image", TensorProto.UINT8, dims))
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)


def wrap_outputs(model: onnx.ModelProto, roles: Mapping[str, str], *, unbatched: bool, padded: bool) -> None:
    """The outputs are then those of `roles`, by their roles' names, as floats with a row for each picture."""
    graph, nodes = model.graph, _Nodes(model.graph, "output")
    for role, name in roles.items():
        values = nodes.add("Cast", their_name(name), to=TensorProto.FLOAT)
        if unbatched and opset_of(model) < 13:
            values = nodes.add("Unsqueeze", values, axes=[0])
        elif unbatched:
            values = nodes.add("Unsqueeze", values, _whole(0))
        if padded:
            nodes.add("Slice", values, _whole(0), "keyhop/batch", _whole(0))
        nodes[-1].output[0] = role
    graph.node.extend(nodes)
    del graph.output[:]
    graph.output.extend(helper.make_tensor_value_info(role, TensorProto.FLOAT, None) for role in roles)


def with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Lowering the precision needs each tensor's type, and a name of its own for each node."""
    seen = {""}
    for number, node in enumerate(model.graph.node):
        if node.name in seen:
            node.name = f"keyhop/{node.op_type}/{number}"
        seen.add(node.name)
    del model.graph.value_info[:]
    return onnx.shape_inference.infer_shapes(model)


def can_be_lowered(model: onnx.ModelProto) -> bool:
    """To FP16 or INT8. The rewrites know one flat graph whose layers are all FP32."""
    graph = model.graph
    typed = {each.name for each in (*graph.value_info, *graph.output) if each.type.tensor_type.elem_type}
    floats = float_tensors(graph)
    return not (model.functions or len(list(_graphs(graph))) > 1) and all(
        node.op_type != "DequantizeLinear"
        and (floats if node.op_type in HEAVY else typed).issuperset(filter(None, node.output))
        for node in graph.node
    )


def data_shaped_operators(model: onnx.ModelProto) -> list[str]:
    holders: list[Any] = [*_graphs(model.graph), *model.functions]
    return sorted(DATA_SHAPED & {node.op_type for holder in holders for node in holder.node})


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _free_our_names(graph: GraphProto) -> None:
    for each in _graphs(graph):
        for value in (*each.input, *each.output, *each.value_info, *each.initializer):
            value.name = their_name(value.name)
        for node in each.node:
            node.input[:] = list(map(their_name, node.input))
            node.output[:] = list(map(their_name, node.output))
