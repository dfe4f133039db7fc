import os
import re
import subprocess
import sys

from gpu_tools import ROOT, built


def test_the_documented_install_resolves_for_jetpack_6():
    """pycuda has no wheels, so it is given apart. All the rest must have them."""
    built("nvidia/pycuda")
    extras = re.search(r"pip install '\.\[(tensorrt,\w+)\]'", (ROOT / "docs/tensorrt.md").read_text())[1]
    target = ["--python-version", "3.10", "--python-platform", "aarch64-manylinux_2_35"]
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        ROOT / "pyproject.toml",
        *target,
        "--no-annotate",
        "--no-header",
    ]
    command += ["--only-binary", ":all:", "--no-binary", "pycuda", "--no-binary", "keyhop"]
    command += [f"--extra={extra}" for extra in extras.split(",")]
    # pycuda's setup script looks for the toolkit beside nvcc, even to list its dependencies.
    environment = {**os.environ, "PATH": f"{built('nvidia/cuda')}/bin:{os.environ['PATH']}"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    pins = dict(line.split("==") for line in finished.stdout.split())
    assert pins["cuda-bindings"].startswith("12.") and {"av", "onnx", "pycuda"} <= pins.keys()
    assert not {"tensorrt", "torch", "onnxruntime"} & pins.keys()
