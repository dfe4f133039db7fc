import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from squares import clip_of, small_config
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.image_list import ImageList

from gpu_check.presets import time_presets
from keyhop import KeyhopError
from keyhop.export.recipe import Recipe
from keyhop.models.constants import PADDING_LOGIT
from keyhop.models.presets import build_preset, load_preset, load_weights, regions, save_preset
from keyhop.models.presets.sources import preset_sources
from keyhop.models.presets.store import seeded_preset
from keyhop.runtime.proposals import choose_proposals, suppress
from keyhop.video.geometry import Size

ARCHITECTURES = ["mmnet", "tsfa"]
seeds = st.integers(0, 2**31)


def unit_boxes(*shape):
    """Some touch the picture's edge."""
    return (1.2 * torch.rand(*shape, 2, 2) - 0.1).clamp(0, 1).sort(-2).values.flatten(-2)


@given(seeds, st.integers(1, 9), st.integers(1, 9), st.integers(1, 4))
def test_pooling_by_grid_sample_is_torchvisions(seed, height, width, bins):
    torch.manual_seed(seed)
    maps, boxes = torch.randn(2, 3 * bins**2, height, width), unit_boxes(2, 5)
    in_cells = list(boxes * torch.tensor([width, height] * 2))
    for ours, theirs in (
        (regions.roi_align, ops.roi_align(maps, in_cells, bins, 1, regions.SAMPLES, aligned=True)),
        (
            regions.position_sensitive_vote,
            ops.ps_roi_align(maps, in_cells, bins, 1, regions.SAMPLES).mean((2, 3)),
        ),
    ):
        torch.testing.assert_close(ours(maps, boxes, bins).flatten(0, 1), theirs, atol=1e-4, rtol=0)


@given(seeds, st.integers(0, 300), st.integers(1, 40))
def test_nms_without_torch_is_torchvisions(seed, count, most):
    torch.manual_seed(seed)
    boxes = unit_boxes(count) * 0.9 + torch.tensor([0, 0, 0.1, 0.1])
    expected = ops.nms(boxes, -torch.arange(count).float(), 0.3)[:most]
    assert suppress(boxes.numpy(), 0.3, most).tolist() == expected.tolist()


def test_boxes_are_decoded_as_torchvision_does():
    torch.manual_seed(0)
    boxes, deltas = unit_boxes(50), 8 * torch.randn(50, 4)
    expected = BoxCoder((10, 10, 5, 5)).decode_single(deltas, boxes).clamp(0, 1)
    torch.testing.assert_close(regions.decode_boxes(deltas, boxes, (10, 5)), expected)


@pytest.mark.parametrize("size", [Size(64, 32), Size(224, 160)], ids=str)
def test_the_graph_and_the_hosts_nms_propose_what_torchvisions_rpn_does(size):
    network = seeded_preset(small_config("tsfa", proposals=30))
    torch.manual_seed(0)
    features = 30 * torch.randn(1, 64, size.height // 16, size.width // 16)
    with torch.no_grad():
        pictures = ImageList(torch.empty(0, *size[::-1]), [size[::-1]])
        (expected,), _ = network.rpn(pictures, {"0": features[:, :32]})
        (boxes,), (logits,) = network.propose(features)
    proposals, mask = choose_proposals(boxes.numpy(), logits.numpy(), 30)
    assert (logits[-1] == PADDING_LOGIT) == (size.width == 64) == (mask.sum() < 30)
    np.testing.assert_allclose(proposals[mask > 0] * size.box_scale, expected, atol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_frames_with_no_object_a_flat_box_or_no_motion_label_give_finite_losses(architecture):
    torch.manual_seed(0)
    clip = clip_of([0, 1])._replace(motion_iou=torch.full([2], torch.nan))
    clip.boxes[0][0], clip.labels[0][0] = torch.zeros(0, 4), torch.zeros(0, dtype=torch.long)
    clip.boxes[1][0] = torch.tensor([[10.0, 10, 10, 50]])
    network = build_preset(small_config(architecture, frozen_norm=True), pretrained_backbone=False)
    sum(network(clip).values()).backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())
    assert not network.resnet.bn1.running_mean.any()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_graph_reads_a_value_on_the_host_which_would_break_its_capture(architecture):
    for source in preset_sources(seeded_preset(small_config(architecture, reach=2)).to("meta")):
        inputs = source.example_inputs(Size(128, 96), batch=2, slots=4)
        outputs = source(**{name: tensor.to("meta") for name, tensor in inputs.items()})
        assert {(len(tensor), tensor.device.type) for tensor in outputs.values()} == {(2, "meta")}


def test_the_gpu_check_runs_on_the_cpu_too():
    results = time_presets("cpu", {name: small_config(name) for name in ARCHITECTURES}, Size(128, 96), 1)
    assert [each["mode"] for each in results.values()] == ["fast", "accurate"]
    assert "stride" in results["tsfa"]["losses"]


def test_a_folder_and_a_state_dict_saved_from_several_gpus_load(tmp_path):
    network = seeded_preset(small_config("mmnet", labels=["café", "猫"]), seed=5)
    save_preset(network, tmp_path)
    settings = tmp_path / "preset.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()), ensure_ascii=False), "utf-8-sig")
    save_file({f"module.{name}": each for name, each in network.state_dict().items()}, tmp_path / "ddp")
    for loaded in (load_preset(tmp_path), load_weights(seeded_preset(network.config), tmp_path / "ddp")):
        assert loaded.config == network.config
        torch.testing.assert_close(loaded.state_dict(), network.state_dict())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"maps.bias": None}, "lacks maps.bias"),
        ({"fc.bias": torch.zeros(1)}, "fc.bias is not a part"),
        ({"maps.bias": torch.zeros(5)}, r"maps.bias is \[5\], not \[63\]"),
        ({"maps.bias": torch.full([63], torch.nan)}, "maps.bias holds NaN"),
    ],
)
def test_a_state_dict_that_does_not_fit_is_named(tmp_path, changes, cause):
    network = seeded_preset(small_config("mmnet"))
    state = {name: each for name, each in (network.state_dict() | changes).items() if each is not None}
    save_file(state, tmp_path / "mine")
    with pytest.raises(KeyhopError, match=cause):
        load_weights(network, tmp_path / "mine")


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({}, tmp_path / "mine.pth")
    with pytest.raises(KeyhopError, match="save_file"):
        load_weights(seeded_preset(small_config("tsfa")), tmp_path / "mine.pth")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"backbone": "resnet7"}, "not a ResNet"),
        ({"backbone": "test_vit"}, "not a ResNet"),
        ({"backbone": "hf-hub:someone/model"}, "not a ResNet"),
        ({"reach": 0}, "reach is 0"),
        ({"labels": "cat"}, "labels is 'cat'"),
        ({"chanels": 64}, "preset.json: there is no setting 'chanels'. The settings are"),
    ],
)
def test_faulty_settings_are_named(tmp_path, changes, cause):
    (tmp_path / "preset.json").write_text(json.dumps(json.loads(small_config("tsfa").to_json()) | changes))
    with pytest.raises(KeyhopError, match=cause):
        load_preset(tmp_path)


def test_a_presets_name_needs_weights_and_runs_at_the_papers_scale(tmp_path):
    with pytest.raises(KeyhopError, match="No trained weights exist for tsfa-r101"):
        Recipe.of("tsfa-r101")
    (tmp_path / "mine").touch()
    recipe = Recipe.of("mmnet-r101", weights=tmp_path / "mine")
    assert recipe.sizes[:2] == ((800, 608), (992, 576)) and len(recipe.preset.labels) == 30
