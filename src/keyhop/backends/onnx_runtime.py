"""ONNX Runtime, on CUDA or the CPU."""

import logging
from pathlib import Path

import joblib
import numpy as np
import onnxruntime

from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.options import BackendName

log = logging.getLogger(__name__)

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"


class OnnxRuntimeBackend:
    def __init__(self, bundle: Bundle, name: BackendName) -> None:
        onnxruntime.disable_telemetry_events()
        self._bundle = bundle
        try_cuda = name != "cpu" and CUDA in onnxruntime.get_available_providers()
        detector = open_session(bundle.graph_path("detector"), cuda=try_cuda, all_cores=True)
        # CUDA is listed as available even where it cannot start, so only a loaded model tells.
        self._cuda = CUDA in detector.get_providers()
        if name == "cuda" and not self._cuda:
            raise KeyhopError(
                "CUDA was asked for, but ONNX Runtime cannot use it here. "
                "Install the gpu extra instead of cpu, and check the driver with nvidia-smi."
            )
        if try_cuda and not self._cuda:
            log.warning("CUDA did not start, so the CPU is used. Check the driver with nvidia-smi.")
        self._place = "cuda" if self._cuda else "cpu"
        self._sessions = {"detector": detector}

    @property
    def device(self) -> str:
        return f"{self._place.upper()} (ONNX Runtime {onnxruntime.__version__}, FP32)"

    def run(self, graph: str, **inputs: np.ndarray | onnxruntime.OrtValue) -> dict[str, onnxruntime.OrtValue]:
        if graph not in self._sessions:
            self._sessions[graph] = open_session(
                self._bundle.graph_path(graph), cuda=self._cuda, all_cores=False
            )
        session = self._sessions[graph]
        binding = session.io_binding()
        tensors = {
            name: self.upload(value) if isinstance(value, np.ndarray) else value
            for name, value in inputs.items()
        }
        for name, tensor in tensors.items():
            binding.bind_ortvalue_input(name, tensor)
        names = self._bundle.manifest.graphs[graph].outputs
        for name in names:
            binding.bind_output(name, self._place)
        session.run_with_iobinding(binding)
        return dict(zip(names, binding.get_outputs(), strict=True))

    def upload(self, array: np.ndarray) -> onnxruntime.OrtValue:
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), self._place)

    def fetch(self, tensor: onnxruntime.OrtValue) -> np.ndarray:
        return np.array(tensor.numpy())


def open_session(path: Path, *, cuda: bool, all_cores: bool) -> onnxruntime.InferenceSession:
    """The temporal graphs are too small to share out: they take one core, and decoding the rest."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Left to itself, ONNX Runtime ignores container limits and pins its threads to cores that may be busy.
    options.intra_op_num_threads = joblib.cpu_count(only_physical_cores=True) if all_cores else 1
    # Work is handed out in small pieces, so that a core that is also decoding holds no other up.
    options.add_session_config_entry("session.dynamic_block_base", "4")
    # Otherwise idle threads spin between key frames, on the cores that decoding needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # TF32 is the default on CUDA, and is not the FP32 that was asked for.
    providers = [(CUDA, {"use_tf32": 0}), CPU] if cuda else [CPU]
    return onnxruntime.InferenceSession(path, options, providers=providers)
