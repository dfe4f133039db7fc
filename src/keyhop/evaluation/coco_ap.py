"""COCO's average precision of one class."""

import numpy as np
from hotcoco import COCO, COCOeval

from keyhop.boxes import sizes

MOST_DETECTIONS = 100


def average_precision(
    found: np.ndarray, frames: np.ndarray, boxes: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    """AP50 and AP in percent, of a table of detections. An ignored box is a crowd region."""
    images = [{"id": frame} for frame in np.union1d(frames, found["frame"]).tolist()]
    classes = [{"id": 0, "name": "any"}]
    truth = COCO.from_arrays(images, classes, frames, np.zeros_like(frames), _xywh(boxes), iscrowd=ignored)
    rows = np.column_stack([found["frame"], _xywh(found["box"]), found["score"], np.zeros(len(found))])
    evaluation = COCOeval(truth, truth.load_res(rows), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [MOST_DETECTIONS]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = 100 * evaluation.eval["precision"]
    return np.array([precision[0].mean(), precision.mean()])


def _xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], sizes(boxes)], dtype=float)
