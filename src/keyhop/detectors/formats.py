"""Which of a detector's outputs is which, and the formats that their shapes allow."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from keyhop.detectors.settings import Role
from keyhop.layout.reading import Output

Outputs = Mapping[str, np.ndarray]

CONVENTIONS: dict[Output, dict[str, Any]] = {
    "yolov8": {"box": "cxcywh", "units": "pixels", "scores": "probabilities", "nms": 0.7},
    "yolov5": {"box": "cxcywh", "units": "pixels", "scores": "probabilities", "nms": 0.45},
    "rtdetr": {"box": "cxcywh", "units": "fractions", "scores": "probabilities", "nms": "off"},
    "rows": {"box": "xyxy", "units": "pixels", "scores": "probabilities"},
    "detr": {"box": "cxcywh", "units": "fractions", "nms": "off"},
    "lists": {"scores": "probabilities"},
}
"""What naming a format also says. The rest has to be stated."""
CONTENTS: dict[Output, str] = {
    "yolov8": "each column is a box and a score for each class",
    "yolov5": "each row is a box, an objectness and a score for each class",
    "rtdetr": "each row is a box and a score for each class",
    "rows": "each row is a box, a score and a class",
    "detr": "boxes, and a score for each class",
    "lists": "boxes, scores and classes",
}
_NAMED: dict[Role, str] = {
    "count": r"^(num|valid|count)",
    "boxes": r"box|^dets$",
    "scores": r"score|logit|conf|prob",
    "labels": r"label|class",
}


def fitting_formats(
    outputs: Outputs, classes: int, names: Mapping[Role, str]
) -> dict[Output, dict[Role, str]]:
    """Each format that these batched outputs could be in, with the output that has each role."""
    found: dict[Output, dict[Role, str]] = {}
    tables = [name for name, each in outputs.items() if each.ndim == 3]
    whole = names.get("candidates") or (tables[0] if len(tables) == 1 else None)
    if whole in tables and "boxes" not in names:
        _, rows, columns = outputs[whole].shape
        fits: dict[Output, bool] = {
            "yolov8": rows == 4 + classes,
            "yolov5": columns == 5 + classes,
            "rtdetr": columns == 4 + classes,
            "rows": columns == 6,
        }
        found = {output: {"candidates": whole} for output, fit in fits.items() if fit}

    def pick(role: Role, shaped: list[str]) -> str | None:
        """The one that the user named, the only one of its shape, or the only one named like it."""
        if role in names:
            return names[role] if names[role] in shaped else None
        shaped = [name for name in shaped if name not in names.values()]
        named = [name for name in shaped if _role_by_name(name) == role]
        return next((each[0] for each in (shaped, named) if len(each) == 1), None)

    if "candidates" in names or not (boxes := pick("boxes", [n for n in tables if outputs[n].shape[2] == 4])):
        return found
    length = outputs[boxes].shape[:2]
    others = {name: each for name, each in outputs.items() if name != boxes}
    widths = [(*length, classes), (*length, classes + 1)]
    flat = [name for name, each in others.items() if each.shape == length]
    if logits := pick("scores", [name for name, each in others.items() if each.shape in widths]):
        found["detr"] = {"boxes": boxes, "scores": logits}
    scores = pick("scores", [name for name in flat if others[name].dtype.kind == "f"])
    if scores and (labels := pick("labels", [name for name in flat if name != scores])):
        found["lists"] = {"boxes": boxes, "scores": scores, "labels": labels}
        counts = [name for name in others if name == names.get("count") or _role_by_name(name) == "count"]
        if count := pick("count", [name for name in counts if others[name].size == length[0]]):
            found["lists"]["count"] = count
    return found


def _role_by_name(name: str) -> Role | None:
    return next((role for role, pattern in _NAMED.items() if re.search(pattern, name.lower())), None)
