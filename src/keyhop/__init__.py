"""Detect objects in every frame of a video while running the full detector on few of them.

for frame in keyhop.detect("clip.mp4"):
    print(frame.time, frame.detections)
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from keyhop.errors import KeyhopError

if TYPE_CHECKING:
    from keyhop.pipeline import Pipeline, detect
    from keyhop.results import Detection, FrameResult
    from keyhop.video.sources import Source, find_sources

__all__ = ["Detection", "FrameResult", "KeyhopError", "Pipeline", "Source", "detect", "find_sources"]

# ONNX Runtime reads this as it is imported. Its own switch comes too late to stop it reporting home.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Loaded on first use, so that `keyhop --help` does not wait for FFmpeg and NumPy.
_HOMES = {
    "Detection": "results",
    "FrameResult": "results",
    "Pipeline": "pipeline",
    "detect": "pipeline",
    "Source": "video.sources",
    "find_sources": "video.sources",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'keyhop' has no attribute {name!r}")
    return getattr(importlib.import_module(f"keyhop.{_HOMES[name]}"), name)
