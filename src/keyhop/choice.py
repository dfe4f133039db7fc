"""Choosing the fastest backend and precision that gives right results on this machine."""

import logging
import os
from contextlib import suppress
from importlib.util import find_spec

from keyhop.backends import Backend, has_gpu_backend, open_backend
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError, first_line
from keyhop.files import cache_folder, fingerprint, replacing
from keyhop.options import BackendName, Precision

log = logging.getLogger(__name__)


def open_fastest(
    bundle: Bundle, name: BackendName = "auto", precision: Precision | None = None, model: str | None = None
) -> Backend:
    """Whatever is left open is chosen. What is asked for is never replaced."""
    if precision:
        bundle.require(precision)
    if name == "auto" and precision == "bf16":
        name = "openvino"
    if name == "openvino" and not precision:
        *unproved, precision = _precisions(bundle)
    elif name == "auto" and precision != "fp16" and suits_openvino(bundle):
        unproved = [precision] if precision else _precisions(bundle)
    else:
        unproved = []
    proved = (_proved_openvino(bundle, each) for each in unproved)
    return next(filter(None, proved), None) or open_backend(bundle, name, precision, model)


def suits_openvino(bundle: Bundle) -> bool:
    """A graph with its own NMS or quantization is left to the engine that its maker will have tried."""
    as_exported = any(graph.fixed_precision for graph in bundle.manifest.graphs.values())
    installed = find_spec("openvino") and find_spec("onnxruntime")
    return bool(installed) and not as_exported and not has_gpu_backend(bundle)


def _precisions(bundle: Bundle) -> list[Precision]:
    """OpenVINO's, fastest first."""
    if bundle.has_int8:
        return ["int8"]
    # Other detectors may see nothing in the reference sequence, which then proves nothing.
    provable = bundle.manifest.architecture == "detr" and not os.environ.get("KEYHOP_NO_BF16")
    if provable and find_spec("openvino"):
        from keyhop.backends.open_vino import has_bf16

        if has_bf16():
            return ["bf16", "fp32"]
    return ["fp32"]


def _proved_openvino(bundle: Bundle, precision: Precision) -> Backend | None:
    """If it passes the reference sequence, which is run once for each bundle and kind of machine."""
    from keyhop.backends.open_vino import machine_key

    record = (
        cache_folder()
        / "openvino"
        / f"{fingerprint(bundle.manifest.checksums, precision, machine_key())}.txt"
    )
    backend = None
    if record.is_file():
        fault = record.read_text(encoding="utf-8")
    else:
        try:
            backend = open_backend(bundle, "openvino", precision)
            fault = _excess_at_first_size(backend, bundle, precision)
        except (KeyhopError, RuntimeError) as error:
            fault = first_line(error)
        with suppress(KeyhopError), replacing(record) as draft:  # A read-only cache only costs time.
            draft.write_text(fault, encoding="utf-8")
        if fault:
            log.info("OpenVINO in %s is passed over on this machine: %s.", precision, fault)
    return None if fault else backend or open_backend(bundle, "openvino", precision)


def _excess_at_first_size(backend: Backend, bundle: Bundle, precision: Precision) -> str:
    from keyhop.export.install import reference_excess  # Slow to import, and seldom needed.

    manifest = bundle.manifest.model_copy(deep=True)
    manifest.int8_strays = manifest.cpu_int8_strays or manifest.int8_strays
    del manifest.preprocessing.sizes[1:]
    return reference_excess(backend, Bundle(bundle.folder, manifest), precision) or ""
