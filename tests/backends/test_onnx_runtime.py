import onnxruntime
import pytest

from keyhop import KeyhopError
from keyhop.backends import open_backend


def test_cuda_that_is_listed_but_does_not_start_is_never_claimed(small_bundle, monkeypatch, caplog):
    real_session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda path, options, providers: real_session(path, options, providers=providers[-1:]),
    )
    assert open_backend(small_bundle, "auto").device.startswith("CPU")
    assert "CUDA did not start" in caplog.text
    with pytest.raises(KeyhopError, match="CUDA was asked for"):
        open_backend(small_bundle, "cuda")
