"""Many videos' detections and true boxes, as two tables with one numbering of frames and classes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keyhop.boxes import iou
from keyhop.classes import class_key
from keyhop.evaluation.runs import Run
from keyhop.labels import Labels
from keyhop.labels.truth import MOST_PIXELS

SHARED_COLUMNS = [("video", int), ("frame", int), ("box", float, 4), ("class", int), ("track", int)]
FOUND_COLUMNS = [*SHARED_COLUMNS, ("score", float)]
TRUTH_COLUMNS = [*SHARED_COLUMNS, ("ignored", bool), ("distractor", bool)]
PAIRS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Pool:
    """Both tables are in order of frame. They hold only labelled frames, and only labelled classes."""

    classes: list[str]
    found: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(cls, clips: Sequence[tuple[Run, Labels]]) -> "Pool":
        names = {class_key(name): name for _, labels in clips for name in sorted(set(labels.classes))}
        numbers = {key: number for number, key in enumerate(sorted(names))}
        found, truth, start = [], [], 0
        for video, (run, labels) in enumerate(clips):
            truth.append(_truth_table(labels, numbers))
            found.append(_found_table(run, labels, numbers, truth[-1]))
            for table in (found[-1], truth[-1]):
                table["video"] = video
                table["frame"] += start
            start += len(run.times)
        return cls([names[key] for key in numbers], np.concatenate(found), np.concatenate(truth))

    def by_class(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """The name, detections and true boxes of each class that has something to find."""
        found, truth = (split_by(table, "class", len(self.classes)) for table in (self.found, self.truth))
        return (each for each in zip(self.classes, found, truth, strict=True) if not each[2]["ignored"].all())


def split_by(table: np.ndarray, column: str, count: int) -> list[np.ndarray]:
    table = table[np.argsort(table[column], kind="stable")]
    return np.split(table, np.searchsorted(table[column], np.arange(1, count)))


def overlapping(found: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of every detection and true box that overlap on one frame, and their IoU."""
    # With the frames laid side by side, a detection can only meet a run of the boxes in order from the left.
    (lefts, rights), (true_lefts, true_rights) = (
        table["frame"] * 4 * MOST_PIXELS + np.floor(table["box"][:, ::2].T).astype(np.int64)
        for table in (found, truth)
    )
    order = np.argsort(true_lefts, kind="stable")
    starts = np.searchsorted(np.maximum.accumulate(true_rights[order]), lefts)
    counts = (np.searchsorted(true_lefts[order], rights, "right") - starts).clip(0)
    pieces = []
    for rows in np.array_split(np.arange(len(found)), 1 + counts.sum() // PAIRS_AT_ONCE):
        runs = counts[rows]
        ours = np.repeat(rows, runs)
        theirs = order[np.arange(runs.sum()) + np.repeat(starts[rows] - (runs.cumsum() - runs), runs)]
        overlaps = iou(found["box"][ours], truth["box"][theirs])
        pieces.append([column[overlaps > 0] for column in (ours, theirs, overlaps)])
    ours, theirs, overlaps = map(np.concatenate, zip(*pieces, strict=True))
    return ours, theirs, overlaps


def _class_numbers(names: Iterable[str], numbers: dict[str, int]) -> list[int]:
    return [numbers.get(class_key(name), -1) for name in names]


def _truth_table(labels: Labels, numbers: dict[str, int]) -> np.ndarray:
    table = np.zeros(len(labels.frames), TRUTH_COLUMNS)
    table["frame"], table["box"], table["track"] = labels.frames, labels.boxes, labels.tracks
    table["class"] = _class_numbers(labels.classes, numbers)
    table["ignored"], table["distractor"] = labels.ignored, labels.distractors
    return table[np.argsort(labels.frames, kind="stable")]


def _found_table(run: Run, labels: Labels, numbers: dict[str, int], truth: np.ndarray) -> np.ndarray:
    table = np.zeros(len(run.found), FOUND_COLUMNS)
    for column in ("frame", "box", "score", "track"):
        table[column] = run.found[column]
    table["class"] = _class_numbers(run.found["label"], numbers)
    scored = (table["class"] >= 0) & np.isin(table["frame"], labels.labelled)
    if labels.searched is not None:
        scored &= np.isin(table["class"], _class_numbers(labels.searched, numbers))
    if labels.incomplete:
        # A detection on no labelled object may be on one that was left out, so it is no error.
        counts = ~np.isin(table["class"], _class_numbers(labels.incomplete, numbers))
        ours, theirs, overlaps = overlapping(table, truth)
        counts[ours[(table["class"][ours] == truth["class"][theirs]) & (overlaps >= 0.5)]] = True
        scored &= counts
    return table[scored]
