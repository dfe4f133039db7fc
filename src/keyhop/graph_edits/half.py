"""FP16 for the heavy layers and the plain ones between them. Inputs, outputs and the rest stay FP32.

So normalization, softmax, sums, sampling grids and box coordinates are never FP16.
"""

from collections.abc import Collection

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


def half_nodes(graph: GraphProto, large_tensors: Collection[str] = ()) -> list[NodeProto]:
    """The nodes that run in FP16. A light one does where all that it reads, weights aside, already is."""
    floats, weights = float_tensors(graph), {each.name for each in graph.initializer}
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    kept = {*large_tensors, *dequantized, *(each.name for each in graph.initializer if _is_large(each))}
    chosen, halves = [], set[str]()
    for node in graph.node:
        read = (set(node.input) & floats) - weights
        follows = node.op_type in ARITHMETIC | MOVES and read and read <= halves
        if (node.op_type in HEAVY or follows) and kept.isdisjoint([*node.input, *node.output]):
            chosen.append(node)
            halves.update(node.output)
    return chosen


def lower_to_half(model: onnx.ModelProto, large_tensors: Collection[str]) -> None:
    graph = model.graph
    floats, weights = float_tensors(graph), {each.name: each for each in graph.initializer}
    made_half = {name for node in half_nodes(graph, large_tensors) for name in node.output}
    nodes: list[NodeProto] = []
    ready = (floats - made_half) | set(map(_half_name, made_half))

    def as_type(name: str, half: bool) -> str:
        source, wanted = (name, _half_name(name)) if half else (_half_name(name), name)
        if wanted not in ready and name in weights:
            values = numpy_helper.to_array(weights[name]).astype(np.float16)
            graph.initializer.append(numpy_helper.from_array(values, wanted))
        elif wanted not in ready:
            to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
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
    return f"{name}/fp16"


def _is_large(weight: TensorProto) -> bool:
    if weight.data_type != TensorProto.FLOAT:
        return False
    return bool(np.abs(numpy_helper.to_array(weight)).max(initial=0) > SAFE_MAGNITUDE)
