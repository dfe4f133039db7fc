"""COCO's average precision of one class."""

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from keyhop.boxes import sizes

MOST_DETECTIONS = 100


def average_precision(
    found: np.ndarray, frames: np.ndarray, boxes: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    """AP50 and AP in percent, of a table of detections. An ignored box is a crowd region."""
    images = np.union1d(frames, found["frame"]).tolist()
    evaluation = COCOeval_faster(
        _dataset(images, frames, boxes, "iscrowd", ignored.astype(int)),
        _dataset(images, found["frame"], found["box"], "score", found["score"]),
        "bbox",
    )
    evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [MOST_DETECTIONS]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = 100 * evaluation.eval["precision"]
    return np.array([precision[0].mean(), precision.mean()])


def _dataset(images: list[int], frames: np.ndarray, boxes: np.ndarray, name: str, values: np.ndarray) -> COCO:
    rows = zip(
        frames.tolist(), np.hstack([boxes[:, :2], sizes(boxes)]).tolist(), values.tolist(), strict=True
    )
    annotations = [
        {"id": number, "image_id": frame, "category_id": 0, "bbox": box, "area": box[2] * box[3], name: value}
        for number, (frame, box, value) in enumerate(rows, 1)
    ]
    return COCO(
        {"categories": [{"id": 0}], "images": [{"id": image} for image in images], "annotations": annotations}
    )
