"""Any Python function as the detector."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keyhop.backends import Backend, open_backend
from keyhop.backends.hosted import HostedDetector
from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError, first_line
from keyhop.layout import is_preset
from keyhop.layout.reading import MODES, Reading
from keyhop.options import BackendName, Precision
from keyhop.runtime.voting import VOTING

UNNAMED = "object"
UNLISTED_CLASSES = 10_000
FORMS = (
    "Return rows of x1, y1, x2, y2 in pixels, with or without a score and a class; "
    "or (boxes, scores, labels); or a dict of those three; or supervision's Detections."
)


class FunctionDetector:
    """Stands in for a detector's graph.

    With no `labels`, a class is named by its number, and names take places in `self.labels` as they turn up.
    """

    def __init__(self, function: Callable[[np.ndarray], Any], labels: list[str] | None) -> None:
        self.labels = labels or list(map(str, range(UNLISTED_CLASSES)))
        self._function = function
        self._open = labels is None
        self._indices = {name: index for index, name in reversed(list(enumerate(labels or [])))}
        # Few detectors may be called from two threads at once.
        self._lock = threading.Lock()

    def __call__(self, image: np.ndarray) -> dict[str, np.ndarray]:
        """From a batch of one uint8 RGB picture to outputs in the `lists` format."""
        with self._lock:
            # A copy, since many functions draw on their picture.
            returned = self._function(image[0].copy())
            try:
                boxes, scores, labels = _columns(returned)
            except (TypeError, ValueError, KeyError, IndexError) as error:
                raise KeyhopError(
                    f"Cannot read the {type(returned).__name__} that the detector returned "
                    f"({first_line(error)}). {FORMS}"
                ) from error
            indices = np.array([self._index(label) for label in labels], np.float32)
        return {"boxes": boxes[None], "scores": scores[None], "labels": indices[None]}

    def _index(self, label: str | float | None) -> int:
        if label is None:
            label = 0 if len(self.labels) == 1 else UNNAMED
        if not isinstance(label, str):
            # A number cannot take a place that a name has been given.
            if label % 1 or not (len(self._indices) if self._open else 0) <= label < len(self.labels):
                raise KeyhopError(f"The detector gave the class {label:g}. Give labels that hold its name.")
            return int(label)
        if label not in self._indices:
            if not self._open or len(self._indices) == len(self.labels):
                raise KeyhopError(f"The detector gave the label {label!r}. Give labels that hold it.")
            self.labels[self._indices.setdefault(label, len(self._indices))] = label
        return self._indices[label]


def open_function(
    function: Callable[[np.ndarray], Any],
    labels: list[str] | None,
    memory: Bundle,
    backend: BackendName,
    precision: Precision | None,
) -> tuple[Bundle, Backend]:
    """The function in place of any detector that the bundle has. Nothing on disk is changed."""
    if is_preset(memory.manifest.architecture):
        raise KeyhopError("A preset's memory reads its own detector's features. Leave out the bundle.")
    detector = FunctionDetector(function, labels)
    changes = {
        "architecture": "opaque",
        "modes": list(MODES),
        "sampling": VOTING,
        "reading": Reading(classes=len(detector.labels)),
        "labels": detector.labels,
    }

    def with_heavy(graph: str) -> Bundle:
        return Bundle(memory.folder, memory.manifest.model_copy(update=changes | {"heavy_graphs": [graph]}))

    # A backend loads its first heavy graph at once, so it is not told of the detector.
    graphs = open_backend(with_heavy("remember"), backend, precision)
    return with_heavy("detector"), HostedDetector(graphs, detector)


def _columns(returned: Any) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    if hasattr(returned, "xyxy"):
        names = getattr(returned, "data", None)
        labels = (
            names["class_name"] if isinstance(names, dict) and "class_name" in names else returned.class_id
        )
        parts = [returned.xyxy, returned.confidence, labels]
    elif isinstance(returned, Mapping):
        parts = [returned["boxes"], returned.get("scores"), returned.get("labels")]
    elif isinstance(returned, tuple) and len(returned) in (2, 3) and _is_table(returned[0]):
        parts = [*returned, None][:3]
    else:
        rows = _listed(returned)
        if len(widths := {len(row) for row in rows}) > 1 or not widths <= {4, 5, 6}:
            raise ValueError(f"its rows hold {max(widths)} values")
        parts = [[row[:4] for row in rows]]
        parts += [
            [row[column] for row in rows] if max(widths, default=0) > column else None for column in (4, 5)
        ]
    boxes = np.array(_listed(parts[0]), np.float32)
    boxes = boxes if len(boxes) else boxes.reshape(0, 4)
    scores = np.ones(len(boxes), np.float32) if parts[1] is None else np.array(_listed(parts[1]), np.float32)
    labels = [None] * len(boxes) if parts[2] is None else _listed(parts[2])
    if boxes.shape != (len(labels), 4) or scores.shape != (len(labels),):
        raise ValueError(f"it has boxes of {boxes.shape}, scores of {scores.shape} and {len(labels)} labels")
    if ((scores < 0) | (scores > 1)).any():
        raise ValueError("its scores are not from 0 to 1")
    return boxes, scores, [each if each is None or isinstance(each, str) else float(each) for each in labels]


def _is_table(values: Any) -> bool:
    rows = _listed(values)
    return not rows or np.ndim(rows[0]) == 1


def _listed(values: Any) -> list[Any]:
    """A tensor's `tolist` works on any device, with or without a gradient."""
    return list(values.tolist() if hasattr(values, "tolist") else values)
