from copy import deepcopy

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from torch import nn

from keyhop.backends import open_vino
from keyhop.backends.onnx_runtime import open_session
from keyhop.export.graphs import onnx_from_module
from keyhop.export.ranges import RangeWatcher
from keyhop.graph_edits.half import lower_to_bf16, lower_to_half
from keyhop.graph_edits.int8 import drop_cpu_pairs, find_blocks, make_unsigned, quantize


class Residual(nn.Module):
    """A residual block, then a layer whose output can overflow FP16 on its way into a normalization."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 1))
        self.loud, self.norm = nn.Linear(6, 6), nn.LayerNorm(6)
        self.loud.weight.data *= 2000

    def forward(self, inputs):
        return self.norm(self.loud(torch.relu(inputs[0] + self.block(inputs[0]))))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return onnx_from_module(Residual(), {"maps": torch.randn(2, 32, 6, 6)}, [{0: "batch"}], ["result"])


def watch(model, tmp_path, maps):
    onnx.save(model, tmp_path / "model.onnx")
    watcher = RangeWatcher(lambda _: tmp_path / "model.onnx", histograms=True)
    (result,) = watcher.run("detector", maps=maps).values()
    return watcher, watcher.fetch(result)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_layers_that_would_overflow_stay_fp32(model, tmp_path):
    """ONNX's reference evaluator computes in true FP16, which ONNX Runtime on the CPU does not."""
    maps = 60 * np.random.default_rng(0).standard_normal((1, 32, 6, 6), np.float32)
    watcher, exact = watch(model, tmp_path, maps)
    blind, careful = deepcopy(model), deepcopy(model)
    lower_to_half(blind, [])
    lower_to_half(careful, watcher.large_tensors("detector"))
    assert np.isnan(ReferenceEvaluator(blind).run(None, {"maps": maps})[0]).any()
    np.testing.assert_allclose(ReferenceEvaluator(careful).run(None, {"maps": maps})[0], exact, atol=0.02)
    kinds = {each.name: each.data_type for each in careful.graph.initializer}
    assert all(
        kinds[node.input[1]] == TensorProto.FLOAT16 for node in careful.graph.node if node.op_type == "Conv"
    )


def test_bf16_takes_only_the_later_convolutions_and_openvino_keeps_to_that(model, tmp_path):
    maps = np.random.default_rng(0).standard_normal((1, 32, 6, 6), np.float32)
    _, exact = watch(model, tmp_path, maps)
    lower_to_bf16(lowered := deepcopy(model))
    kinds = {each.name: each.data_type for each in lowered.graph.initializer}
    heavy = [kinds[node.input[1]] for node in lowered.graph.node if node.op_type in ("Conv", "MatMul")]
    assert heavy == [TensorProto.FLOAT, TensorProto.BFLOAT16, TensorProto.FLOAT]

    core = open_vino._core()
    compiled = core.compile_model(core.read_model(lowered.SerializeToString()), "CPU", open_vino._settings())
    np.testing.assert_allclose(compiled(maps)[0], exact, atol=0.02)
    layers = [each.get_rt_info() for each in compiled.get_runtime_model().get_ordered_ops()]
    first, second, last = (
        each["runtimePrecision"].astype(str)
        for each in layers
        if each["layerType"].astype(str) in ("Convolution", "FullyConnected")
    )
    assert first == last == "f32"
    assert second == "bf16" or not open_vino.has_bf16()  # Other CPUs widen it again, or emulate it.


def test_int8_is_symmetric_and_per_channel_and_close_with_or_without_the_cpus_pairs(model, tmp_path):
    maps = np.random.default_rng(0).standard_normal((64, 32, 6, 6), np.float32)
    watcher, exact = watch(model, tmp_path, maps)
    quantized = deepcopy(model)
    (block,) = find_blocks(quantized.graph)
    quantize(quantized, [block], watcher.int8_ranges("detector"))
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in quantized.graph.initializer}
    producers = {node.output[0]: node for node in quantized.graph.node}
    for conv in (node for node in quantized.graph.node if node.op_type == "Conv"):
        stored, scale, zero = (weights[name] for name in producers[conv.input[1]].input)
        assert stored.dtype == zero.dtype == np.int8 and scale.shape == (32,) and not zero.any()
        assert weights[conv.input[2]].dtype == np.float32
    for pairs in (3, 2):
        assert sum(node.op_type == "QuantizeLinear" for node in quantized.graph.node) == pairs
        (result,) = open_session(quantized.SerializeToString(), cuda=False, all_cores=False).run(
            None, {"maps": maps}
        )
        assert 1e-4 < np.abs(result - exact).mean() < 0.05
        drop_cpu_pairs(quantized)


def test_the_cpus_unsigned_form_rounds_and_clips_as_int8_does(model, tmp_path):
    maps = np.random.default_rng(0).standard_normal((4, 32, 6, 6), np.float32)
    watcher, exact = watch(model, tmp_path, maps / 2)  # So that the ranges are too narrow.
    signed = deepcopy(model)
    quantize(signed, find_blocks(signed.graph), watcher.int8_ranges("detector"))
    unsigned = deepcopy(signed)
    make_unsigned(unsigned)
    (wanted,) = ReferenceEvaluator(signed).run(None, {"maps": maps})
    (result,) = open_session(unsigned.SerializeToString(), cuda=False, all_cores=False).run(
        None, {"maps": maps}
    )
    assert np.abs(result - wanted).mean() < 1e-3 < np.abs(result - exact).mean()


def test_the_wide_form_rounds_less_and_no_signed_input_meets_weights_that_could_overflow(model, tmp_path):
    maps = np.random.default_rng(0).standard_normal((16, 32, 6, 6), np.float32)
    watcher, exact = watch(model, tmp_path, maps)
    narrow = deepcopy(model)
    quantize(narrow, find_blocks(narrow.graph), watcher.int8_ranges("detector"))
    wide = deepcopy(narrow)
    make_unsigned(wide, wide=True)

    def factors(graph):
        """Of each convolution: its input's step and zero, and its largest weight."""
        values = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        producers = {node.output[0]: node for node in graph.node}
        for conv in (node for node in graph.node if node.op_type == "Conv"):
            source, weight = (producers[name].input for name in conv.input[:2])
            yield values[source[1]], values[source[2]], np.abs(values[weight[0]]).max()

    (first_step, *_), (second_step, *_) = factors(narrow.graph)
    assert list(factors(wide.graph)) == [
        (first_step, 128, 64),
        (pytest.approx(second_step * 127 / 255), 0, 127),
    ]
    (result,) = open_session(wide.SerializeToString(), cuda=False, all_cores=False).run(None, {"maps": maps})
    assert np.abs(result - exact).mean() < 0.05
