"""Each preset is trained for a few seconds and exported once, and then used as any other model is."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from squares import COLOURS, scene, small_config, trained

import keyhop
from footage import encode
from gpu_tools import built, run_beside
from keyhop.backends import open_backend
from keyhop.backends.batched import Batched
from keyhop.boxes import iou
from keyhop.bundle import Bundle
from keyhop.cli import main
from keyhop.export.build import build_bundle
from keyhop.export.install import reference_excess
from keyhop.export.recipe import Recipe
from keyhop.models.presets import save_preset
from keyhop.video.geometry import Size

FRAMES = 12

pytestmark = pytest.mark.filterwarnings("ignore:# The axis name")


@pytest.fixture(scope="module", params=["mmnet", "tsfa"])
def bundle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    save_preset(trained(small_config(request.param)), folder / "model")
    sizes = (Size(96, 160), Size(128, 96))
    recipe = Recipe.of(str(folder / "model")).model_copy(update={"sizes": sizes})
    logging.disable(logging.DEBUG)  # pytest would collect the exporter's trace.
    try:
        build_bundle(recipe, folder / "bundle")
    finally:
        logging.disable(logging.NOTSET)
    return Bundle.open(folder / "bundle")


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    pictures, boxes, label, _ = scene(1001, FRAMES, speed=1)
    return encode(tmp_path_factory.mktemp("square") / "square.mp4", pictures), boxes, list(COLOURS)[label]


def test_it_finds_the_square_in_each_of_its_modes_and_on_either_backend(bundle, footage):
    video, boxes, label = footage
    default, _ = bundle.manifest.modes
    pipelines = [keyhop.Pipeline(bundle=bundle.folder, backend=name) for name in ("cpu", "torch")]
    for mode in (None, "frame"):
        results, in_torch = (list(each.detect(video, mode=mode, min_score=0.1)) for each in pipelines)
        best, best_in_torch = ([each.detections[0] for each in run] for run in (results, in_torch))
        found = np.array([each.box for each in best])
        assert np.median(iou(found, boxes)) > 0.55
        assert np.mean([each.label == label for each in best]) > 0.8
        assert np.median(np.abs(found - [each.box for each in best_in_torch])) < 0.11
        keys = [each.frame for each in results if each.key]
        assert keys == list(range(0, FRAMES, 10 if (mode or default) == "fast" else 1))


def test_a_mode_that_it_lacks_is_refused_before_anything_is_written(bundle, footage, tmp_path, caplog):
    lacking = {"mmnet": "accurate", "tsfa": "fast"}[bundle.manifest.architecture]
    arguments = [footage[0], "--bundle", bundle.folder, "--mode", lacking, "-o", tmp_path / "out.jsonl"]
    assert main(["detect", *map(str, arguments)]) == 1
    assert f"no {lacking} mode. Choose {bundle.manifest.modes[0]} or frame" in caplog.text
    assert not list(tmp_path.iterdir())


def test_its_graphs_follow_the_rules_and_a_released_keyhop_would_refuse_them(bundle):
    assert bundle.manifest.format_version == 2
    for name in bundle.manifest.graphs:
        model = onnx.load(bundle.graph_path(name))
        onnx.checker.check_model(model)
        assert {(each.domain, each.version) for each in model.opset_import} - {("keyhop", 1)} == {("", 19)}
        banned = {"NonMaxSuppression", "NonZero", "RoiAlign", "If", "BatchNormalization"}
        assert not banned & {node.op_type for node in model.graph.node}
        assert {each.type.tensor_type.shape.dim[0].dim_param for each in model.graph.input} == {"batch"}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_passes_its_reference_sequence_in_a_batch(bundle, precision):
    assert reference_excess(Batched(open_backend(bundle, "cpu", precision), 2), bundle, precision) is None


def test_the_reference_sequence_notices_a_fault_in_any_graph(bundle):
    backend = open_backend(bundle, "cpu")
    run = backend.run
    for spoiled in bundle.manifest.graphs:

        def faulty(graph, spoiled=spoiled, **inputs):
            outputs = run(graph, **inputs)
            if graph != spoiled:
                return outputs
            arrays = {name: backend.fetch(tensor) for name, tensor in outputs.items()}
            return {name: backend.upload((0.8 * each).astype(each.dtype)) for name, each in arrays.items()}

        backend.run = faulty
        assert reference_excess(backend, bundle, "fp32"), spoiled


def test_it_runs_on_the_tensorrt_backend(bundle, footage, simulated_gpu, tmp_path):
    folder = shutil.copytree(bundle.folder, tmp_path / "bundle")
    assert main(["build", str(folder), "--batch", "2", "--precision", "fp32"]) == 0
    ours, theirs = (
        list(keyhop.detect(footage[0], bundle=folder, backend=each)) for each in ("tensorrt", "cpu")
    )
    assert ours == theirs


def test_running_it_imports_no_torch(bundle, footage):
    program = "import sys, keyhop; list(keyhop.detect(sys.argv[1], bundle=sys.argv[2]))"
    program += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, footage[0], bundle.folder], check=True)


def test_it_calibrates_to_int8_and_the_real_builder_builds_it(bundle, footage, tmp_path, monkeypatch):
    for threshold in ("verdict.SURE", "changes.SURE", "probes.CONFIDENT"):
        monkeypatch.setattr(f"keyhop.calibration.{threshold}", 0.2)  # So brief a training leaves it unsure.
    (tmp_path / "lenient.yaml").write_text("{least_objects: 1, budget: 100}")
    arguments = [footage[0], "--bundle", bundle.folder, "--recipe", tmp_path / "lenient.yaml"]
    assert main(["calibrate", *map(str, arguments), "-o", str(tmp_path / "int8")]) == 0
    calibrated = Bundle.open(tmp_path / "int8")
    assert calibrated.manifest.graphs["backbone"].int8_file
    assert reference_excess(open_backend(calibrated, "cpu"), calibrated, "int8") is None

    built("nvidia/rtx")
    # What INT8 leaves in float is built in FP16, so this tries both.
    printed = run_beside("rtx", Path(__file__).with_name("build_on_rtx.py"), calibrated.folder, "int8")
    sizes = json.loads(printed.splitlines()[-1])
    assert len(sizes) == len(bundle.manifest.graphs) and min(sizes.values()) > 1000


def test_it_is_timed_by_stage_and_against_its_frame_mode(bundle, footage, capsys, monkeypatch):
    monkeypatch.setattr("keyhop.cli.latency.ROUNDS", 1)
    assert main(["bench", str(footage[0]), "--latency", "--bundle", str(bundle.folder), "--json"]) == 0
    assert set(bundle.manifest.graphs) < set(json.loads(capsys.readouterr().out)["milliseconds"])
    assert main(["bench", str(footage[0]), "--presets", "--model", str(bundle.folder), "--size", "128"]) == 0
    assert {"mmnet": "0.33x", "tsfa": "2.36x"}[bundle.manifest.architecture] in capsys.readouterr().out
