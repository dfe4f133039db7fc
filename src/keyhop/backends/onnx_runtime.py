"""ONNX Runtime, on CUDA or the CPU."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import onnxruntime

from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.options import MOST_BATCH, BackendName, Precision

log = logging.getLogger(__name__)

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"

Model = Path | bytes


class OnnxRuntimeBackend:
    def __init__(
        self,
        load: Callable[[str], Model],
        precision: Precision,
        *,
        cuda: bool = False,
        heavy: Sequence[str] = ("detector",),
        most_batch: Callable[[str], int] = lambda graph: MOST_BATCH,
    ) -> None:
        """`load` gives the graph of a name, when that first runs. The `heavy` graphs get all cores."""
        self._load = load
        self._precision = precision
        self._heavy = heavy
        self._most_batch = most_batch
        self._sessions = {graph: open_session(load(graph), cuda=cuda, all_cores=True) for graph in heavy[:1]}
        # CUDA is listed as available even where it cannot start, so only a loaded model tells.
        self.cuda = any(CUDA in session.get_providers() for session in self._sessions.values())
        self._place = "cuda" if self.cuda else "cpu"

    @property
    def device(self) -> str:
        return f"{self._place.upper()} (ONNX Runtime {onnxruntime.__version__}, {self._precision.upper()})"

    def most_batch(self, graph: str) -> int:
        return self._most_batch(graph)

    def run(self, graph: str, **inputs: np.ndarray | onnxruntime.OrtValue) -> dict[str, onnxruntime.OrtValue]:
        if graph not in self._sessions:
            self._sessions[graph] = open_session(
                self._load(graph), cuda=self.cuda, all_cores=graph in self._heavy
            )
        session = self._sessions[graph]
        binding = session.io_binding()
        tensors = {
            name: self._lend(np.ascontiguousarray(value)) if isinstance(value, np.ndarray) else value
            for name, value in inputs.items()
        }
        for name, tensor in tensors.items():
            binding.bind_ortvalue_input(name, tensor)
        names = [output.name for output in session.get_outputs()]
        for name in names:
            binding.bind_output(name, self._place)
        session.run_with_iobinding(binding)
        return dict(zip(names, binding.get_outputs(), strict=True))

    def upload(self, array: np.ndarray) -> onnxruntime.OrtValue:
        return self._lend(array.copy())

    def fetch(self, tensor: onnxruntime.OrtValue) -> np.ndarray:
        return np.array(tensor.numpy())

    def wait(self) -> None:
        """Every run has ended by the time it returns."""

    def _lend(self, array: np.ndarray) -> onnxruntime.OrtValue:
        """On the CPU, the result shares the array's memory."""
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, self._place)


def lists_cuda() -> bool:
    return CUDA in onnxruntime.get_available_providers()


def open_onnx_runtime(bundle: Bundle, name: BackendName, precision: Precision | None) -> OnnxRuntimeBackend:
    try_cuda = name != "cpu" and lists_cuda()
    # CUDA has no INT8 kernels for these graphs, and the CPU none for FP16.
    precision = precision or ("int8" if bundle.has_int8 and not try_cuda else "fp32")
    backend = OnnxRuntimeBackend(
        partial(_model, bundle, precision, cpu=not try_cuda),
        precision,
        cuda=try_cuda,
        heavy=bundle.manifest.heavy_graphs,
        most_batch=bundle.most_batch,
    )
    if name == "cuda" and not backend.cuda:
        raise KeyhopError(
            "CUDA was asked for, but ONNX Runtime cannot use it here. "
            "Install the gpu extra instead of cpu, and check the driver with nvidia-smi."
        )
    if (fixed := max(each.most_batch or 1 for each in bundle.manifest.graphs.values())) > 1:
        log.info("The detector's batch is fixed at %d, so a lone picture costs as much as %d.", fixed, fixed)
    if try_cuda and not backend.cuda:
        log.warning("CUDA did not start, so the CPU is used. Check the driver with nvidia-smi.")
    return backend


def _model(bundle: Bundle, precision: Precision, graph: str, *, cpu: bool) -> Model:
    """Unless it is for the `cpu`, INT8 has TensorRT's layers and arithmetic."""
    if cpu and precision == "int8" and graph not in bundle.manifest.heavy_graphs:
        precision = "fp32"  # A light graph spends more on rounding than it saves.
    path = bundle.graph_path(graph, precision, cpu=cpu)
    has_no_int8 = precision == "int8" and path == bundle.graph_path(graph)
    if has_no_int8 or not bundle.is_lowered(graph, precision):
        return path
    import onnx

    from keyhop.graph_edits.half import lower_to_half
    from keyhop.graph_edits.int8 import make_unsigned

    model = onnx.load(path)
    if precision == "int8":
        make_unsigned(model, wide=cpu)
    else:
        lower_to_half(model, bundle.manifest.graphs[graph].large_tensors)
    return model.SerializeToString()


def open_session(model: Model, *, cuda: bool, all_cores: bool) -> onnxruntime.InferenceSession:
    """Light graphs are too small to share out: they take one core, and decoding the rest."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Left to itself, ONNX Runtime ignores container limits and pins its threads to cores that may be busy.
    options.intra_op_num_threads = joblib.cpu_count(only_physical_cores=True) if all_cores else 1
    # Work is handed out in small pieces, so that a core that is also decoding holds no other up.
    options.add_session_config_entry("session.dynamic_block_base", "4")
    # Otherwise idle threads spin, within a run and after it, on the cores that decoding needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # TF32 is the default on CUDA, and is not the FP32 that was asked for.
    providers = [(CUDA, {"use_tf32": 0}), CPU] if cuda else [CPU]
    return onnxruntime.InferenceSession(model, options, providers=providers)
