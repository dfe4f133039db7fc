"""NVIDIA's real libraries, as far as they go with no GPU, and stand-ins for the rest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def built(name):
    if not (BUILD / name).exists():
        pytest.skip(f"needs build/{name}, from `make nvidia-tools`")
    return BUILD / name


def run_beside(tool, *arguments):
    """Python with one of the TensorRTs on its path, in a process of its own, since they clash."""
    environment = {**os.environ, "PYTHONPATH": str(built(f"nvidia/{tool}"))}
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout
