"""The real plugin classes and CUDA kernels, compiled for the CPU and driven through `enqueue`."""

import ctypes

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torchvision.ops import deform_conv2d

from gpu_check.cases import awkward_cases, deform_case, warp_case
from gpu_check.harness import Refused

sides, seeds = st.integers(1, 9), st.integers(0, 1000)
dtypes = st.sampled_from([torch.float32, torch.float16])


@given(
    st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 8, 16, 21]), sides, sides),
    dtypes,
    st.booleans(),
    seeds,
)
def test_the_warp_is_grid_sample(emulated_plugins, shape, dtype, last, seed):
    case = warp_case(shape, dtype, seed=seed)
    outputs = case.bind(emulated_plugins, last and shape[1] % 8 == 0)()
    case.check(outputs)
    *states, motion = case.inputs
    grid = functional.affine_grid(torch.eye(2, 3).expand(shape[0], -1, -1), shape, align_corners=False)
    grid = grid + 2 * motion.permute(0, 2, 3, 1) / 8 / torch.tensor(shape[:1:-1])
    for state, output in zip(states, outputs, strict=True):
        expected = functional.grid_sample(state.float(), grid, align_corners=False)
        torch.testing.assert_close(output.float(), expected, atol=4e-3, rtol=0)


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 2), st.sampled_from([1, 5, 8, 40]), sides, sides),
    st.sampled_from([1, 8, 19]),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.fixed_dictionaries(
        {"stride": st.integers(1, 2), "padding": st.integers(0, 2), "dilation": st.integers(1, 2)}
    ),
    dtypes,
    seeds,
)
def test_the_convolution_is_torchvisions(emulated_plugins, shape, filters, kernel, fields, dtype, seed):
    assume(
        all(
            side + 2 * fields["padding"] > fields["dilation"] * (taps - 1)
            for side, taps in zip(shape[2:], kernel, strict=True)
        )
    )
    case = deform_case(shape, filters, dtype, kernel=kernel, seed=seed, **fields)
    outputs = case.bind(emulated_plugins, shape[1] % 8 == filters % 8 == 0)()
    case.check(outputs)
    expected = deform_conv2d(*(each.float() for each in case.inputs), **fields)
    torch.testing.assert_close(outputs[0].float(), expected, atol=4e-3, rtol=4e-3)


@pytest.mark.parametrize(
    ("case", "last"), [pytest.param(*rest, id=name) for name, *rest in awkward_cases("cpu")]
)
def test_wild_offsets_and_ragged_tiles(emulated_plugins, case, last):
    case.check(case.bind(emulated_plugins, last)())


def test_deform_aligns_smallest_map(emulated_plugins):
    case = deform_case((1, 256, 15, 20), 256, torch.float16)
    case.check(case.bind(emulated_plugins, True)())


def test_a_large_batch_goes_in_passes_through_a_bounded_workspace(emulated_plugins):
    case = deform_case((3, 4, 36, 36), 256, torch.float32, stride=4)
    call = case.bind(emulated_plugins, True)
    case.check(call())
    assert call.workspace.nbytes == 32 << 20


def test_a_nan_in_the_map_does_not_reach_samples_outside_it(emulated_plugins):
    case = warp_case((1, 8, 3, 3), torch.float32)
    case.inputs[0][:], case.inputs[2][:] = torch.nan, 1e6
    assert not case.bind(emulated_plugins, True)()[0].any()


def test_an_empty_batch_launches_nothing(emulated_plugins):
    assert warp_case((0, 8, 3, 3), torch.float32).bind(emulated_plugins, False)()[0].shape == (0, 8, 3, 3)


def test_fields_may_be_64_bits_wide(emulated_plugins):
    case = deform_case((1, 2, 5, 5), 2, torch.float32, stride=2)
    case.check(emulated_plugins.bind(case.plugin, case.fields, case.inputs, integer=ctypes.c_int64)())


def test_what_does_not_fit_is_refused(emulated_plugins):
    case = deform_case((1, 12, 5, 5), 8, torch.float16)
    features, offsets, weight, bias = case.inputs
    for fields, inputs, last in [
        ({"stride": 0}, case.inputs, ()),
        ({"stride": 1.0}, case.inputs, ()),
        ({"padding": 0}, case.inputs, ()),
        (case.fields, case.inputs, case.maps),
        (case.fields, case.inputs[:3], ()),
        (case.fields, [features, offsets.half(), weight, bias], ()),
        (case.fields, [features, offsets[:, :16], weight, bias], ()),
        (case.fields, [features, offsets, weight[:, :8], bias], ()),
        (case.fields, [features, offsets, weight, bias[:4]], ()),
        ({"padding": 2}, [features[:, :, :0], offsets.new_zeros(1, 18, 2, 7), weight, bias], ()),
    ]:
        with pytest.raises(Refused):
            emulated_plugins.bind(case.plugin, fields, inputs, last)
