"""The ImageNet VID protocol as FGFA's evaluator has it, with its splits by motion."""

import numpy as np

from keyhop.boxes import iou, sizes
from keyhop.evaluation.pool import Pool, overlapping

PROTOCOL = "ImageNet VID as in FGFA, with motion IoU computed from the labels"
PIXEL_TOLERANCE = 10
MOTION_REACH = 10
FAST_BELOW, SLOW_ABOVE = 0.7, 0.9
SPEEDS = ("slow", "medium", "fast", "unknown")
SPLITS = {"map": SPEEDS, "slow": ("slow",), "medium": ("medium",), "fast": ("fast",)}


def vid_accuracy(pool: Pool) -> dict[str, float | None]:
    """mAP in percent over all boxes and in each split, or None for a split that holds no box."""
    truth, found = _inclusive(pool.truth), _inclusive(pool.found)
    motion = _motion_iou(truth)
    speeds = np.select([motion > SLOW_ABOVE, motion >= FAST_BELOW, motion < FAST_BELOW], [0, 1, 2], 3)
    matches, nearest, present = _match(found, truth, speeds)
    ranked = np.lexsort([-found["score"], found["class"]])
    by_class = np.split(ranked, np.searchsorted(found["class"][ranked], np.arange(1, len(pool.classes))))
    report: dict[str, float | None] = {}
    for split, members in SPLITS.items():
        inside = np.isin(SPEEDS, members)
        wanted = inside[speeds] & ~truth["ignored"]
        hits = (matches >= 0) & wanted[matches]
        share = wanted.sum() / max(1, (~truth["ignored"]).sum())
        misses = (matches < 0) * _miss_weights(nearest, present, inside, share)
        counts = np.bincount(truth["class"][wanted], minlength=len(pool.classes))
        scores = [
            _area_under_envelope(hits[rows], misses[rows], count)
            for rows, count in zip(by_class, counts, strict=True)
            if count
        ]
        report[split] = 100 * float(np.mean(scores)) if scores else None
    return report


def _motion_iou(truth: np.ndarray) -> np.ndarray:
    """Each box's mean IoU with its own track on the ten frames either side, or NaN if it has none there."""
    order = np.lexsort([truth[column] for column in ("frame", "track", "class", "video")])
    rows = truth[order]
    boxes = rows["box"].copy()
    totals, counts = np.zeros((2, len(rows)))
    for step in range(1, MOTION_REACH + 1):
        early, late = slice(None, -step), slice(step, None)
        near = (rows["frame"][late] - rows["frame"][early] <= MOTION_REACH) & (rows["track"][early] >= 0)
        for column in ("track", "class", "video"):
            near &= rows[column][early] == rows[column][late]
        overlaps = near * iou(boxes[early], boxes[late])
        for side in (early, late):
            totals[side] += overlaps
            counts[side] += near
    motion = np.full(len(rows), np.nan)
    motion[order[counts > 0]] = (totals / counts.clip(1))[counts > 0]
    return motion


def _inclusive(table: np.ndarray) -> np.ndarray:
    """The protocol counts both edge pixels of a box."""
    table = table.copy()
    table["box"][:, 2:] += 1
    return table


def _match(
    found: np.ndarray, truth: np.ndarray, speeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each detection: the true box that it takes or -1, and for each speed, its best IoU with a box
    of any class on its frame (-1 if there is none) and the number of those boxes.
    """
    ours, theirs, overlaps = overlapping(found, truth)
    counted = ~truth["ignored"]
    on_frames = np.zeros((1 + max(found["frame"].max(initial=0), truth["frame"].max()), len(SPEEDS)))
    np.add.at(on_frames, (truth["frame"], speeds), counted)
    present = on_frames[found["frame"]]
    nearest = np.where(present > 0, 0.0, -1.0)
    np.maximum.at(nearest, (ours, speeds[theirs]), np.where(counted[theirs], overlaps, -1))

    extents = sizes(truth["box"])
    needed = np.minimum(0.5, extents.prod(1) / (extents + PIXEL_TOLERANCE).prod(1))
    close = (overlaps >= needed[theirs]) & (found["class"][ours] == truth["class"][theirs])
    order = np.lexsort([theirs, -overlaps, ours, -found["score"][ours]])
    order = order[close[order]]
    matches, taken = [-1] * len(found), set()
    for detection, box in zip(ours[order].tolist(), theirs[order].tolist(), strict=True):
        if matches[detection] < 0 and box not in taken:
            matches[detection] = box
            taken.add(box)
    return np.array(matches, int), nearest, present


def _miss_weights(nearest: np.ndarray, present: np.ndarray, inside: np.ndarray, share: float) -> np.ndarray:
    """How much an unmatched detection counts against a split: fully if it is nearest to a box of the split,
    not at all if to one outside, by the split's share on an empty frame, and otherwise by the share of the
    frame's boxes that are outside. That last rule is odd, but published figures follow it.
    """
    within, beyond = (nearest[:, side].max(1, initial=-1) for side in (inside, ~inside))
    boxes = present.sum(1)
    tied = np.where(boxes == 0, share, present[:, ~inside].sum(1) / boxes.clip(1))
    return np.select([within > beyond, beyond > within], [1.0, 0.0], tied)


def _area_under_envelope(hits: np.ndarray, misses: np.ndarray, positives: int) -> float:
    precision = hits.cumsum() / np.maximum(hits.cumsum() + misses.cumsum(), 1e-12)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / positives)
