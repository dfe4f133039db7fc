"""What the runtime may expect of any backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

from keyhop.backends import open_backend
from keyhop.backends.batched import Batched
from keyhop.backends.pytorch import TorchBackend
from keyhop.export.install import reference_excess
from keyhop.models.detr import load_detr
from keyhop.models.mmnet import load_mmnet
from keyhop.models.sources import OUTPUTS, detector_source, example_inputs, temporal_sources
from keyhop.options import SHIPPED_WEIGHTS

ON_CPU = [
    "cpu fp32",
    "cpu fp16",
    "openvino fp32",
    "torch-cpu fp32",
    "torch-cpu fp16",
    "simulated-tensorrt fp32",
]
ON_GPU = ["cuda fp32", "cuda fp16", "torch fp32", "torch fp16", "tensorrt fp32", "tensorrt fp16"]


@pytest.fixture(params=[*ON_CPU, *(pytest.param(each, marks=pytest.mark.gpu) for each in ON_GPU)])
def setting(request):
    return request.param.split()


@pytest.fixture
def backend(setting, request, small_bundle, small_detr):
    name, precision = setting
    if name == "torch-cpu":
        sources = [
            detector_source(load_detr(str(small_detr))),
            *temporal_sources(load_mmnet(SHIPPED_WEIGHTS)),
        ]
        return TorchBackend(sources, "cpu", precision)
    if name.endswith("tensorrt"):
        request.getfixturevalue("real_gpu" if name == "tensorrt" else "simulated_gpu")
        return open_backend(request.getfixturevalue("build_engines")("--precision", precision), "tensorrt")
    if name == "cuda" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a GPU and onnxruntime-gpu")
    if name == "torch" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return open_backend(small_bundle, name, precision, str(small_detr))


def test_every_graph_is_right_alone_and_in_a_batch(backend, setting, small_bundle):
    assert setting[1].upper() in backend.device
    assert reference_excess(Batched(backend, 2), small_bundle, setting[1]) is None
    for graph, names in OUTPUTS.items():
        inputs = example_inputs(graph, small_bundle.sizes[1], batch=1, slots=6)
        outputs = backend.run(graph, **{name: tensor.numpy() for name, tensor in inputs.items()})
        assert list(outputs) == names
        for name, tensor in outputs.items():
            assert not isinstance(tensor, np.ndarray)
            assert backend.fetch(tensor).dtype == (np.int32 if name == "labels" else np.float32)


def test_tensors_are_their_own_and_any_thread_may_call(backend, small_bundle):
    shapes = {
        name: each.shape
        for name, each in example_inputs("remember", small_bundle.sizes[0], batch=1, slots=2).items()
    }

    def remember(level):
        pixels = np.full(shapes["glance"], level, np.uint8)
        glance = backend.upload(pixels[:, ::-1])
        pixels[:] = 7
        return backend.run("remember", glance=glance, coverage=np.zeros(shapes["coverage"], np.float32))[
            "atlas"
        ]

    with ThreadPoolExecutor(3) as threads:
        atlases = list(threads.map(remember, range(0, 200, 4)))
    backend.wait()
    backend.fetch(atlases[0])[:] = 7
    assert [np.unique(backend.fetch(atlas)).tolist() for atlas in atlases] == [
        [n / 64 - 2] for n in range(0, 200, 4)
    ]
