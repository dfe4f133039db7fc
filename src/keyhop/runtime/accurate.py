"""Accurate mode on a DETR: what the host does around the graphs."""

from collections.abc import Sequence

import numpy as np

from keyhop.boxes import centres, iou, shifted
from keyhop.runtime.carry import box_offsets
from keyhop.runtime.objects import Objects

FEATURE_STRIDE = 32
SAME_OBJECT = 0.5


def walk(boxes: np.ndarray, fields: Sequence[np.ndarray]) -> np.ndarray:
    """[1 + steps, N, 4]: the boxes as they are, and after each field has moved them."""
    path = [boxes]
    for field in fields:
        path.append(shifted(path[-1], box_offsets(path[-1], field)))
    return np.stack(path)


def cell_shifts(rows: int, columns: int, fields: Sequence[np.ndarray]) -> np.ndarray:
    """[1 + steps, 2, rows, columns]: how far each cell's content has moved, in cells, y then x.

    What leaves the picture stops at its last cell, where there are still features to read.
    """
    corners = np.indices((rows, columns), np.float32)[::-1].reshape(2, -1).T
    counts = np.array([columns, rows], np.float32)
    path = walk(np.hstack([corners / counts, (corners + 1) / counts]), fields)
    moves = (centres(path) * counts - 0.5).clip(0, counts - 1) - corners
    return moves.transpose(0, 2, 1)[:, ::-1].reshape(-1, 2, rows, columns)


def merge(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, frames: np.ndarray, weakest: float) -> Objects:
    """One object from the nodes that speak of it. `frames` says which frame each node came from.

    The strongest node absorbs the closest one of each other frame. Nodes of one frame never absorb
    each other, so people who overlap stay apart, as they would not under plain suppression.
    """
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] >= weakest]
    boxes, scores, labels, frames = boxes[order].clip(0, 1), scores[order], labels[order], frames[order]
    overlaps = iou(boxes[:, None], boxes)
    of_frame = frames == np.unique(frames)[:, None]
    free, seeds = np.ones(len(boxes), bool), []
    for seed in range(len(boxes)):
        if free[seed]:
            candidates = of_frame * (overlaps[seed] * free)
            candidates[:, frames == frames[seed]] = 0
            members = candidates.argmax(1)[candidates.max(1) >= SAME_OBJECT]
            free[members] = free[seed] = False
            seeds.append(seed)
    return Objects.detected(boxes[seeds], scores[seeds], labels[seeds])
