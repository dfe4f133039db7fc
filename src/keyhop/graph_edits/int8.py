"""INT8 convolutions as explicit Q/DQ nodes: signed, symmetric, weights per channel, bias in float."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from keyhop.graph_edits.editing import replace_nodes

LEVELS = 127
CHANNEL_MULTIPLE = 32
"""Tensor cores take INT8 channels this many at a time, so a narrower layer gains nothing."""
CPU_ONLY = "/cpu"
"""Ends the names of the pairs that ONNX Runtime needs to fuse a layer, and TensorRT does not."""


@dataclass(frozen=True)
class Block:
    """Convolutions up to and including a residual sum. They fuse, so they go to INT8 together."""

    name: str
    nodes: tuple[str, ...]


def find_blocks(graph: GraphProto) -> list[Block]:
    weights = {each.name: each for each in graph.initializer}
    blocks: list[Block] = []
    members: list[NodeProto] = []

    def close() -> None:
        blocks.append(
            Block(
                _common_name([each.input[1] for each in members if each.op_type == "Conv"]),
                tuple(each.name for each in members),
            )
        )
        members.clear()

    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in weights:
            if weights[node.input[1]].dims[1] % CHANNEL_MULTIPLE == 0:
                members.append(node)
        elif (
            node.op_type == "Add"
            and members
            and members[-1].output[0] in node.input
            and weights.keys().isdisjoint(node.input)
        ):
            members.append(node)
            close()
    if members:
        close()
    return blocks


def measured_tensors(graph: GraphProto) -> set[str]:
    """Every tensor whose range `quantize` can ask for."""
    names = {name for block in find_blocks(graph) for name in block.nodes}
    return {name for node in graph.node if node.name in names for name in _activations(node)}


def quantize(model: onnx.ModelProto, blocks: Collection[Block], ranges: Mapping[str, float]) -> None:
    graph = model.graph
    chosen = {name for block in blocks for name in block.nodes}
    weights = {each.name: each for each in graph.initializer}
    nodes: list[NodeProto] = []
    made: set[str] = set()
    # A sum's main branch can stay inside its convolution's kernel. Its shortcut has to be stored.
    branches = _main_branches(graph, chosen)

    def constant(name: str, values: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def dequantized(result: str, stored: str | np.ndarray, scale: np.ndarray) -> str:
        factors = [
            constant(f"{result}/scale", scale.astype(np.float32)),
            constant(f"{result}/zero", np.zeros(scale.shape, np.int8)),
        ]
        if isinstance(stored, str):
            nodes.append(
                helper.make_node("QuantizeLinear", [stored, *factors], [f"{result}/int8"], f"{result}/q")
            )
        else:
            constant(f"{result}/int8", stored)
        inputs, axis = [f"{result}/int8", *factors], 0 if scale.ndim else None
        nodes.append(helper.make_node("DequantizeLinear", inputs, [result], f"{result}/dq", axis=axis))
        graph.value_info.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, None))
        made.add(result)
        return result

    def rounded(name: str, suffix: str = "/rounded") -> str:
        scale = np.array(max(ranges[name], 1e-6) / LEVELS)
        return name + suffix if name + suffix in made else dequantized(name + suffix, name, scale)

    def rounded_weight(name: str) -> str:
        values = numpy_helper.to_array(weights[name])
        scale = np.maximum(np.abs(values).max((1, 2, 3)), 1e-6) / LEVELS
        stored = np.rint(values / scale[:, None, None, None]).astype(np.int8)
        return (
            f"{name}/rounded" if f"{name}/rounded" in made else dequantized(f"{name}/rounded", stored, scale)
        )

    for node in graph.node:
        if node.name in chosen:
            for position, name in enumerate(_activations(node)):
                node.input[position] = rounded(name, CPU_ONLY) if name in branches else rounded(name)
            if node.op_type == "Conv":
                node.input[1] = rounded_weight(node.input[1])
        nodes.append(node)
    replace_nodes(graph, nodes)


def drop_cpu_pairs(model: onnx.ModelProto) -> None:
    nodes = [node for node in model.graph.node if not node.name.endswith((f"{CPU_ONLY}/q", f"{CPU_ONLY}/dq"))]
    for node in nodes:
        node.input[:] = [name.removesuffix(CPU_ONLY) for name in node.input]
    replace_nodes(model.graph, nodes)


def make_unsigned(model: onnx.ModelProto, *, wide: bool = False) -> None:
    """On uint8 activations, the only ones that x86 is quick with.

    The arithmetic stays TensorRT's, unless it is `wide`: then what cannot be negative has all 255 steps,
    which halves its rounding.
    """
    graph = model.graph
    weights = {each.name: each for each in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}
    graph.initializer.append(numpy_helper.from_array(np.array(LEVELS, np.uint8), "int8/top"))

    def rewrite(name: str, change: Callable[[np.ndarray], np.ndarray], kind: type) -> None:
        values = change(numpy_helper.to_array(weights[name]).astype(np.float32))
        weights[name].CopyFrom(numpy_helper.from_array(np.asarray(values, kind), name))

    def is_rectified(name: str) -> bool:
        node = producers.get(name)
        return bool(
            node and (node.op_type == "Relu" or (node.op_type == "MaxPool" and is_rectified(node.input[0])))
        )

    nodes, signed, safe_weights = [], set(), set()
    for node in graph.node:
        nodes.append(node)
        source = producers.get(node.input[0]) if node.input else None
        if node.op_type == "QuantizeLinear" and source and is_rectified(node.input[0]):
            rewrite(node.input[2], np.zeros_like, np.uint8)
            if source.op_type == "Relu":  # With no room below zero, rounding does its work.
                node.input[0] = source.input[0]
            if wide:
                rewrite(node.input[1], lambda scale: scale * LEVELS / 255, np.float32)
            else:
                stored, node.output[0] = node.output[0], f"{node.output[0]}/wide"
                nodes.append(helper.make_node("Clip", [node.output[0], "", "int8/top"], [stored]))
        elif node.op_type == "QuantizeLinear":
            rewrite(node.input[2], lambda zero: zero + LEVELS + 1, np.uint8)
            signed.add(node.output[0])
        elif node.op_type == "Conv" and source and signed.intersection(source.input):
            # Without VNNI, x86 adds pairs of products in 16 bits, which bytes around 128 often overflow.
            stored, scale, zero = producers[node.input[1]].input
            if stored in safe_weights:
                continue
            safe_weights.add(stored)
            if wide:
                rewrite(stored, lambda values: np.rint(values / 2), np.int8)
                rewrite(scale, lambda values: values * 2, np.float32)
            else:
                for name in (stored, zero):
                    rewrite(name, lambda values: values + LEVELS + 1, np.uint8)
    read = {name for node in nodes for name in node.input} | {each.name for each in graph.output}
    replace_nodes(graph, [node for node in nodes if not read.isdisjoint(node.output)])


def _activations(node: NodeProto) -> list[str]:
    return list(node.input[:1] if node.op_type == "Conv" else node.input)


def _main_branches(graph: GraphProto, chosen: Collection[str]) -> set[str]:
    convolved = {node.output[0] for node in graph.node if node.name in chosen and node.op_type == "Conv"}
    sums = [node for node in graph.node if node.name in chosen and node.op_type == "Add"]
    return {next(name for name in node.input if name in convolved) for node in sums}


def _common_name(weights: list[str]) -> str:
    """The module that holds them all."""
    paths = [name.removeprefix("module.").split(".")[:-1] for name in weights]
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))]
    return ".".join(shared).removesuffix(".layer") or weights[0]
