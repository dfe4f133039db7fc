"""From a stream's objects to the results that users see."""

from collections import OrderedDict
from collections.abc import Iterable

import numpy as np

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
        width, height = displayed = frame.view.displayed
        scores = objects.scores.astype(float).round(4)
        order = (-scores).argsort(kind="stable")
        order = order[((scores >= self._min_score) & self._wanted[objects.labels])[order]]
        boxes = (objects.boxes[order].astype(float) * displayed.box_scale).round(1).tolist()
        columns = (column[order].tolist() for column in (scores, objects.labels, objects.tracks))
        detections = [
            Detection((x1, y1, x2, y2), score, self._labels[label], self._number(track), label)
            for (x1, y1, x2, y2), score, label, track in zip(boxes, *columns, strict=True)
            if x2 > x1 and y2 > y1
        ]
        image = frame.rgb() if self._images else None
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
