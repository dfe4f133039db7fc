"""OpenVINO, on the CPU. It takes the heavy graphs: the light ones are quicker on ONNX Runtime."""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import joblib
import numpy as np
from onnxruntime import OrtValue

from keyhop.backends.onnx_runtime import OnnxRuntimeBackend
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.files import cache_folder, fingerprint, replacing
from keyhop.options import Precision

CONVERTER = "openvino.tools.ovc"


def _import_without_telemetry() -> ModuleType:
    """The package imports its model converter, which reports that at once. It does without it if it must."""
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[CONVERTER] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[CONVERTER]


openvino = _import_without_telemetry()


@cache
def _core() -> Any:
    return openvino.Core()


def has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def machine_key() -> str:
    """Changes with whatever changes the code that OpenVINO makes."""
    facts = [_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return fingerprint(openvino.__version__, facts)


class OpenVinoBackend:
    """Its tensors are ONNX Runtime's, whose memory both engines use in place."""

    def __init__(self, bundle: Bundle, precision: Precision) -> None:
        if precision == "fp16" or (precision == "bf16" and not has_bf16()):
            raise KeyhopError(f"This CPU cannot compute in {precision} with OpenVINO. Choose fp32 or int8.")
        self._bundle = bundle
        self._precision = precision
        self._heavy = bundle.manifest.heavy_graphs
        light = self._light = OnnxRuntimeBackend(bundle.graph_path, "fp32", heavy=())
        self.upload, self.fetch, self.wait = light.upload, light.fetch, light.wait
        self.device = f"CPU (OpenVINO {openvino.__version__.partition('-')[0]}, {precision.upper()})"
        self._lock = threading.Lock()
        self._mapped: list[np.ndarray] = []
        self._requests = {self._heavy[0]: self._compiled(self._heavy[0]).create_infer_request()}

    def most_batch(self, graph: str) -> int:
        return self._bundle.most_batch(graph)

    def run(self, graph: str, **inputs: np.ndarray | OrtValue) -> dict[str, OrtValue]:
        if graph not in self._heavy:
            return self._light.run(graph, **inputs)
        arrays = {
            name: each if isinstance(each, np.ndarray) else each.numpy() for name, each in inputs.items()
        }
        with self._lock:
            if graph not in self._requests:
                self._requests[graph] = self._compiled(graph).create_infer_request()
            outputs = self._requests[graph].infer(arrays)
        names = self._bundle.manifest.graphs[graph].outputs
        return {name: OrtValue.ortvalue_from_numpy(outputs[name]) for name in names}

    def _precision_of(self, graph: str) -> Precision:
        # Only the graph that sees pixels is trusted to bf16: the others compute with coordinates.
        trusted = self._precision != "bf16" or graph == self._heavy[0]
        return self._precision if trusted and self._bundle.is_lowered(graph, self._precision) else "fp32"

    def _compiled(self, graph: str) -> Any:
        """Compiling takes seconds, so the result is kept, and mapped into memory from then on."""
        settings, precision = _settings(), self._precision_of(graph)
        source = self._bundle.graph_path(graph, self._precision, cpu=True)
        checksum = self._bundle.manifest.checksums[source.name]
        key = fingerprint(checksum, precision, settings, machine_key())
        kept = cache_folder() / "openvino" / f"{key}.blob"
        with suppress(OSError, ValueError, RuntimeError):  # Not there yet, or damaged.
            self._mapped.append(mapped := np.memmap(kept, np.uint8, "c"))
            return _core().import_model(openvino.Tensor(mapped, shared_memory=True), "CPU", settings)
        try:
            compiled = _core().compile_model(_read(source, precision), "CPU", settings)
        except RuntimeError as error:
            lines = str(error).strip().splitlines()  # The first are places in its source.
            cause = next((line for line in lines if "No conversion rule" in line), lines[-1]).strip("- .")
            raise KeyhopError(f"OpenVINO cannot run the {graph} ({cause}). Use --backend cpu.") from error
        # A read-only cache only costs time.
        with suppress(KeyhopError), replacing(kept) as draft, draft.open("wb") as file:
            file.write(compiled.export_model().getbuffer())
            file.flush()
            os.fsync(file.fileno())  # Nothing checks the weights in it, so a power cut must not spoil them.
        return compiled


def _settings() -> dict[str, object]:
    return {
        # Each layer keeps the graph's own type. Left to itself, OpenVINO would take nearly all to bf16.
        "EXECUTION_MODE_HINT": "ACCURACY",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "INFERENCE_NUM_THREADS": joblib.cpu_count(only_physical_cores=True),
        "ENABLE_CPU_PINNING": False,
        # These fused kernels are generated again at each start. That is half of loading, for no gain.
        "SNIPPETS_MODE": "DISABLE",
    }


def _read(source: Path, precision: Precision) -> Any:
    import onnx.inliner

    from keyhop.graph_edits.half import lower_to_bf16
    from keyhop.graph_edits.int8 import drop_cpu_pairs, make_unsigned

    model = onnx.load(source)
    if precision == "int8":
        drop_cpu_pairs(model)
        make_unsigned(model, wide=True)
    elif precision == "bf16":
        lower_to_bf16(model)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    return _core().read_model(model.SerializeToString())
