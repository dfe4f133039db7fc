"""What can be known of `make gpu-check` without a GPU."""

import filecmp
import os
import shutil
import subprocess
import sys
from unittest.mock import create_autospec

from gpu_check import engines
from gpu_tools import ROOT
from keyhop.export.build import build_bundle
from keyhop.video.geometry import Size

ON_A_BARE_MACHINE = """
import sys
sys.modules.update(dict.fromkeys(["av", "pydantic", "platformdirs", "supervision", "onnx", "onnxruntime"]))
from transformers import ResNetConfig
from gpu_check import harness, kernels, modes
backbone = ResNetConfig(embedding_size=8, hidden_sizes=[32] * 4, depths=[1] * 4)
small = {"backbone_config": backbone, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
size = modes.Size(192, 128)
print(modes.check_backend("cpu", [size], **small))
sources = modes.random_sources(**small)
print(modes.time_modes(modes.TorchBackend(sources), size, streams=2, repeats=1))
print(modes.time_accurate(modes.TorchBackend(sources), sources, size, streams=2, repeats=1))
"""


def test_the_modes_run_with_no_decoder_and_no_inference_engine():
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    finished = subprocess.run(
        [sys.executable, "-c", ON_A_BARE_MACHINE], env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert "'fast --no-lookahead': {'frames_per_second'" in finished.stdout and "'cost'" in finished.stdout


def test_the_engines_step_runs_on_the_simulated_gpu(simulated_gpu, small_detr, small_bundle, monkeypatch):
    from transformers import DetrForObjectDetection

    def copy_the_small_bundle(recipe, folder):
        """It holds the very graphs that the step asks for, so they are not exported again."""
        assert filecmp.cmp(f"{recipe.model}/model.safetensors", small_detr / "model.safetensors")
        assert set(recipe.sizes) <= set(small_bundle.sizes)
        shutil.copytree(small_bundle.folder, folder)

    monkeypatch.setattr(engines, "random_detr", lambda: DetrForObjectDetection.from_pretrained(small_detr))
    monkeypatch.setattr(
        engines, "build_bundle", create_autospec(build_bundle, side_effect=copy_the_small_bundle)
    )
    assert engines.check_engines(Size(192, 128), streams=2)["frame"]["speedup"] == 1
