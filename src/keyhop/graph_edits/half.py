"""16 bits for the heavy layers and the plain ones between them. Inputs, outputs and the rest stay FP32.

So normalization, softmax, sums, sampling grids and box coordinates never have only 16.
"""

from collections.abc import Collection, Iterable

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from keyhop.graph_edits.editing import float_tensors, replace_nodes
from keyhop.operator_names import DEFORM_CONV, WARP

SAFE_MAGNITUDE = float(np.finfo(np.float16).max) / 8
"""Leaves room for footage that was not seen."""
HEAVY = {"Conv", "Gemm", "MatMul", WARP, DEFORM_CONV}
ARITHMETIC = {"Add", "Mul", "Sub"}
MOVES = {
    "Concat",
    "Expand",
    "Gather",
    "MaxPool",
    "Relu",
    "Reshape",
    "Slice",
    "Split",
    "Transpose",
    "Unsqueeze",
}
OFFSET_INPUTS = {WARP: 2, DEFORM_CONV: 1}
# With no Reshape among them, they end where feature maps become tokens or anchors.
BETWEEN_CONVOLUTIONS = {"Add", "Concat", "MaxPool", "Mul", "Relu", "Sigmoid", "Split"}


def lower_to_half(model: onnx.ModelProto, large_tensors: Collection[str]) -> None:
    _lower(model.graph, half_nodes(model.graph, large_tensors), TensorProto.FLOAT16)


def lower_to_bf16(model: onnx.ModelProto) -> None:
    """Only convolutions bear its 8 bits of precision, bar the first. In attention, they move boxes."""
    graph = model.graph
    pixels = [node.input[0] for node in graph.node if node.op_type == "Conv"][:1]
    _lower(graph, _chosen_nodes(graph, {"Conv"}, BETWEEN_CONVOLUTIONS, set(pixels)), TensorProto.BFLOAT16)


def half_nodes(graph: GraphProto, large_tensors: Collection[str] = ()) -> list[NodeProto]:
    """The nodes that run in FP16."""
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    kept = {*large_tensors, *dequantized, *(each.name for each in graph.initializer if _is_large(each))}
    return _chosen_nodes(graph, HEAVY, ARITHMETIC | MOVES, kept)


def _chosen_nodes(graph: GraphProto, heavy: set[str], light: set[str], kept: set[str]) -> list[NodeProto]:
    """None touches a `kept` tensor. A light one reads only weights and what chosen ones wrote."""
    floats, weights = float_tensors(graph), {each.name for each in graph.initializer}
    chosen, halves = [], set[str]()
    for node in graph.node:
        read = (set(node.input) & floats) - weights
        follows = node.op_type in light and read and read <= halves
        if (node.op_type in heavy or follows) and kept.isdisjoint([*node.input, *node.output]):
            chosen.append(node)
            halves.update(node.output)
    return chosen


def _lower(graph: GraphProto, chosen: Iterable[NodeProto], half_type: int) -> None:
    floats, weights = float_tensors(graph), {each.name: each for each in graph.initializer}
    made_half = {name for node in chosen for name in node.output}
    nodes: list[NodeProto] = []
    ready = (floats - made_half) | set(map(_half_name, made_half))

    def as_type(name: str, half: bool) -> str:
        source, wanted = (name, _half_name(name)) if half else (_half_name(name), name)
        if wanted not in ready and name in weights:
            values = numpy_helper.to_array(weights[name]).astype(helper.tensor_dtype_to_np_dtype(half_type))
            graph.initializer.append(numpy_helper.from_array(values, wanted))
        elif wanted not in ready:
            to = half_type if half else TensorProto.FLOAT
            nodes.append(helper.make_node("Cast", [source], [wanted], f"{wanted}/cast", to=to))
        ready.add(wanted)
        return wanted

    for node in graph.node:
        half = node.output[0] in made_half
        for position, name in enumerate(node.input):
            if name in floats:
                node.input[position] = as_type(name, half and position != OFFSET_INPUTS.get(node.op_type))
        if half:
            node.output[:] = list(map(_half_name, node.output))
        nodes.append(node)
    for output in graph.output:
        if output.name in floats:
            as_type(output.name, half=False)
    del graph.value_info[:]
    replace_nodes(graph, nodes)


def _half_name(name: str) -> str:
    return f"{name}/half"


def _is_large(weight: TensorProto) -> bool:
    if weight.data_type != TensorProto.FLOAT:
        return False
    return bool(np.abs(numpy_helper.to_array(weight)).max(initial=0) > SAFE_MAGNITUDE)
