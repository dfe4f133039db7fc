"""Arithmetic on x1, y1, x2, y2 boxes, held in arrays of shape [..., 4]."""

import numpy as np


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0)


def shifted(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return boxes + np.concatenate([offsets, offsets], axis=-1)


def grown(boxes: np.ndarray, factor: float) -> np.ndarray:
    margin = sizes(boxes) * (factor - 1) / 2
    return boxes + np.concatenate([-margin, margin], axis=-1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, broadcast: pass `first[:, None]` for every pair."""
    # Axis by axis, as NumPy is several times slower along a last axis of two.
    width, height = (
        np.maximum(
            np.minimum(first[..., axis + 2], second[..., axis + 2])
            - np.maximum(first[..., axis], second[..., axis]),
            0,
        )
        for axis in (0, 1)
    )
    overlap = width * height
    return overlap / np.maximum(sizes(first).prod(-1) + sizes(second).prod(-1) - overlap, 1e-12)


def coverage(boxes: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[rows, columns]: the share of each cell of the unit square that unit `boxes` cover, at most 1."""

    def spans(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
        cells = np.arange(count, dtype=np.float32)
        return (
            np.minimum(ends[:, None] * count, cells + 1) - np.maximum(starts[:, None] * count, cells)
        ).clip(0)

    covered = spans(boxes[:, 1], boxes[:, 3], rows).T @ spans(boxes[:, 0], boxes[:, 2], columns)
    return np.minimum(covered, 1, dtype=np.float32)


def best_pairs(affinity: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the one-to-one pairing with the most affinity, no pair below `least`."""
    allowed = affinity >= least
    if (allowed.sum(0) <= 1).all() and (allowed.sum(1) <= 1).all():
        rows, columns = np.nonzero(allowed)
        return rows, columns
    from scipy.optimize import linear_sum_assignment  # Slow to import, and a first frame never needs it.

    rows, columns = linear_sum_assignment(np.where(allowed, affinity, 0), maximize=True)
    good = allowed[rows, columns]
    return rows[good], columns[good]
