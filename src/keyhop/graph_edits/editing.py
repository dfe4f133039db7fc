"""What every rewrite needs."""

from collections.abc import Iterable

from onnx import GraphProto, NodeProto, TensorProto


def float_tensors(graph: GraphProto) -> set[str]:
    """The exporter states the type of every tensor, and rewrites that add any do too."""
    values = (*graph.input, *graph.output, *graph.value_info)
    return {each.name for each in values if each.type.tensor_type.elem_type == TensorProto.FLOAT} | {
        each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT
    }


def replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Weights that no node reads any more go too."""
    # Copied first, as most of them are the graph's own.
    rebuilt = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rebuilt.node)
    used = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
