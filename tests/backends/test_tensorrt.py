"""The real backend, pycuda and cuda-bindings, on a simulated driver and simulated engines."""

import shlex
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import keyhop
from footage import encode, pan, run_keyhop
from gpu_tools import ROOT
from keyhop.backends import open_backend
from keyhop.backends.tensorrt.machine import Machine, this_machine
from keyhop.backends.tensorrt.store import (
    FIRST_PLUGINS,
    Label,
    archives,
    find_engines,
    load_engines,
    save_engines,
)
from keyhop.bundle import Bundle
from keyhop.cli import main
from keyhop.export.reference import reference_inputs, replay
from keyhop.graph_edits.half import lower_to_half


@pytest.fixture
def bundle(simulated_gpu, build_engines):
    return build_engines()


def test_built_engines_are_used_unasked_and_agree_with_onnx_runtime(bundle, tmp_path):
    video = encode(tmp_path / "pan.mp4", pan(12))
    pipelines = [
        keyhop.Pipeline(bundle=bundle.folder, backend=name, precision="fp16") for name in ("auto", "cpu")
    ]
    assert pipelines[0].device == "Simulated Orin, sm_87, 16 SMs (TensorRT 10.3.0, FP16)"
    ours, theirs = (list(pipeline.detect(video, min_score=0)) for pipeline in pipelines)
    assert ours == theirs and ours[5].detections


def test_a_running_stream_allocates_nothing_and_its_state_stays_on_the_device(bundle, simulated_gpu):
    backend = open_backend(bundle, "tensorrt")

    def counts_after_replay():
        outputs = replay(backend, bundle.manifest.layout, bundle.sizes[0], reference_inputs())
        return np.array(
            [simulated_gpu(name) for name in ("Allocations", "GraphLaunches", "BytesToHost")]
        ), outputs

    (before, _), (after, outputs) = counts_after_replay(), counts_after_replay()
    allocations, launches, fetched = after - before
    state = outputs[f"{bundle.sizes[0]}/state"].nbytes  # Which the replay itself fetches, to check it.
    assert (allocations, launches) == (0, 3 + 2 * 24)
    assert fetched - state < state / 2


def test_a_batch_past_the_profile_is_named(bundle):
    with pytest.raises(keyhop.KeyhopError, match="larger batch"):
        open_backend(bundle, "tensorrt").run(
            "detector", image=np.zeros((4, *bundle.sizes[0][::-1], 3), np.uint8)
        )


def test_the_command_that_builds_missing_engines_can_be_pasted(small_bundle, tmp_path):
    moved = Bundle(tmp_path / "Jo's bundle", small_bundle.manifest)
    machine = Machine(gpu="Orin", tensorrt="10.3.0", plugins="", processor="aarch64")
    with pytest.raises(keyhop.KeyhopError) as refusal:
        find_engines(moved, machine, "fp16")
    command = shlex.split(str(refusal.value).partition("Run: ")[2])
    assert command == ["keyhop", "build", str(moved.folder), "--precision", "fp16"]


def spoil_the_warp(model):
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "motion_scale":
                attribute.f /= 2


def spoil_the_scores(model):
    for node in model.graph.node:
        if node.op_type == "Softmax" and model.graph.input[0].name == "image":
            node.op_type = "Log"  # NaN, as after an overflow.
            del node.attribute[:]


@pytest.mark.parametrize(
    ("spoil", "measure"), [(spoil_the_warp, "off by"), (spoil_the_scores, "scores off by inf")]
)
def test_wrong_engines_are_refused_and_the_old_ones_stay(bundle, monkeypatch, caplog, spoil, measure):
    before = {path: path.read_bytes() for path in archives(bundle)}
    monkeypatch.setattr(
        "keyhop.export.install.lower_to_half",
        lambda model, large: (lower_to_half(model, large), spoil(model)),
    )
    assert main(["build", str(bundle.folder)]) == 1
    assert measure in caplog.text and "not installed" in caplog.text
    assert {path: path.read_bytes() for path in archives(bundle)} == before


def test_a_build_killed_while_it_writes_leaves_the_old_engines(bundle):
    label = Label.of(bundle, "fp16", this_machine())
    script = """
import os, pathlib, sys
from keyhop.backends.tensorrt.store import Bundle, Label, save_engines
os.fsync = lambda _: os.kill(os.getpid(), 9)
save_engines(Bundle.open(pathlib.Path(sys.argv[1])), Label.model_validate_json(sys.argv[2]), {"new": b""})
"""
    assert (
        subprocess.run([sys.executable, "-c", script, bundle.folder, label.model_dump_json()]).returncode
        == -9
    )
    assert "TensorRT" in open_backend(bundle).device


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gpu": "Tesla T4"}, r"for another GPU \(Tesla T4\)"),
        ({"tensorrt": "11.0.0"}, "with TensorRT 11.0.0, not 10.3.0"),
        ({"plugins": "old"}, "with other plugins"),
    ],
)
def test_another_machines_engines_never_load(simulated_gpu, small_bundle, tmp_path, change, cause):
    bundle = Bundle.open(shutil.copytree(small_bundle.folder, tmp_path / "bundle"))
    label = Label.of(bundle, "fp16", this_machine().model_copy(update=change))
    path = save_engines(bundle, label, dict.fromkeys(bundle.manifest.graphs, b"engine"))
    with pytest.raises(keyhop.KeyhopError, match=f"{cause}. Run: keyhop build"):
        open_backend(bundle)
    path.rename(Label.of(bundle, "fp16", this_machine()).path_in(bundle))
    with pytest.raises(keyhop.KeyhopError, match=f"is foreign: it was built {cause}"):
        open_backend(bundle)


def test_engines_serve_a_copy_of_the_bundle_but_not_other_graphs_or_precisions(bundle, tmp_path):
    copy = Bundle.open(shutil.copytree(bundle.folder, tmp_path / "another-box"))
    assert "TensorRT" in open_backend(copy).device
    with pytest.raises(keyhop.KeyhopError, match=r"built in fp16.*--precision fp32"):
        open_backend(copy, "tensorrt", "fp32")
    with (copy.folder / "refine.onnx").open("ab") as graph:
        graph.write(b"changed")
    with pytest.raises(keyhop.KeyhopError, match="from other graphs"):
        open_backend(Bundle.seal(copy.folder, copy.manifest))


@pytest.mark.parametrize("damage", ["flipped", "cut short"])
def test_a_corrupt_engine_is_named(bundle, damage):
    (path,) = archives(bundle)
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        content[archive.getinfo("refine.engine").header_offset + 500] ^= 1
    path.write_bytes(content if damage == "flipped" else content[:-4000])
    with pytest.raises(keyhop.KeyhopError, match=f"{path.name} is corrupt"):
        open_backend(bundle)


def test_what_is_missing_is_named_with_no_fall_back(simulated_gpu, small_bundle, monkeypatch, tmp_path):
    def refusal():
        with pytest.raises(keyhop.KeyhopError) as raised:
            open_backend(small_bundle, "tensorrt")
        return str(raised.value)

    assert "no TensorRT engines. Run: keyhop build" in refusal()
    monkeypatch.setenv("KEYHOP_PLUGINS", str(ROOT / "LICENSE"))
    assert "is not keyhop's plugin library" in refusal()
    monkeypatch.setenv("KEYHOP_PLUGINS", str(tmp_path / "absent.so"))
    assert "keyhop build --plugins" in refusal()
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.6.1")
    assert "from 10.3 to 11" in refusal()
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert "[tensorrt]" in refusal()


def test_with_no_gpu_each_command_says_so_in_a_line(small_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    video = encode(tmp_path / "pan.mp4", pan(3))
    script = subprocess.run(
        [sys.executable, ROOT / "export/build_engine.py", small_bundle.folder], capture_output=True, text=True
    )
    for finished in (
        script,
        run_keyhop("detect", video, "--bundle", small_bundle.folder, "--backend", "tensorrt"),
    ):
        (line,) = finished.stderr.splitlines()
        assert (finished.returncode, finished.stdout) == (1, "") and "NVIDIA driver" in line


def test_building_and_running_import_neither_torch_nor_onnx_runtime():
    script = (
        "import sys, keyhop.cli, keyhop.pipeline, keyhop.export.install, keyhop.doctor; print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "keyhop.backends.tensorrt.backend" in modules and not {"torch", "onnxruntime"} & set(modules)


def test_engines_built_with_the_first_plugins_still_load(simulated_gpu, small_bundle, tmp_path):
    bundle = Bundle.open(shutil.copytree(small_bundle.folder, tmp_path / "bundle"))
    label = Label.of(bundle, "fp16", this_machine().model_copy(update={"plugins": FIRST_PLUGINS}))
    save_engines(bundle, label, engines := dict.fromkeys(bundle.manifest.graphs, b"engine"))
    assert load_engines(bundle, find_engines(bundle, this_machine(), None)) == engines


def test_the_engines_say_how_large_a_batch_they_take(bundle):
    backend = open_backend(bundle, "tensorrt")
    width, height = bundle.sizes[0]
    most = backend.most_batch("detector")
    assert most > 1 and backend.run("detector", image=np.zeros((most, height, width, 3), np.uint8))
    with pytest.raises(keyhop.KeyhopError, match="larger batch"):
        backend.run("detector", image=np.zeros((most + 1, height, width, 3), np.uint8))
