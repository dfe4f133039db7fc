"""From an opaque detector's outputs to its objects."""

from collections.abc import Mapping

import numpy as np

from keyhop.backends import Backend
from keyhop.errors import KeyhopError
from keyhop.layout.reading import Reading
from keyhop.runtime.objects import Objects
from keyhop.runtime.pictures import Fitted
from keyhop.runtime.proposals import ranked, suppress_by_label

MOST_SURVIVORS = 1000
"""Of NMS. Only an untrained model or a threshold of 0 comes near it."""


def candidates_of(outputs: Mapping[str, np.ndarray], reading: Reading, weakest: float = -np.inf) -> Objects:
    """What one picture's outputs hold, with corners in the detector's own units, and labels unchecked.

    Those below `weakest` may be left out.
    """
    table, labels = outputs.get("candidates", np.empty(0)), None
    match reading.output:
        case "yolov8":
            boxes, scores = table[:4].T, table[4:].T
        case "yolov5":
            boxes, scores = table[:, :4], table[:, 5:]
        case "rtdetr":
            boxes, scores = table[:, :4], table[:, 4:]
        case "rows":
            boxes, scores, labels = table[:, :4], table[:, 4], table[:, 5]
        case "detr":
            boxes, scores = outputs["boxes"], outputs["scores"]
        case "lists":
            count = int(outputs["count"].item()) if "count" in outputs else None
            boxes, scores, labels = (outputs[name][:count] for name in ("boxes", "scores", "labels"))
    if reading.scores != "probabilities":
        from scipy.special import expit, softmax  # Slow to import.

        scores = expit(scores) if reading.scores == "sigmoid" else softmax(scores, axis=1)[:, :-1]
    if reading.output == "yolov5":
        scores = scores * (expit(table[:, 4:5]) if reading.scores == "sigmoid" else table[:, 4:5])
    if labels is None and (reading.output, reading.scores, reading.nms) == ("detr", "sigmoid", None):
        # These families rank every pair of a query and a class, and keep as many as they have queries.
        best = np.argpartition(-scores, len(boxes) - 1, axis=None)[: len(boxes)]
        queries, labels = np.divmod(best, scores.shape[1])
        boxes, scores = boxes[queries], scores[queries, labels]
    elif labels is None:
        # Finding the label is the slow part, and nearly all of a dense head's thousands of boxes are weak.
        weak = (highest := scores.max(1)) < weakest
        boxes, scores, labels = boxes[~weak], highest[~weak], scores[~weak].argmax(1)

    first, second = boxes[:, :2], boxes[:, 2:]
    match reading.box:
        case "cxcywh":
            first, second = first - second / 2, first + second / 2
        case "xywh":
            second = first + second
        case "yxyx":
            first, second = first[:, ::-1], second[:, ::-1]
    return Objects.detected(np.hstack([first, second]), scores, labels)


def ranked_candidates(backend: Backend, reading: Reading, picture: Fitted, weakest: float) -> Objects:
    """In unit coordinates of the frame, best first, before any NMS."""
    outputs = backend.run("detector", image=picture.pixels[None])
    found = candidates_of({name: backend.fetch(each)[0] for name, each in outputs.items()}, reading, weakest)
    found = ranked(found, weakest)
    # Padding rows have a score of 0 or a class of -1.
    found = found[(found.scores > 0) & (found.labels >= 0) & np.isfinite(found.boxes).all(1)]
    if len(found) and (found.labels.max() >= reading.classes or found.scores[0] > 1.001):
        raise KeyhopError(
            f"The detector gave classes up to {found.labels.max():g} and scores up to {found.scores[0]:.3g}, "
            f"with {reading.classes} labels. Check its labels, output and scores settings."
        )
    boxes = picture.unit_boxes(found.boxes, fractions=reading.units == "fractions")
    return Objects.detected(boxes, np.minimum(found.scores, 1), found.labels.astype(np.int32))


def detect_opaque(backend: Backend, reading: Reading, picture: Fitted, weakest: float) -> Objects:
    found = ranked_candidates(backend, reading, picture, weakest)
    if reading.nms and len(found):
        found = suppress_by_label(found, reading.nms, MOST_SURVIVORS)
    return Objects.detected(found.boxes.clip(0, 1), found.scores, found.labels)
