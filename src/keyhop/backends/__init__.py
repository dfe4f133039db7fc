"""One small interface to every inference engine: run a named graph on tensors that stay on its device."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from keyhop.errors import KeyhopError, require_extra
from keyhop.options import BackendName, Precision

if TYPE_CHECKING:
    from keyhop.bundle import Bundle

DeviceTensor: TypeAlias = Any
"""A backend's own handle. The runtime only hands it back."""


class Backend(Protocol):
    """Any thread may call one."""

    @property
    def device(self) -> str:
        """What the graphs really run on, and in what precision, in words."""

    def most_batch(self, graph: str) -> int:
        """How many items one run of the graph can take."""

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        """Arrays are uploaded. Outputs stay on the device, and are valid for as long as they are held."""

    def upload(self, array: np.ndarray) -> DeviceTensor:
        """A copy, for an input that is used more than once."""

    def fetch(self, tensor: DeviceTensor) -> np.ndarray:
        """A copy, once all the work before it is done."""

    def wait(self) -> None:
        """Until the device has done all that it was given. Only timing needs this."""


def open_backend(
    bundle: "Bundle", name: BackendName = "auto", precision: Precision | None = None, model: str | None = None
) -> Backend:
    """With no `precision`, the fastest that the bundle has for the backend. PyTorch needs the `model`.

    "auto" never gives OpenVINO here: `keyhop.choice` proves that first.
    """
    if precision:
        bundle.require(precision)
    if name == "openvino":
        require_extra("cpu", "The OpenVINO backend", "openvino", "onnxruntime")
        from keyhop.backends.open_vino import OpenVinoBackend

        return OpenVinoBackend(bundle, precision or ("int8" if bundle.has_int8 else "fp32"))
    if precision == "bf16":
        raise KeyhopError("Only OpenVINO computes in bf16. Add --backend openvino, or choose fp16.")
    if name == "tensorrt" or (name == "auto" and _is_meant_for_tensorrt(bundle)):
        from keyhop.backends.tensorrt.backend import open_tensorrt

        return open_tensorrt(bundle, precision)
    if name == "torch":
        require_extra("export", "The PyTorch backend", "torch", "transformers")
        from keyhop.backends.pytorch import open_pytorch

        return open_pytorch(bundle, precision, model)
    require_extra("cpu", "Running a model", "onnxruntime")
    from keyhop.backends.onnx_runtime import open_onnx_runtime

    return open_onnx_runtime(bundle, name, precision)


def has_gpu_backend(bundle: "Bundle") -> bool:
    """Whether "auto" would try a GPU. ONNX Runtime must be installed."""
    from keyhop.backends.onnx_runtime import lists_cuda

    return _is_meant_for_tensorrt(bundle) or lists_cuda()


def _is_meant_for_tensorrt(bundle: "Bundle") -> bool:
    """Any engine counts, so that a stale one is reported and not passed over for something slower."""
    from keyhop.backends.tensorrt.store import archives

    return bool(find_spec("tensorrt") and (archives(bundle) or not find_spec("onnxruntime")))
