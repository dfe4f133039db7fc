import json
from pathlib import Path

import onnx
import pytest
import torch

from gpu_check.cases import deform_case
from gpu_check.single_operator import onnx_from_case
from gpu_tools import ROOT, built, run_beside
from keyhop import KeyhopError
from keyhop.export.build_profiles import BuildProfile, named_profile, profile_for_gpu
from keyhop.export.functions import plugin_nodes


def test_the_real_builder_builds_every_graph_in_each_precision(request, tmp_path):
    built("nvidia/rtx")
    bundle, _ = request.getfixturevalue("calibrated")
    onnx.save(onnx_from_case(deform_case((2, 256, 15, 20), 256, torch.float32))[0], tmp_path / "deform.onnx")
    script = Path(__file__).with_name("build_on_rtx.py")
    report = json.loads(run_beside("rtx", script, bundle.folder, tmp_path / "deform.onnx").splitlines()[-1])
    sizes = report["sizes"]
    assert len(sizes) == 26 and min(sizes.values()) > 1000
    assert sizes["detector int8"] < sizes["detector fp16"] < 0.6 * sizes["detector fp32"]
    assert (
        "could not parse" in report["without the plugin"]
        and "Plugin not found" in report["without the plugin"]
    )


def test_the_memory_is_warped_by_one_plugin_node(small_bundle):
    assert plugin_nodes(onnx.load(small_bundle.graph_path("advance"))) == ["KeyhopBilinearWarp"]


def test_profiles_cover_every_batch_size_and_slot_count(small_bundle):
    first, second = BuildProfile(batches=[4, 1]).shape_ranges(small_bundle, "refine")
    assert first["proposals"] == ((1, 2, 4), (1, 8, 4), (1, 16, 4))
    assert second["atlas"] == ((2, 3, 64, 96), (4, 3, 64, 192), (4, 3, 128, 192))


@pytest.mark.parametrize(
    ("gpu", "name"), [("Orin, sm_87", "orin"), ("Tesla T4, sm_75", "T4"), ("NVIDIA L4, sm_89", "l4")]
)
def test_a_gpu_gets_its_profile(gpu, name):
    assert (
        profile_for_gpu(gpu)
        == named_profile(name)
        == named_profile(str(ROOT / f"export/profiles/{name.lower()}.yaml"))
    )
    assert profile_for_gpu("NVIDIA L40S, sm_89") == BuildProfile()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batch: [1]", "batch: there is no such setting"),
        ("batches: [0]", "batches.0"),
        ("batches: [1]\nbatches: [2]", "line 2: batches is set twice"),
        ("batches:\n\t- 1", "line 2"),
        ("- 1", "the top level"),
        ("", "holds no settings"),
        ("[" * 5000, "YAML"),
    ],
)
def test_a_faulty_profile_is_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(KeyhopError, match=f"mine.yaml.*{cause}"):
        named_profile(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_saved_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text("# café\nbatches: [2]\n", encoding, newline="\r\n")
    assert named_profile(str(tmp_path / "mine.yaml")).batches == [2]
