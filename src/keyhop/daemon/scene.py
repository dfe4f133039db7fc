"""From one camera's tracks to events.

A track is too fragile to alert on: it ends at every cut, long occlusion and restart. So the scene
keeps things of its own, which outlive tracks, and finds a parked one again by its place.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import TypeAdapter

from keyhop.boxes import best_pairs, iou
from keyhop.daemon.places import Happening, Places, Standing
from keyhop.results import Detection
from keyhop.video.geometry import Size

KEEP_SHARE = 0.5
"""A thing that is known stays in sight down to this share of the threshold."""
SURE_SCORE = 0.9
"""One detector run announces a thing that scores this much. Any other needs a second."""
SAME_PLACE = 0.6
PARKED_SECONDS = 5.0
LEAST_ABSENCE, MOST_ABSENCE = 3.0, 300.0
"""A thing can be hidden for as long as it has stood still, within these."""
REMEMBERED_SECONDS = 24 * 3600.0
VACATED_SECONDS = 30.0
LONGEST_STEP = 2.0
"""Time counts only while the camera sees, so an outage makes nothing leave."""
MOST_THINGS = 500

Box = tuple[float, float, float, float]
Event = dict[str, Any]


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(eq=False)
class Thing:
    label: str
    score: float
    box: Box
    """Unit coordinates, as last seen."""
    home: Box
    """Where it last came to rest."""
    id: str = field(default_factory=_new_id)
    stage: Literal["new", "announced", "remembered"] = "new"
    """A remembered thing is back without a word if it is seen in its place, and new once it moves."""
    track: int | None = None
    runs_seen: int = 0
    runs_missed: int = 0
    runs_astray: int = 0
    still_seconds: float = 0.0
    unseen_seconds: float = 0.0
    has_moved: bool = False
    standing: Standing = field(default_factory=Standing)

    @property
    def parked(self) -> bool:
        return self.stage == "remembered" or (
            self.stage == "announced" and self.still_seconds >= PARKED_SECONDS
        )


_STORED = TypeAdapter(list[Thing])


class Scene:
    def __init__(self, places: Places, threshold: float, stored: str | None = None) -> None:
        self._places = places
        self._threshold = threshold
        self._things = _STORED.validate_json(stored) if stored else []
        self._time: float | None = None
        for thing in self._things:
            thing.track = None
            thing.standing = Standing([name for name in thing.standing.zones if name in places.zones])

    def stored(self) -> str:
        return _STORED.dump_json([thing for thing in self._things if thing.stage != "new"]).decode()

    @property
    def is_busy(self) -> bool:
        """Whether what is stored would soon be out of date."""
        return any(
            each.stage == "announced" and each.still_seconds < 2 * PARKED_SECONDS for each in self._things
        )

    def update(
        self,
        detections: Sequence[Detection],
        size: Size,
        time: float,
        *,
        key: bool,
        view_moving: bool = False,
    ) -> list[Event]:
        """Takes each result, with its detections best first and down to `KEEP_SHARE` of the threshold."""
        step = 0.0 if self._time is None else min(time - self._time, LONGEST_STEP)
        self._time = time
        boxes = np.array([each.box for each in detections]).reshape(-1, 4) / size.box_scale
        pairs = self._pair(detections, boxes, view_moving)
        if key:
            self._add_new(detections, boxes, pairs)
        events = []
        for index, thing in enumerate(list(self._things)):
            if index in pairs:
                found, box = detections[pairs[index]], tuple(boxes[pairs[index]].tolist())
                happenings = self._see(thing, found, box, step, key, view_moving)
            else:
                happenings = self._miss(thing, step, key)
            for kind, details in happenings:
                if not (view_moving and details):
                    events.append({"type": kind, **details, "object": _described(thing, size)})
        return events

    def _pair(self, detections: Sequence[Detection], boxes: np.ndarray, view_moving: bool) -> dict[int, int]:
        """From things' indices to detections'."""
        things = self._things
        if not (things and detections):
            return {}
        parked = np.array([[thing.parked and not view_moving] for thing in things])
        remembered = np.array([[thing.stage == "remembered"] for thing in things])
        places = np.where(parked, [thing.home for thing in things], [thing.box for thing in things])
        overlap = iou(places[:, None], boxes)
        same_label = np.array([[thing.label] for thing in things]) == [each.label for each in detections]
        same_track = np.array([[thing.track or -1] for thing in things]) == [
            each.track for each in detections
        ]
        near = overlap >= np.where(remembered, 0.7, np.where(same_label, 0.3, SAME_PLACE))
        at_home = parked & ~remembered & (overlap >= 0.5)
        affinity = same_track + near * overlap * np.where(at_home, 3, 1)
        # What is only passing over a parked thing's place is not that thing.
        under_way = np.array([[thing.stage == "announced"] for thing in things]) & ~parked
        affinity *= ~(parked & (same_track & under_way).any(0))
        rows, columns = best_pairs(affinity * [1 + each.score for each in detections], least=0.1)
        return dict(zip(rows.tolist(), columns.tolist(), strict=True))

    def _add_new(self, detections: Sequence[Detection], boxes: np.ndarray, pairs: dict[int, int]) -> None:
        taken = list(pairs.values())
        for index, found in enumerate(detections):
            if index in taken or found.score < self._threshold:
                continue
            box = tuple(boxes[index].tolist())
            is_double = (iou(boxes[index], boxes[taken]) > SAME_PLACE).any()
            # Whatever passes in front of a parked thing can split it into pieces.
            is_piece = any(
                thing.stage == "announced"
                and thing.parked
                and thing.label == found.label
                and _share_within(box, thing.home) > 0.85
                for thing in self._things
            )
            if not (is_double or is_piece) and len(self._things) < MOST_THINGS:
                taken.append(index)
                pairs[len(self._things)] = index
                self._things.append(Thing(found.label, found.score, box, box))

    def _see(
        self, thing: Thing, found: Detection, box: Box, step: float, key: bool, view_moving: bool
    ) -> Iterator[Happening]:
        thing.box, thing.score, thing.track = box, found.score, found.track
        thing.unseen_seconds, thing.runs_missed = 0.0, 0
        thing.runs_seen += key and found.score >= self._threshold
        if view_moving:
            thing.home = box
        elif thing.parked and not self._has_set_off(thing, key):
            thing.still_seconds += step
            return
        else:
            self._settle(thing, step)
        if thing.stage == "new":
            if thing.runs_seen < (1 if found.score >= SURE_SCORE else 2):
                if not thing.standing.clear_of or view_moving:
                    # Only where it began is noted, so that a crossing is sent once the thing is announced.
                    list(self._places.move(Standing([], thing.standing.clear_of), box))
                return
            thing.stage, thing.label = "announced", found.label
            yield "appeared", {}
        if thing.stage == "announced":
            yield from self._places.move(thing.standing, box)

    def _has_set_off(self, thing: Thing, key: bool) -> bool:
        """A box that only shrinks is partly hidden, and one that strays once may have joined a passer's."""
        within = _share_within(thing.box, thing.home)
        if key:
            thing.runs_astray = thing.runs_astray + 1 if within < 0.7 else 0
        if within > 0.3 and thing.runs_astray < 2:
            return False
        if thing.stage == "remembered":
            thing.stage, thing.id = "new", _new_id()
        else:
            # If its track was only taken over by a passer, the thing will be seen here again.
            vacated = Thing(thing.label, thing.score, thing.home, thing.home, stage="remembered")
            vacated.unseen_seconds = REMEMBERED_SECONDS - VACATED_SECONDS
            self._things.append(vacated)
        thing.home, thing.still_seconds, thing.runs_astray, thing.has_moved = thing.box, 0.0, 0, True
        return True

    def _settle(self, thing: Thing, step: float) -> None:
        if min(_share_within(thing.box, thing.home), _share_within(thing.home, thing.box)) < 0.75:
            thing.home, thing.still_seconds, thing.has_moved = thing.box, 0.0, True
            return
        thing.still_seconds += step
        if thing.parked:
            thing.home = thing.box

    def _miss(self, thing: Thing, step: float, key: bool) -> Iterator[Happening]:
        thing.unseen_seconds += step
        thing.runs_missed += key
        if thing.stage == "remembered":
            crowded = len(self._things) > MOST_THINGS // 2 and thing.runs_missed > 0
            if thing.unseen_seconds > REMEMBERED_SECONDS or crowded:
                self._things.remove(thing)
            return
        patience = min(max(thing.still_seconds, LEAST_ABSENCE), MOST_ABSENCE)
        if thing.unseen_seconds < patience or thing.runs_missed < 2:
            return
        if thing.stage == "announced":
            yield from (("left_zone", {"zone": name}) for name in thing.standing.zones)
            yield "left", {}
        if thing.stage == "announced" and (thing.parked or not thing.has_moved):
            thing.stage, thing.standing, thing.track = "remembered", Standing(), None
        else:
            self._things.remove(thing)


def _share_within(box: Box, other: Box) -> float:
    width = min(box[2], other[2]) - max(box[0], other[0])
    height = min(box[3], other[3]) - max(box[1], other[1])
    return max(width, 0) * max(height, 0) / ((box[2] - box[0]) * (box[3] - box[1]))


def _described(thing: Thing, size: Size) -> dict[str, Any]:
    box = (np.array(thing.box) * size.box_scale).round(1).tolist()
    return {"id": thing.id, "label": thing.label, "score": thing.score, "track": thing.track, "box": box}
