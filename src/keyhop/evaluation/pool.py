"""Many videos' detections and true boxes, as two tables with one numbering of frames and classes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keyhop.boxes import iou
from keyhop.evaluation.runs import Run
from keyhop.labels import Labels, class_key

SHARED_COLUMNS = [("video", int), ("frame", int), ("box", float, 4), ("class", int), ("track", int)]
FOUND_COLUMNS = [*SHARED_COLUMNS, ("score", float)]
TRUTH_COLUMNS = [*SHARED_COLUMNS, ("ignored", bool), ("distractor", bool)]
PAIRS_AT_ONCE = 1_000_000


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


def pairs_in_frames(found: np.ndarray, truth: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of every detection and true box that share a frame, a bounded number at a time."""
    starts, ends = (np.searchsorted(truth["frame"], found["frame"], side) for side in ("left", "right"))
    step = max(1, PAIRS_AT_ONCE // (ends - starts).max(initial=1))
    for first in range(0, len(found), step):
        rows = np.arange(first, min(first + step, len(found)))
        counts = ends[rows] - starts[rows]
        offsets = np.repeat(starts[rows] - (counts.cumsum() - counts), counts)
        yield np.repeat(rows, counts), np.arange(counts.sum()) + offsets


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
        for ours, theirs in pairs_in_frames(table, truth):
            alike = table["class"][ours] == truth["class"][theirs]
            counts[ours[alike & (iou(table["box"][ours], truth["box"][theirs]) >= 0.5)]] = True
        scored &= counts
    return table[scored]
