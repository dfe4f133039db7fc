"""The settings that an ONNX file states itself, in its metadata."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keyhop.detectors.label_files import listed_labels
from keyhop.detectors.settings import DetectorSettings, checked_settings
from keyhop.errors import KeyhopError, first_line

OWN_KEY = "keyhop"
"""Holds any of keyhop's settings, as JSON."""
ULTRALYTICS_GREY = 114


def input_settings(metadata: Mapping[str, str], path: Path) -> DetectorSettings:
    """All that can be known before the model has run."""
    fields: dict[str, Any] = {}
    if "names" in metadata:
        fields["labels"] = listed_labels(_literal(metadata, "names", path), f"{path}: names in its metadata")
    if _is_from_ultralytics(metadata):
        if (task := metadata.get("task", "detect")) != "detect":
            raise KeyhopError(
                f"{path} was exported for the task {task!r}. Give a model whose task is detect."
            )
        fields |= {"color": "rgb", "scale": 1 / 255, "antialias": False}
        if isinstance(sides := _literal(metadata, "imgsz", path), list | tuple) and len(sides) == 2:
            fields["size"] = f"{sides[1]}x{sides[0]}"
    settings = checked_settings(fields, f"{path}: its metadata")
    if OWN_KEY not in metadata:
        return settings
    origin = f"{path}: {OWN_KEY} in its metadata"
    if not isinstance(own := _literal(metadata, OWN_KEY, path), dict):
        raise KeyhopError(f"{origin} is not a JSON object. Correct it or remove it.")
    if "labels" in own:
        own["labels"] = listed_labels(own["labels"], origin)
    return checked_settings(own, origin).over(settings)


def output_settings(metadata: Mapping[str, str], path: Path, fitting: list[str]) -> DetectorSettings:
    """What Ultralytics' metadata says of a model whose output has the shape of the `fitting` formats."""
    if not _is_from_ultralytics(metadata):
        return DetectorSettings()
    arguments = _literal(metadata, "args", path)
    has_nms = isinstance(arguments, dict) and arguments.get("nms") is True
    is_final = has_nms or metadata.get("end2end") == "True"
    about = f"{metadata.get('head')} {metadata.get('description')}".lower()
    fields: dict[str, Any] = {"resize": "letterbox", "pad": ULTRALYTICS_GREY}
    if "rtdetr" in about.replace("-", "") or fitting == ["rtdetr"]:
        # Its RT-DETR stretches, and its releases differ in what their rows hold.
        fields = {"resize": "stretch", "box": "cxcywh", "units": "fractions", "nms": "off"}
        fields["output"] = fitting[0] if len(fitting) == 1 else None
    elif is_final and "rows" in fitting:
        fields |= {"output": "rows", "nms": "off"}
    elif fitting == ["yolov5"] or (fitting[:1] == ["yolov8"] and "rows" not in fitting):
        fields["output"] = fitting[0]
    return DetectorSettings(**fields)


def _is_from_ultralytics(metadata: Mapping[str, str]) -> bool:
    """YOLOv5 names no author."""
    return metadata.get("author") == "Ultralytics" or {"names", "stride"} <= metadata.keys()


def _literal(metadata: Mapping[str, str], key: str, path: Path) -> Any:
    """Ultralytics writes Python's literals, and others JSON."""
    if key not in metadata:
        return None
    try:
        return json.loads(metadata[key])
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(metadata[key])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        if key == "args":
            return None  # It may quote objects. Whatever it would have settled is then asked for.
        raise KeyhopError(
            f"{path}: {key} in its metadata cannot be read ({first_line(error)}). Export it again."
        ) from error
