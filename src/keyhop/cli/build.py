"""Build a bundle's TensorRT engines for this GPU, and install them once they pass its reference sequence."""

import argparse
import logging
from functools import partial
from pathlib import Path

from keyhop.cli.model_arguments import add_model_arguments, detector_settings
from keyhop.errors import KeyhopError
from keyhop.options import MOST_BATCH, Precision

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="?", metavar="BUNDLE|MODEL", help="a bundle's folder, or a model to export first")
    add(
        "--precision",
        choices=("fp32", "fp16", "int8"),
        help="default: int8 if the bundle is calibrated for it, else fp16",
    )
    add("--profile", metavar="NAME|FILE.yaml", help="orin, t4, l4 or your own (default: by the GPU's name)")
    add("--batch", type=int, action="append", metavar="N", help="a batch size to build for; may be repeated")
    add(
        "--plugins",
        action="store_true",
        help="only compile the plugins, which needs no GPU (default: do so if they are missing)",
    )
    add_model_arguments(parser, runs=False).add_argument(
        "--bundle", type=Path, metavar="DIR", help="the same as BUNDLE"
    )


def run(parsed: argparse.Namespace) -> int:
    from keyhop.backends.tensorrt.machine import gpu_name, import_tensorrt, this_machine
    from keyhop.export.build_profiles import named_profile, profile_for_gpu
    from keyhop.export.plugins import compile_plugins, ensure_plugins
    from keyhop.pipeline import find_bundle

    folder, model = _source(parsed)
    if parsed.plugins:
        if folder or model:
            raise KeyhopError("--plugins builds no engines. Leave it out, or leave out the bundle or model.")
        print(compile_plugins())
        return 0
    chosen = named_profile(parsed.profile) if parsed.profile else None
    if not all(1 <= batch <= MOST_BATCH for batch in parsed.batch or []):
        raise KeyhopError(f"--batch is {parsed.batch}. Give sizes from 1 to {MOST_BATCH}.")
    # What is quick to check comes first: a bundle in hand, the machine, and only then compiling or exporting.
    find = partial(
        find_bundle, folder, model, parsed.size, parsed.weights, settings=detector_settings(parsed)
    )
    bundle = find() if folder else None
    gpu_name()
    import_tensorrt()
    ensure_plugins()
    machine = this_machine()
    from keyhop.export.install import install_engines

    bundle = bundle or find()
    precision: Precision = parsed.precision or ("int8" if bundle.has_int8 else "fp16")
    bundle.require(precision)
    profile = chosen or profile_for_gpu(machine.gpu)
    profile = profile.model_copy(update={"batches": parsed.batch or profile.batches})
    log.info("Building %s engines for %s, batches %s", precision, machine.gpu, profile.batches)
    print(install_engines(bundle, machine, precision, profile))
    return 0


def _source(parsed: argparse.Namespace) -> tuple[Path | None, str | None]:
    """The bundle's folder or the model's name."""
    from keyhop.detectors.settings import is_onnx_model

    if parsed.source is None:
        return parsed.bundle, parsed.model
    if parsed.bundle or parsed.model:
        raise KeyhopError("Name the bundle or the model once, with or without its option.")
    path = Path(parsed.source)
    is_hub_name = not path.exists() and len(path.parts) == 2 and not (path.anchor or path.parent.exists())
    is_model = is_hub_name or is_onnx_model(parsed.source) or (path / "config.json").exists()
    return (None, parsed.source) if is_model else (path, None)
