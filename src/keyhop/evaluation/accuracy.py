"""AP50 and AP, in percent, against labels or against `frame` mode."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keyhop.boxes import iou, sizes
from keyhop.evaluation.agreement import IOU_THRESHOLDS
from keyhop.evaluation.labels import Labels
from keyhop.evaluation.runs import Run


def accuracy_on_labels(runs: Sequence[Run], labels: Sequence[Labels]) -> np.ndarray:
    """The mean over groups: each clip of people is one, and all the one-object clips together are one."""
    people, single = [], []
    for run, truth in zip(runs, labels, strict=True):
        if truth.all_people:
            persons = run.found[run.found["label"] == "person"]
            people.append(_average_precision(persons, truth.frames, truth.boxes, truth.ignored))
        else:
            single.append(_hit_rate(run, truth))
    return np.mean(people + ([np.mean(single, axis=0)] if single else []), axis=0)


def accuracy_on_reference(runs: Sequence[Run], references: Sequence[Run]) -> np.ndarray:
    """The mean over clips, taking each reference's confident boxes for the truth, whatever their labels."""
    scores = [
        _average_precision(run.found, truth["frame"], truth["box"], np.zeros(len(truth), bool))
        for run, reference in zip(runs, references, strict=True)
        if len(truth := reference.confident)
    ]
    return np.mean(scores, axis=0) if scores else np.zeros(2)


def _hit_rate(run: Run, truth: Labels) -> np.ndarray:
    """With one object labelled, other boxes are not errors, so this counts the frames where it is found."""
    confident = run.by_frame(run.confident)
    best = [
        iou(confident[frame]["box"], box).max(initial=0)
        for frame, box in zip(truth.frames, truth.boxes, strict=True)
    ]
    rates = 100 * (np.array(best)[:, None] >= IOU_THRESHOLDS).mean(0)
    return np.array([rates[0], rates.mean()])


def _average_precision(
    found: np.ndarray, frames: np.ndarray, boxes: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    images = range(int(frames.max()) + 1)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = _dataset(images, frames, boxes, "iscrowd", ignored)
        evaluation = COCOeval(
            truth, _dataset(images, found["frame"], found["box"], "score", found["score"]), "bbox"
        )
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = 100 * evaluation.eval["precision"]
    return np.array([precision[0].mean(), precision.mean()])


def _dataset(images: range, frames: np.ndarray, boxes: np.ndarray, name: str, values: np.ndarray) -> Any:
    rows = zip(
        frames.tolist(), np.hstack([boxes[:, :2], sizes(boxes)]).tolist(), values.tolist(), strict=True
    )
    dataset = COCO()
    dataset.dataset = {
        "categories": [{"id": 0}],
        "images": [{"id": image} for image in images],
        "annotations": [
            {
                "id": number,
                "image_id": frame,
                "category_id": 0,
                "bbox": box,
                "area": box[2] * box[3],
                name: value,
            }
            for number, (frame, box, value) in enumerate(rows, 1)
        ],
    }
    dataset.createIndex()
    return dataset
