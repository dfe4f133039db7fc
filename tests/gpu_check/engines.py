"""Where TensorRT is present: export random weights, build and prove the engines, and time the modes."""

import tempfile
from pathlib import Path

import torch

from gpu_check.cases import deform_case
from gpu_check.modes import SIZES, STREAMS, random_detr, random_tsfa, time_modes
from gpu_check.single_operator import onnx_from_case
from keyhop.backends.tensorrt.backend import TensorRtBackend, open_tensorrt
from keyhop.backends.tensorrt.machine import import_tensorrt, this_machine
from keyhop.backends.tensorrt.store import Label
from keyhop.bundle import Bundle
from keyhop.export.build import build_bundle
from keyhop.export.build_profiles import BuildProfile
from keyhop.export.engine import EngineBuilder
from keyhop.export.install import install_engines
from keyhop.export.recipe import Recipe
from keyhop.models.detr import load_detr
from keyhop.models.tsfa import save_tsfa


def check_engines(size=SIZES[0], streams=STREAMS):
    machine, profile = this_machine(), BuildProfile(batches=[streams])
    # In an engine of its own, the deformable convolution is checked closely, and with large offsets.
    case = deform_case((2, 256, 15, 20), 256, torch.float32)
    model, inputs = onnx_from_case(case)
    ranges = [{name: [array.shape] * 3 for name, array in inputs.items()}]
    engine = EngineBuilder(import_tensorrt(), profile).engine_from_onnx("deform", model, ranges)
    backend = TensorRtBackend({"deform": engine}, Label(precision="fp32", graphs="", machine=machine))
    case.check([torch.from_numpy(backend.fetch(each)) for each in backend.run("deform", **inputs).values()])

    with tempfile.TemporaryDirectory() as folder:
        random_detr().save_pretrained(Path(folder, "model"))
        weights = Path(folder, "tsfa.safetensors")
        save_tsfa(random_tsfa(load_detr(f"{folder}/model")), weights)
        build_bundle(Recipe.of(f"{folder}/model", str(size), weights), Path(folder, "bundle"))
        bundle = Bundle.open(Path(folder, "bundle"))
        install_engines(bundle, machine, "fp16", profile)
        return time_modes(open_tensorrt(bundle, "fp16"), size, streams)
