"""What this machine can run, and what to do about the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from keyhop.backends.tensorrt import machine
from keyhop.backends.tensorrt.store import find_engines, load_engines
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError, install_command, require_extra


@dataclass(frozen=True)
class Finding:
    subject: str
    sound: bool
    text: str
    """What was found, or the fault and its remedy."""


NEEDS = {
    "cpu": ["ONNX Runtime"],
    "openvino": ["ONNX Runtime", "OpenVINO"],
    "cuda": ["driver", "ONNX Runtime", "CUDA provider"],
    "tensorrt": ["driver", "TensorRT", "pycuda", "plugins", "engines"],
    "torch": ["PyTorch"],
}


def examine(open_bundle: Callable[[], Bundle] | None) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "driver": machine.gpu_name,
        "TensorRT": lambda: str(machine.import_tensorrt().__version__),
        "pycuda": _pycuda,
        "plugins": _plugins,
        "ONNX Runtime": _onnx_runtime,
        "OpenVINO": _openvino,
        "CUDA provider": _cuda_provider,
        "PyTorch": _pytorch,
    }
    if open_bundle:
        checks |= {"bundle": lambda: _bundle(open_bundle()), "engines": lambda: _engines(open_bundle())}
    for subject, check in checks.items():
        try:
            yield Finding(subject, True, check())
        except KeyhopError as error:
            yield Finding(subject, False, str(error))


def usable_backends(findings: list[Finding]) -> list[str]:
    faults = {finding.subject for finding in findings if not finding.sound}
    return [name for name, needs in NEEDS.items() if faults.isdisjoint([*needs, "bundle"])]


def _pycuda() -> str:
    pycuda, _ = machine.import_cuda()
    major, minor, _ = pycuda.get_version()
    return f"built for CUDA {major}.{minor}, with cuda-bindings {version('cuda-bindings')}"


def _plugins() -> str:
    library = machine.plugin_library()
    try:
        tensorrt = machine.import_tensorrt()
    except KeyhopError as error:
        raise KeyhopError(f"{library} is there, but cannot be tried until TensorRT is.") from error
    return f"{library}, build {machine.load_plugins(tensorrt, library)[:12]}"


def _onnx_runtime() -> str:
    require_extra("cpu", "Running without TensorRT", "onnxruntime")
    if _is_installed("onnxruntime") and _is_installed("onnxruntime-gpu"):
        raise KeyhopError(
            "onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, then install one."
        )
    import onnxruntime

    return f"{onnxruntime.__version__}, listing {', '.join(onnxruntime.get_available_providers())}"


def _openvino() -> str:
    require_extra("cpu", "The OpenVINO backend", "openvino", "onnxruntime")
    from keyhop.backends.open_vino import has_bf16

    return f"{version('openvino')}, on a CPU {'with' if has_bf16() else 'without'} bf16"


def _cuda_provider() -> str:
    if not _is_installed("onnxruntime-gpu"):
        raise KeyhopError(
            f"It is not installed. To have it: pip uninstall onnxruntime; {install_command('gpu')}"
        )
    import onnx.parser

    from keyhop.backends.onnx_runtime import CUDA, open_session

    trivial = '<ir_version: 9, opset_import: ["" : 19]> trial (float[1] x) => (float[1] y) { y = Relu(x) }'
    if (
        CUDA
        not in open_session(
            onnx.parser.parse_model(trivial).SerializeToString(), cuda=True, all_cores=False
        ).get_providers()
    ):
        raise KeyhopError(
            "It is listed, but does not start. Install the CUDA and cuDNN that onnxruntime-gpu asks for."
        )
    return "it starts"


def _pytorch() -> str:
    require_extra("export", "Exporting a model", "torch", "transformers")
    return f"{version('torch')}, with transformers {version('transformers')}"


def _bundle(bundle: Bundle) -> str:
    return f"{bundle.folder} is whole, for fp32{', fp16 and int8' if bundle.has_int8 else ' and fp16'}"


def _engines(bundle: Bundle) -> str:
    try:
        this = machine.this_machine()
    except KeyhopError as error:
        raise KeyhopError(
            "They cannot be checked until the driver, TensorRT, pycuda and the plugins work."
        ) from error
    label = find_engines(bundle, this, None)
    load_engines(bundle, label)
    return f"{label.path_in(bundle).name} is whole, and fits this machine"


def _is_installed(package: str) -> bool:
    try:
        return bool(version(package))
    except PackageNotFoundError:
        return False
