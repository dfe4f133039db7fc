import numpy as np
import onnxruntime
import pytest

from keyhop import KeyhopError
from keyhop.backends import open_backend
from keyhop.bundle import REFERENCE_NAME
from keyhop.export.graphs import require_close
from keyhop.export.reference import replay

HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def test_outputs_stay_on_the_device_and_outlive_later_runs(pipeline):
    def remember(level):
        glance = np.full((1, 64, 64, 3), level, np.uint8)
        return pipeline.backend.run("remember", glance=glance, coverage=np.zeros((1, 1, 8, 8), np.float32))[
            "atlas"
        ]

    dark, bright = remember(0), remember(192)
    assert isinstance(dark, onnxruntime.OrtValue)
    assert (pipeline.backend.fetch(dark) == -2).all() and (pipeline.backend.fetch(bright) == 1).all()


def test_cuda_that_is_listed_but_does_not_start_is_never_claimed(pipeline, monkeypatch, caplog):
    real_session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda path, options, providers: real_session(path, options, providers=providers[-1:]),
    )
    assert open_backend(pipeline.bundle, "auto").device.startswith("CPU")
    assert "CUDA did not start" in caplog.text
    with pytest.raises(KeyhopError, match="CUDA was asked for"):
        open_backend(pipeline.bundle, "cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU and onnxruntime-gpu")
def test_cuda_replays_the_reference_sequence(pipeline):
    reference = np.load(pipeline.bundle.folder / REFERENCE_NAME)
    backend = open_backend(pipeline.bundle, "cuda")
    for name, actual in replay(backend, pipeline.bundle.manifest.slots, reference).items():
        require_close(name, actual, reference[name])
