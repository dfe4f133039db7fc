"""How one frame's objects in a lower precision differ from its objects in FP32."""

from collections import Counter

import numpy as np

from keyhop.boxes import best_pairs, iou
from keyhop.runtime.objects import CONFIDENT, Objects

SURE = 0.8
"""A score that merely crosses the threshold is no change: the detector's own do, from frame to frame."""


def sure_and_changed(found: Objects, truth: Objects) -> tuple[Counter[int], Counter[int]]:
    """By label: the objects that either is sure of, and those of them that the other does not report."""
    sure, changed = Counter[int](), Counter[int]()
    for ours, theirs in ((found, truth), (truth, found)):
        ours, theirs = ours[ours.scores >= SURE], theirs[theirs.scores >= CONFIDENT]
        missed = np.ones(len(ours), bool)
        missed[best_pairs(_overlap(ours, theirs), least=0.5)[0]] = False
        sure.update(ours.labels.tolist())
        changed.update(ours.labels[missed].tolist())
    return sure, changed


def drift(found: Objects, truth: Objects) -> float:
    """A smooth measure, from 0 to 1, that ranks small changes: the share of confidence that moved."""
    overlap = _overlap(found, truth)
    ours, theirs = found.scores**2, truth.scores**2
    shared = overlap * np.minimum(ours[:, None], theirs)
    return float(1 - 2 * shared[best_pairs(shared, least=1e-6)].sum() / max(ours.sum() + theirs.sum(), 1e-6))


def _overlap(first: Objects, second: Objects) -> np.ndarray:
    return iou(first.boxes[:, None], second.boxes) * (first.labels[:, None] == second.labels)
