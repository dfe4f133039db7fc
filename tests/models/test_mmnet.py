import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from keyhop import KeyhopError
from keyhop.models.crops import Windows, build_atlas
from keyhop.models.memory import MotionAidedLSTM, PyramidalFeatureAttention
from keyhop.models.mmnet import load_mmnet, untrained_mmnet
from keyhop.models.operators import warp_states
from keyhop.models.sources import example_inputs, temporal_sources
from keyhop.options import SHIPPED_WEIGHTS
from keyhop.video.geometry import Size


@given(st.integers(0, 1000), st.sampled_from([0.5, 3, 100]))
def test_the_warp_is_equations_9_and_10(seed, reach):
    torch.manual_seed(seed)
    features, motion = torch.randn(1, 2, 3, 4), reach * torch.randn(1, 2, 3, 4)
    expected = torch.zeros_like(features)
    cells = list(itertools.product(range(3), range(4)))
    for (row, column), (q_row, q_column) in itertools.product(cells, cells):
        dx, dy = motion[0, :, row, column].tolist()
        kernel = max(0, 1 - abs(q_column - column - dx)) * max(0, 1 - abs(q_row - row - dy))
        expected[..., row, column] += kernel * features[..., q_row, q_column]
    warped = warp_states(features, -features, 4 * motion, motion_scale=0.25)
    torch.testing.assert_close(warped, (expected, -expected), atol=1e-4, rtol=0)


def test_attention_mixes_the_levels_with_weights_that_vary_by_place_and_sum_to_one():
    torch.manual_seed(0)
    attention = PyramidalFeatureAttention([3, 5, 7], channels=6, target=1)
    pyramid = [torch.randn(1, channels, side, side) for channels, side in ((3, 8), (5, 4), (7, 2))]
    levels = torch.stack(
        [embed(level)[0].flatten(1).T for embed, level in zip(attention.embed, pyramid, strict=True)], -1
    )
    alpha = torch.linalg.lstsq(levels, attention(pyramid)[0].flatten(1).T).solution
    torch.testing.assert_close(alpha.sum(1), torch.ones(16), atol=1e-3, rtol=0)
    assert alpha.min() > 0 and alpha.std(0).min() > 1e-3


def test_the_lstm_is_equations_11_and_12_on_the_warped_state():
    lstm = MotionAidedLSTM(1)
    with torch.no_grad():
        lstm.gates.weight.zero_()
        lstm.gates.weight[3, :, 1, 1] = 1  # The candidate is the warped hidden state plus the residual.
        lstm.gates.bias.zero_()  # Every gate is half open.
    row = lambda *values: torch.tensor(values).float().view(1, 1, 1, -1)  # noqa: E731
    one_right = torch.cat([row(1, 1, 1), row(0, 0, 0)], dim=1)
    cell, hidden = lstm(row(0, 4, -8), row(0, 2, 0), one_right, row(2, -6, 2))
    torch.testing.assert_close(cell, row(4, -4, 1))
    torch.testing.assert_close(hidden, row(2, 0, 0.5))


@pytest.mark.parametrize("half_size", [0.03, 0.1, 0.2, 0.32])
def test_a_crop_shows_the_same_place_from_every_level_of_the_atlas(half_size):
    y, x = torch.meshgrid((torch.arange(240) + 0.5) / 240, (torch.arange(320) + 0.5) / 320, indexing="ij")
    coordinates = torch.stack([x, y])[None]
    windows = Windows(0.5 + half_size * torch.tensor([[[-1.0, -1, 1, 1]]]), torch.tensor([[320.0, 240]]))
    crops, seen = windows.of_atlas(build_atlas(coordinates), 24)
    torch.testing.assert_close(crops, windows.of_map(coordinates, 24), atol=1e-4, rtol=0)
    assert seen.all()


def test_an_untrained_head_leaves_the_proposals_alone():
    inputs = example_inputs("refine", Size(320, 256), batch=2, slots=4)
    boxes, presence, _ = untrained_mmnet(0).refine(**inputs)
    torch.testing.assert_close(boxes, inputs["proposals"] * inputs["mask"][..., None])
    assert (presence[:, :-1] > 0.95).all() and (presence[:, -1] == 0).all()


@pytest.mark.parametrize(
    "source", temporal_sources(load_mmnet(SHIPPED_WEIGHTS)), ids=lambda source: source.name
)
def test_streams_in_a_batch_do_not_touch_each_other(source):
    inputs = example_inputs(source.name, Size(320, 256), batch=3, slots=4)
    alone = source(**{name: tensor[1:2] for name, tensor in inputs.items()})
    for name, together in source(**inputs).items():
        torch.testing.assert_close(together[1:2], alone[name], atol=1e-4, rtol=1e-4)


def test_the_shipped_head_reads_the_memory():
    network, inputs = load_mmnet(SHIPPED_WEIGHTS), example_inputs("refine", Size(320, 256), batch=1, slots=4)
    with_memory = network.refine(**inputs)[0]
    network.without = "memory"
    assert (with_memory - network.refine(**inputs)[0]).abs().max() > 1e-4
    assert SHIPPED_WEIGHTS.stat().st_size < 10e6


def test_a_file_that_is_not_weights_is_named(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04 not safetensors")
    with pytest.raises(KeyhopError, match=r"model\.pt: these are not MMNet weights"):
        load_mmnet(tmp_path / "model.pt")
