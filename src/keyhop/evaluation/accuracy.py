"""AP50 and AP, in percent, against labels or against `frame` mode."""

from collections.abc import Mapping, Sequence

import numpy as np

from keyhop.boxes import iou
from keyhop.evaluation.agreement import IOU_THRESHOLDS
from keyhop.evaluation.coco_ap import average_precision
from keyhop.evaluation.pool import Pool
from keyhop.evaluation.runs import Run
from keyhop.labels import Labels
from keyhop.labels.tables import MOT_SUFFIX

ONE_OBJECT_GROUP = "one-object clips"
DATASET_GROUP = "all videos"


def accuracy_on_labels(runs: Sequence[Run], labels: Sequence[Labels]) -> np.ndarray:
    return mean_of_groups(accuracy_by_group(runs, labels))


def accuracy_by_group(runs: Sequence[Run], labels: Sequence[Labels]) -> dict[str, dict[str, np.ndarray]]:
    """Each group's figures by class. The videos of a dataset are one group, a NAME.gt.txt clip is one by
    itself, and all the one-object clips together are one. A group with nothing to find is left out.
    """
    members: dict[str, list[tuple[Run, Labels]]] = {}
    for run, truth in zip(runs, labels, strict=True):
        alone = truth.path.name.endswith(MOT_SUFFIX)
        name = truth.name if alone else DATASET_GROUP if truth.every_object else ONE_OBJECT_GROUP
        members.setdefault(str(truth.path) if alone and name in members else name, []).append((run, truth))
    groups = {name: _accuracy_by_class(clips) for name, clips in members.items()}
    return {name: classes for name, classes in groups.items() if classes}


def mean_of_groups(groups: Mapping[str, Mapping[str, np.ndarray]]) -> np.ndarray:
    means = [np.mean([*classes.values()], axis=0) for classes in groups.values()]
    return np.mean(means, axis=0) if means else np.zeros(2)


def accuracy_on_reference(runs: Sequence[Run], references: Sequence[Run]) -> np.ndarray:
    """The mean over clips, taking each reference's confident boxes for the truth, whatever their labels."""
    scores = [
        average_precision(run.found, truth["frame"], truth["box"], np.zeros(len(truth), bool))
        for run, reference in zip(runs, references, strict=True)
        if len(truth := reference.confident)
    ]
    return np.mean(scores, axis=0) if scores else np.zeros(2)


def _accuracy_by_class(clips: list[tuple[Run, Labels]]) -> dict[str, np.ndarray]:
    if not clips[0][1].every_object:
        return {"any": np.mean([_hit_rate(run, truth) for run, truth in clips], axis=0)}
    return {
        name: average_precision(found, truth["frame"], truth["box"], truth["ignored"])
        for name, found, truth in Pool.of(clips).by_class()
    }


def _hit_rate(run: Run, truth: Labels) -> np.ndarray:
    """With one object labelled, other boxes are not errors, so this counts the frames where it is found."""
    confident = run.by_frame(run.confident)
    best = [
        iou(confident[frame]["box"], box).max(initial=0)
        for frame, box in zip(truth.frames, truth.boxes, strict=True)
    ]
    rates = 100 * (np.array(best)[:, None] >= IOU_THRESHOLDS).mean(0)
    return np.array([rates[0], rates.mean()])
