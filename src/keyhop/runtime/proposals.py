"""NMS, after a detector that has none and between the graphs of a two-stage one."""

import cv2
import numpy as np

from keyhop.boxes import sizes
from keyhop.models.constants import PADDING_LOGIT, PROPOSAL_OVERLAP
from keyhop.runtime.objects import Objects

DETECTION_OVERLAP = 0.5
MOST_DETECTIONS = 100


def suppress(boxes: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """Greedy NMS: the positions of the first `most` survivors among `boxes`, which come best first."""
    rectangles = np.concatenate([boxes[:, :2], sizes(boxes)], axis=1).astype(float)
    count = 2 * most
    while True:
        # No box depends on a later one, so a start of the list that has enough survivors will do.
        start = rectangles[:count]
        ranks = np.arange(len(start), 0, -1, dtype=np.float32)
        kept = np.array(cv2.dnn.NMSBoxes(start, ranks, 0, overlap), np.intp)  # type: ignore[arg-type]
        if len(kept) >= most or count >= len(boxes):
            return kept[:most]
        count *= 2


def suppress_by_label(found: Objects, overlap: float, most: int) -> Objects:
    """Each label's boxes are moved apart from the others', so that one pass serves all."""
    return found[suppress(found.boxes.clip(-1, 2) + 4.0 * found.labels[:, None], overlap, most)]


def ranked(found: Objects, weakest: float) -> Objects:
    """Those that score at least `weakest`, best first."""
    strong = np.flatnonzero(found.scores >= weakest)
    return found[strong[np.argsort(-found.scores[strong], kind="stable")]]


def choose_proposals(boxes: np.ndarray, logits: np.ndarray, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """From the RPN's candidates to boxes [slots, 4], and a mask of those that are not padding."""
    boxes = boxes[(logits > PADDING_LOGIT) & (sizes(boxes) > 0).all(-1)]
    kept = suppress(boxes, PROPOSAL_OVERLAP, slots)
    proposals = np.zeros((slots, 4), np.float32)
    proposals[: len(kept)] = boxes[kept]
    return proposals, (np.arange(slots) < len(kept)).astype(np.float32)


def choose_detections(found: Objects, weakest: float) -> Objects:
    return suppress_by_label(ranked(found, weakest), DETECTION_OVERLAP, MOST_DETECTIONS)
