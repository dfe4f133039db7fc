"""Every step runs, whatever fails before it. The results also go to build/gpu-check.json."""

import json
import shutil
import subprocess
import sys
import time
import traceback
from importlib.util import find_spec
from pathlib import Path

import torch

from gpu_check import kernels
from gpu_check.harness import Harness

BUILD = Path(__file__).parents[2] / "build"
SANITIZER_SECONDS = 90


class Skipped(Exception):
    pass


def require(*modules):
    if missing := [module for module in modules if not find_spec(module)]:
        raise Skipped(f"needs {', '.join(missing)}")


def sanitize(tool):
    if not (
        program := shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    ):
        raise Skipped("needs compute-sanitizer")
    # Without PyTorch's memory pool, each tensor's bounds are an allocation's.
    command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", program, "--tool", tool, "--error-exitcode", "9"]
    command += ["--kernel-name", "kns=keyhop", sys.executable, "-m", "gpu_check", "awkward"]
    finished = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=SANITIZER_SECONDS
    )
    if "Device not supported" in finished.stdout:
        raise Skipped("compute-sanitizer does not support this device")
    assert finished.returncode == 0, finished.stdout[-3000:]
    return finished.stdout.splitlines()[-1]


def check_backend():
    require("transformers", "cv2", "scipy")
    from gpu_check import modes

    return modes.check_backend("cuda")


def time_modes():
    require("transformers", "cv2", "scipy")
    from gpu_check import modes

    sources = modes.random_sources()
    backend = modes.TorchBackend(sources, "cuda", "fp16")
    return {**modes.time_modes(backend), "accurate": modes.time_accurate(backend, sources)}


def time_presets():
    require("timm", "torchvision", "cv2", "scipy")
    from gpu_check import presets

    return presets.time_presets()


def check_engines():
    require("tensorrt", "pycuda", "onnxruntime", "onnxscript", "transformers", "av", "pydantic")
    from gpu_check import engines

    return engines.check_engines()


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. Run this on a machine that has one, with a CUDA build of PyTorch.")
    torch.backends.cudnn.allow_tf32 = False  # The FP32 answers must be FP32.
    harness = Harness(BUILD / "libkeyhop_harness.so", BUILD / "libkeyhop_plugins.so")
    steps = {
        "awkward": lambda: kernels.check_awkward(harness),
        "captured": lambda: kernels.check_captured(harness),
        "memcheck": lambda: sanitize("memcheck"),
        "racecheck": lambda: sanitize("racecheck"),
        "kernel-speed": lambda: kernels.time_kernels(harness),
        "backend": check_backend,
        "mode-speed": time_modes,
        "presets": time_presets,
        "engines": check_engines,
    }
    results, failed = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}, []
    for name in sys.argv[1:] or steps:
        started = time.perf_counter()
        try:
            results[name] = steps[name]() or "passed"
        except Skipped as reason:
            results[name] = f"skipped: {reason}"
        except Exception:
            traceback.print_exc()
            results[name] = "FAILED"
            failed.append(name)
        print(
            f"{name} ({time.perf_counter() - started:.0f} s): {json.dumps(results[name], indent=1)}",
            flush=True,
        )
    if not sys.argv[1:]:
        (BUILD / "gpu-check.json").write_text(json.dumps(results, indent=2))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
