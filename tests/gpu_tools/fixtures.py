import ctypes
import importlib
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from gpu_check.harness import Harness
from gpu_tools import ROOT, built
from keyhop import KeyhopError
from keyhop.backends.tensorrt.machine import this_machine
from keyhop.bundle import Bundle
from keyhop.cli import main


@pytest.fixture(scope="session")
def driver():
    """The simulated driver, loaded under the real pycuda."""
    if shutil.which("nvidia-smi") or find_spec("pycuda"):
        pytest.skip("a real driver or pycuda is here, so the simulated one cannot load")
    library = ctypes.CDLL(str(built("nvidia/driver/libcuda.so.1")))
    sys.path.append(str(built("nvidia/pycuda")))
    # Lazily, as the simulation has only the functions that keyhop needs.
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    importlib.import_module("pycuda.driver")
    sys.setdlopenflags(flags)
    return library


@pytest.fixture
def simulated_gpu(driver, monkeypatch):
    """Lets `keyhop build` and the TensorRT backend run. Gives a reader of the driver's counters."""
    from gpu_tools import simulated_tensorrt

    monkeypatch.setitem(sys.modules, "tensorrt", simulated_tensorrt)
    monkeypatch.setenv("KEYHOP_PLUGINS", str(built("libkeyhop_plugins.so")))
    monkeypatch.setattr(
        "keyhop.export.engine.EngineBuilder.__init__", lambda self, *_: setattr(self, "timings", b"timed")
    )
    monkeypatch.setattr(
        "keyhop.export.engine.EngineBuilder.engine_from_onnx",
        lambda _, name, model, ranges: simulated_tensorrt.serialize(model, ranges),
    )
    return lambda name: ctypes.c_long.in_dll(driver, f"simulated{name}").value


@pytest.fixture
def real_gpu():
    try:
        this_machine()
        if "gpu_tools.simulated_tensorrt" in sys.modules:
            raise KeyhopError("The driver is the simulated one.")
    except KeyhopError as error:
        pytest.skip(f"needs a GPU with TensorRT: {error}")


@pytest.fixture
def build_engines(small_bundle, tmp_path):
    def build(*options):
        folder = shutil.copytree(small_bundle.folder, tmp_path / "with-engines")
        assert main(["build", str(folder), "--batch", "1", "--batch", "3", *options]) == 0
        return Bundle.open(folder)

    return build


@pytest.fixture(scope="session")
def emulated_plugins(tmp_path_factory, program):
    """The real plugin classes and kernels, compiled for the CPU."""
    folder = tmp_path_factory.mktemp("emulated")
    compile_library = [program("g++"), "-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-w"]
    compile_library += [
        f"-I{ROOT}/tests/plugins/emulation",
        f"-I{built('tensorrt-headers')}",
        '-DKEYHOP_BUILD_ID=""',
        "-xc++",
    ]
    sources = {
        "harness": [ROOT / "tests/gpu_check/harness.cpp"],
        "plugins": [*ROOT.glob("plugins/*.cu"), *ROOT.glob("plugins/*.cpp")],
    }
    for name, files in sources.items():
        subprocess.run([*compile_library, *files, "-o", folder / f"{name}.so"], check=True)
    return Harness(folder / "harness.so", folder / "plugins.so")
