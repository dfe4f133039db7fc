"""How closely carried boxes agree with the detector's, with no labels and no further library."""

import numpy as np

from keyhop.boxes import best_pairs, iou
from keyhop.runtime.objects import CONFIDENT, Objects

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def match_counts(found: Objects, truth: Objects) -> np.ndarray:
    """Confident boxes matched at each IoU threshold, then the mean of both counts. Sum it over frames."""
    ours, theirs = (objects.boxes[objects.scores >= CONFIDENT] for objects in (found, truth))
    overlap = iou(ours[:, None], theirs)
    matched = overlap[best_pairs(overlap, least=IOU_THRESHOLDS[0])]
    return np.append((matched[:, None] >= IOU_THRESHOLDS).sum(0), (len(ours) + len(theirs)) / 2)


def f1_scores(counts: np.ndarray) -> tuple[float, float]:
    """F1 in percent at IoU 0.5, and averaged over 0.5 to 0.95."""
    scores = 100 * counts[:-1] / max(counts[-1], 1)
    return float(scores[0]), float(scores.mean())
