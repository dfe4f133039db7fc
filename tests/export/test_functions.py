import onnx
import pytest
import torch

from gpu_check.cases import deform_case, warp_case
from gpu_check.single_operator import onnx_from_case
from keyhop.backends.onnx_runtime import open_session
from keyhop.export.functions import plugin_nodes
from keyhop.graph_edits.half import lower_to_half

CASES = {
    "warp": lambda shape: warp_case(shape, torch.float32, wild=True),
    "deform": lambda shape: deform_case(shape, 8, torch.float32, wild=True),
    "strided deform": lambda shape: deform_case(shape, 3, torch.float32, kernel=(2, 3), stride=2, dilation=2),
}


@pytest.mark.parametrize("make", CASES.values(), ids=CASES)
def test_one_file_runs_on_onnx_runtime_at_any_size_and_names_its_plugin(make):
    case, other = make((2, 8, 7, 9)), make((3, 8, 5, 6))
    model, inputs = onnx_from_case(case)
    onnx.checker.check_model(model, full_check=True)
    assert plugin_nodes(model) == [case.plugin]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in model.graph.node[0].attribute}
    assert attributes == {**case.fields, "plugin_namespace": b"keyhop", "plugin_version": b"1"}

    other.inputs[len(inputs) :] = case.inputs[len(inputs) :]
    feed = {name: tensor.numpy() for name, tensor in zip(inputs, other.inputs, strict=False)}

    def run():
        return list(
            map(
                torch.from_numpy,
                open_session(model.SerializeToString(), cuda=False, all_cores=False).run(None, feed),
            )
        )

    other.check(run())
    lower_to_half(model, [])
    onnx.checker.check_model(model, full_check=True)
    torch.testing.assert_close(run(), other.expected(), atol=1e-2, rtol=0)
