"""`keyhop build`: build engines, prove them on the reference sequence, and only then install them."""

import logging
from pathlib import Path

import numpy as np
import onnx

from keyhop.backends import Backend
from keyhop.backends.batched import Batched
from keyhop.backends.tensorrt.backend import TensorRtBackend
from keyhop.backends.tensorrt.machine import Machine, import_tensorrt
from keyhop.backends.tensorrt.store import Label, save_engines
from keyhop.bundle import REFERENCE_NAME, Bundle
from keyhop.detectors.wrapping import data_shaped_operators
from keyhop.errors import KeyhopError
from keyhop.export.build_profiles import BuildProfile
from keyhop.export.engine import EngineBuilder
from keyhop.export.reference import TOLERANCES, first_excess, strays
from keyhop.files import cache_folder, fingerprint, replacing, require_writable
from keyhop.graph_edits.half import lower_to_half
from keyhop.graph_edits.int8 import drop_cpu_pairs
from keyhop.options import Precision

log = logging.getLogger(__name__)

INT8_SLACK = 2
"""Two sound INT8 engines round differently, so one may stray this many times as far as calibration saw."""


def install_engines(bundle: Bundle, machine: Machine, precision: Precision, profile: BuildProfile) -> Path:
    label = Label.of(bundle, precision, machine)
    timings = cache_folder() / "timings" / fingerprint(machine.gpu, machine.tensorrt)
    for path in (label.path_in(bundle), timings):
        require_writable(path)
    builder = EngineBuilder(import_tensorrt(), profile, timings.read_bytes() if timings.exists() else b"")
    engines = {}
    for graph in bundle.manifest.graphs:
        log.info("Building the %s engine", graph)
        model = tensorrt_model(bundle, graph, precision)
        if precision != "fp32" and not bundle.is_lowered(graph, precision):
            log.warning("The %s cannot be rewritten for %s, so it keeps its own precision.", graph, precision)
        engines[graph] = builder.engine_from_onnx(graph, model, profile.shape_ranges(bundle, graph))
        with replacing(timings) as draft:
            draft.write_bytes(builder.timings)
    del builder  # A Jetson needs its memory for the replay.

    log.info("Replaying the reference sequence")
    backend = TensorRtBackend(engines, label)
    for batch in profile.batches:
        if excess := reference_excess(Batched(backend, batch), bundle, precision):
            remedy = (
                "Report this, and try another TensorRT."
                if precision == "fp32"
                else "Try a higher --precision."
            )
            raise KeyhopError(
                f"The {precision} engines fail the reference sequence at batch {batch} ({excess}), "
                f"so they were not installed. {remedy}"
            )
    return save_engines(bundle, label, engines)


def tensorrt_model(bundle: Bundle, graph: str, precision: Precision) -> onnx.ModelProto:
    """A strongly typed network takes its types from here. What INT8 leaves in float runs in FP16."""
    model = onnx.load(bundle.graph_path(graph, precision))
    if operators := data_shaped_operators(model):
        raise KeyhopError(
            f"The {graph} has {operators[0]}, whose shape depends on the picture, so it cannot run in a "
            "CUDA graph. Export it without NMS, or use the cuda backend."
        )
    if not bundle.is_lowered(graph, precision):
        return model
    if precision == "int8":
        drop_cpu_pairs(model)
    lower_to_half(model, bundle.manifest.graphs[graph].large_tensors)
    return model


def reference_excess(backend: Backend, bundle: Bundle, precision: Precision) -> str | None:
    """In words, where the backend strays past its precision's tolerance."""
    manifest = bundle.manifest
    seen = manifest.int8_strays if precision == "int8" else {}
    tolerances = {
        name: max(least, INT8_SLACK * seen.get(name, 0)) for name, least in TOLERANCES[precision].items()
    }
    with np.load(bundle.folder / REFERENCE_NAME) as reference:
        return first_excess(strays(backend, manifest.layout, bundle.sizes, reference), tolerances)
