import shutil
import subprocess
import sys

import numpy as np
import pytest

from keyhop import KeyhopError
from keyhop.backends import open_vino
from keyhop.bundle import Bundle
from keyhop.choice import open_fastest
from keyhop.export.install import reference_excess


@pytest.fixture
def cache(small_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "openvino"


def spoil(monkeypatch, precision):
    """As if OpenVINO moved every box in that precision. Gives the precisions of the detector's runs."""
    real, runs = open_vino.OpenVinoBackend.run, []

    def run(self, graph, **inputs):
        outputs = real(self, graph, **inputs)
        if graph == "detector":
            runs.append(self.device)
            if precision.upper() in self.device:
                outputs["boxes"] = self.upload(self.fetch(outputs["boxes"]) + np.float32(0.02))
        return outputs

    monkeypatch.setattr(open_vino.OpenVinoBackend, "run", run)
    return runs


def test_openvino_is_proved_once_and_a_damaged_compilation_is_made_again(small_bundle, cache, monkeypatch):
    runs = spoil(monkeypatch, "none")
    assert "OpenVINO" in open_fastest(small_bundle).device and runs
    runs.clear()
    (blob,) = cache.glob("*.blob")
    whole = blob.read_bytes()
    for damaged in (whole, whole[: len(whole) // 2], b""):
        blob.unlink()
        blob.write_bytes(damaged)
        backend = open_fastest(small_bundle)
        assert "OpenVINO" in backend.device and not runs and blob.stat().st_size > 0.9 * len(whole)
    assert reference_excess(backend, small_bundle, "fp32") is None


def test_wrong_results_are_passed_over_unless_asked_for(small_bundle, cache, monkeypatch, caplog):
    spoil(monkeypatch, "fp32")
    with caplog.at_level("INFO", "keyhop"):
        assert all("ONNX Runtime" in open_fastest(small_bundle).device for _ in range(2))
    assert caplog.text.count("passed over") == 1 and "detections off by" in caplog.text
    assert "OpenVINO" in open_fastest(small_bundle, "openvino").device


@pytest.mark.parametrize(("wrong", "chosen"), [("none", "BF16"), ("bf16", "FP32")])
def test_bf16_is_taken_only_if_it_is_right(small_bundle, cache, monkeypatch, wrong, chosen):
    """The choice alone: the arithmetic stays FP32's, so that any CPU can run this."""
    monkeypatch.setattr("keyhop.graph_edits.half.lower_to_bf16", lambda model: None)
    monkeypatch.setattr(open_vino, "has_bf16", lambda: True)
    spoil(monkeypatch, wrong)
    assert "FP32" in open_fastest(small_bundle).device
    monkeypatch.delenv("KEYHOP_NO_BF16")
    assert chosen in open_fastest(small_bundle).device


def test_a_precision_that_cannot_be_had_is_refused(small_bundle, monkeypatch):
    monkeypatch.setattr(open_vino, "has_bf16", lambda: False)
    for backend, precision in (("auto", "bf16"), ("openvino", "fp16"), ("cpu", "bf16"), ("torch", "bf16")):
        with pytest.raises(KeyhopError, match=precision):
            open_fastest(small_bundle, backend, precision)


def test_a_graph_that_openvino_cannot_read_names_the_remedy(small_bundle, tmp_path):
    folder = shutil.copytree(small_bundle.folder, tmp_path / "bundle")
    (folder / "detector.onnx").write_bytes((folder / "detector.onnx").read_bytes().replace(b"Relu", b"Relo"))
    with pytest.raises(KeyhopError, match=r"Relo.*--backend cpu"):
        open_fastest(Bundle.seal(folder, small_bundle.manifest), "openvino")


def test_a_cache_that_cannot_be_written_stops_nothing(small_bundle, cache):
    cache.parent.touch()
    assert "OpenVINO" in open_fastest(small_bundle).device


def test_openvinos_telemetry_is_never_loaded(small_bundle):
    program = (
        "import sys, keyhop; assert 'OpenVINO' in keyhop.Pipeline(bundle=sys.argv[1]).device;"
        "assert not [name for name in sys.modules if 'openvino' in name and 'telemetry' in name]"
    )
    subprocess.run([sys.executable, "-c", program, small_bundle.folder], check=True)
