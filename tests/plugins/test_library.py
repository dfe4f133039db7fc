import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gpu_tools import ROOT, built, run_beside
from keyhop.operator_names import DEFORM_CONV, WARP

FIELDS = {WARP: {"motion_scale": 0.125}, DEFORM_CONV: {"stride": 2, "padding": 3, "dilation": 4}}


@pytest.mark.parametrize("version", ["10", "11"])
def test_the_real_registry_loads_it_and_each_field_survives_serializing(version):
    script = Path(__file__).with_name("round_trip.py")
    libraries = built("libkeyhop_plugins.so"), built("libkeyhop_harness.so")
    report = json.loads(run_beside(f"lean{version}", script, *libraries, json.dumps(FIELDS)))
    assert report["version"].startswith(version) and report["fields"] == FIELDS


def test_it_holds_code_for_each_gpu_and_links_against_no_tensorrt():
    library = built("libkeyhop_plugins.so").read_bytes()
    assert set(re.findall(rb"-arch sm_(\d+)", library)) >= {b"75", b"80", b"86", b"87", b"89", b"90"}
    assert b"libnvinfer" not in library


def test_cmake_says_what_is_missing(program, tmp_path):
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    hidden = [
        f"-DCMAKE_FIND_ROOT_PATH={tmp_path}",
        "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY",
        "-DCMAKE_CUDA_COMPILER=nvcc",
    ]
    finished = subprocess.run(
        [program("cmake"), "-S", tmp_path, "-B", tmp_path / "build", *hidden], capture_output=True, text=True
    )
    assert (
        finished.returncode
        and "headers are missing" in finished.stderr
        and "TENSORRT_ROOT" in finished.stderr
    )
