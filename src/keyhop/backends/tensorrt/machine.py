"""Finding the GPU, TensorRT and the plugin library. Each raises one line with its remedy."""

import ctypes
import importlib
import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from keyhop.errors import KeyhopError, first_line, install_command
from keyhop.operator_names import DEFORM_CONV, NAMESPACE, VERSION, WARP

log = logging.getLogger(__name__)

DRIVER_LIBRARY = "libcuda.so.1"
PLUGIN_LIBRARY = "libkeyhop_plugins.so"
SUPPORTED_VERSIONS = ((10, 3), (12,))
# CUDA's numbers for the two digits of the compute capability, and for the count of multiprocessors.
DEVICE_ATTRIBUTES = (75, 76, 16)


class Machine(BaseModel, frozen=True):
    """All that an engine depends on, but its graph. Boxes that agree on these can share engines."""

    gpu: str
    tensorrt: str
    plugins: str
    processor: str


def this_machine() -> Machine:
    gpu = gpu_name()
    tensorrt = import_tensorrt()
    import_cuda()
    plugins = load_plugins(tensorrt, plugin_library())
    return Machine(gpu=gpu, tensorrt=tensorrt.__version__, plugins=plugins, processor=os.uname().machine)


def gpu_name() -> str:
    """Of the first GPU that CUDA_VISIBLE_DEVICES allows. It asks the driver, so needs no package."""
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError as error:
        raise KeyhopError("There is no NVIDIA driver here. Install one, or use --backend cpu.") from error
    name = ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        raise KeyhopError(
            f"The NVIDIA driver finds no GPU (error {status}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    major, minor, units = values = [ctypes.c_int() for _ in DEVICE_ATTRIBUTES]
    for value, attribute in zip(values, DEVICE_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    # Jetsons of one generation share a name, so their multiprocessors tell them apart.
    return f"{name.value.decode()}, sm_{major.value}{minor.value}, {units.value} SMs"


def import_tensorrt() -> Any:
    tensorrt = _require("tensorrt", "TensorRT")
    least, beyond = SUPPORTED_VERSIONS
    if not least <= tuple(map(int, tensorrt.__version__.split(".")[:2])) < beyond:
        raise KeyhopError(f"This is TensorRT {tensorrt.__version__}. Install a version from 10.3 to 11.")
    return tensorrt


def import_cuda() -> tuple[Any, Any]:
    """pycuda, and NVIDIA's bindings for the graph capture that it lacks."""
    return _require("pycuda.driver", "pycuda"), _require("cuda.bindings.driver", "cuda-bindings")


def plugin_library() -> Path:
    if chosen := os.environ.get("KEYHOP_PLUGINS"):
        places = [Path(chosen)]
    else:
        # An editable install's own build, then where `cmake --install` puts it.
        places = [
            Path(__file__).parents[4] / "build" / PLUGIN_LIBRARY,
            Path(sys.prefix, "lib", PLUGIN_LIBRARY),
        ]
    for place in places:
        if place.is_file():
            return place.resolve()
    raise KeyhopError(
        f"The plugin library is missing ({chosen or PLUGIN_LIBRARY}). "
        "Run `keyhop build --plugins`, or set KEYHOP_PLUGINS to its path."
    )


@cache
def load_plugins(tensorrt: Any, library: Path) -> str:
    """Register them, and return the id of their sources."""
    remedy = "Build it again with `keyhop build --plugins`."
    try:
        build_id = ctypes.CDLL(str(library)).keyhopBuildId
    except (OSError, AttributeError) as error:
        raise KeyhopError(
            f"{library} is not keyhop's plugin library ({first_line(error)}). {remedy}"
        ) from error
    build_id.restype = ctypes.c_char_p
    registry = tensorrt.get_plugin_registry()
    registry.load_library(str(library))
    for name in (WARP, DEFORM_CONV):
        if registry.get_creator(name, str(VERSION), NAMESPACE) is None:
            raise KeyhopError(f"TensorRT finds no {name} in {library}. {remedy}")
    return str(build_id().decode())


@cache
def logger(tensorrt: Any) -> Any:
    """TensorRT keeps the first logger that it is given. Its errors wait in `errors`, to be quoted in ours."""

    class Logger(tensorrt.ILogger):
        def __init__(self) -> None:
            tensorrt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(tensorrt.ILogger.ERROR) and len(self.errors) < 3:
                self.errors.append(message)

    return Logger()


def failure(tensorrt: Any, what: str, remedy: str) -> KeyhopError:
    errors = logger(tensorrt).errors
    cause = " ".join("; ".join(errors).split()) or "it gave no reason"
    errors.clear()
    return KeyhopError(f"TensorRT could not {what} ({cause}). {remedy}")


def _require(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise KeyhopError(
            f"{package} cannot be imported ({first_line(error)}). "
            f"Run: {install_command('tensorrt')} (on a Jetson, see docs/tensorrt.md)"
        ) from error
