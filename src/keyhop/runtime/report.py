"""From a stream's objects to the results that users see."""

from collections import OrderedDict
from collections.abc import Iterable

import numpy as np

from keyhop.boxes import sizes
from keyhop.classes import class_ids
from keyhop.results import Detection, FrameResult
from keyhop.runtime.streams import Answer

# Far more tracks than can be alive at once, so that only dead ones lose their numbers.
REMEMBERED_TRACKS = 20_000


class Reporter:
    """Numbers tracks as they are first reported, so that weak boxes leave no holes in the numbering."""

    def __init__(
        self, labels: list[str], min_score: float, *, images: bool, classes: Iterable[str] | None = None
    ) -> None:
        self._wanted = np.full(len(labels), classes is None)
        self._wanted[class_ids(labels, classes or ())] = True
        self._labels = labels
        self._min_score = min_score
        self._images = images
        self._numbers: OrderedDict[int, int] = OrderedDict()
        self._count = 0

    def report(self, answer: Answer) -> FrameResult:
        frame, objects = answer.frame, answer.objects
        boxes = (objects.boxes.astype(float) * frame.view.displayed.box_scale).round(1)
        scores = objects.scores.astype(float).round(4)
        order = np.argsort(-scores, kind="stable")
        wanted = (scores >= self._min_score) & (sizes(boxes) > 0).all(-1) & self._wanted[objects.labels]
        order = order[wanted[order]]
        columns = (column[order].tolist() for column in (boxes, scores, objects.labels, objects.tracks))
        detections = [
            Detection(tuple(box), score, self._labels[label], self._number(track), label)
            for box, score, label, track in zip(*columns, strict=True)
        ]
        image = frame.rgb() if self._images else None
        width, height = frame.view.displayed
        time = round(frame.time, 6)
        return FrameResult(frame.index, time, answer.key, detections, image, (width, height), frame.decoder)

    def _number(self, track: int) -> int:
        if track not in self._numbers:
            self._count += 1
            self._numbers[track] = self._count
            if len(self._numbers) > REMEMBERED_TRACKS:
                self._numbers.popitem(last=False)
        self._numbers.move_to_end(track)
        return self._numbers[track]
