"""A case as an ONNX model of its one operator, exported as a bundle's graphs are."""

from torch import nn

from keyhop.export.graphs import onnx_from_module
from keyhop.operator_names import WARP


class _Operator(nn.Module):
    def __init__(self, case, weights):
        super().__init__()
        self.case, self.weights = case, nn.ParameterList(weights)

    def forward(self, inputs):
        return self.case.definition(*inputs, *self.weights, **self.case.fields)


def onnx_from_case(case):
    """The model, with its batch and sides free, and the case's inputs to it."""
    count, outputs = (3, ["next_cell", "next_hidden"]) if case.plugin == WARP else (2, ["result"])
    inputs = {f"input{position}": tensor for position, tensor in enumerate(case.inputs[:count])}
    axes = [{0: "batch", 2: f"{name}_height", 3: f"{name}_width"} for name in inputs]
    model = onnx_from_module(_Operator(case, case.inputs[count:]), inputs, axes, outputs)
    return model, {name: tensor.numpy() for name, tensor in inputs.items()}
