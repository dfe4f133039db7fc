"""From one camera's tracks to events.

A track is too fragile to alert on: it ends at every cut, long occlusion and restart. So the scene
keeps things of its own, which outlive tracks, and finds a parked one again by its place.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from keyhop.boxes import best_pairs, iou
from keyhop.daemon.places import Happening, Places, Standing
from keyhop.daemon.things import LEAST_MEMORY, PARKED_SECONDS, Box, Thing, new_id, padded, share_within
from keyhop.results import Detection
from keyhop.video.geometry import Size

KEEP_SHARE = 0.5
"""A thing that is known stays in sight down to this share of the threshold."""
SURE_SCORE = 0.9
"""One detector run announces a thing that scores this much. Any other needs a second."""
SAME_PLACE = 0.6
STILL_AT_HOME = 0.7
LEAST_ABSENCE, MOST_ABSENCE = 3.0, 300.0
"""A thing can be hidden for as long as it has stood still, within these."""
LONGEST_STEP = 2.0
"""Time counts only while the camera sees, so an outage makes nothing leave."""
MOST_THINGS = 500
MOST_REMEMBERED = 100
PADDING = np.array(padded((0, 0, 0, 0)))

Event = dict[str, Any]


_STORED = TypeAdapter(list[Thing])


class Scene:
    def __init__(self, places: Places, threshold: float, stored: str | None = None) -> None:
        self._places = places
        self._threshold = threshold
        self._things = _STORED.validate_json(stored) if stored else []
        self._time: float | None = None
        self._tracks: set[int] | None = None
        self._in_sight: set[Thing] = set()
        for thing in self._things:
            thing.track = None
            thing.standing = Standing([name for name in thing.standing.zones if name in places.zones])

    def stored(self) -> str:
        return _STORED.dump_json(
            [thing for thing in self._things if thing.stage != "new"], exclude_defaults=True
        ).decode()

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
        boxes = boxes.round(6)  # Shorter to store.
        listed: list[Box] = list(map(tuple, boxes.tolist()))
        pairs = None if key else self._pair_as_before(detections, listed)
        if pairs is None:
            pairs = self._pair(detections, boxes, view_moving)
        if key:
            self._add_new(detections, boxes, pairs)
        self._tracks = {each.track for each in detections}
        self._in_sight = {self._things[index] for index in pairs}
        events = []
        for index, thing in enumerate(list(self._things)):
            if index in pairs:
                found, box = detections[pairs[index]], listed[pairs[index]]
                happenings = self._see(thing, found, box, step, key, view_moving)
            else:
                happenings = self._miss(thing, step, key)
            for kind, details in happenings:
                if not (view_moving and details):
                    events.append({"type": kind, **details, "object": _described(thing, size)})
        if key:
            self._forget()
        return events

    def _forget(self) -> None:
        remembered = [thing for thing in self._things if thing.stage == "remembered"]
        for place, thing in enumerate(sorted(remembered, key=lambda thing: thing.unseen_seconds)):
            if place >= MOST_REMEMBERED or thing.unseen_seconds > thing.memory_seconds:
                self._things.remove(thing)

    def _pair_as_before(self, detections: Sequence[Detection], boxes: list[Box]) -> dict[int, int] | None:
        """Between detector runs little changes. None if a track came or went, or a resting thing stirs."""
        places: dict[int | None, int] = {each.track: index for index, each in enumerate(detections)}
        if places.keys() != self._tracks or len(places) < len(detections):
            return None
        pairs = {}
        for index, thing in enumerate(self._things):
            if thing in self._in_sight:
                pairs[index] = places[thing.track]
                if thing.resting and share_within(boxes[pairs[index]], thing.home) < STILL_AT_HOME:
                    return None
        return pairs

    def _pair(self, detections: Sequence[Detection], boxes: np.ndarray, view_moving: bool) -> dict[int, int]:
        """From things' indices to detections'."""
        things = self._things
        if not (things and detections):
            return {}
        resting = np.array([[thing.resting and not view_moving] for thing in things])
        remembered = np.array([[thing.stage == "remembered"] for thing in things])
        places = np.array([[thing.box, thing.home] for thing in things]) + PADDING
        by_box, by_home = iou(places[:, :, None], boxes + PADDING).swapaxes(0, 1)
        same_label = np.array([[thing.label] for thing in things]) == [each.label for each in detections]
        same_track = np.array([[thing.track or -1] for thing in things]) == [
            each.track for each in detections
        ]
        overlap = np.maximum(by_home, by_box * ~resting)
        # A detector wavers between labels, but a dog that sat here is no reason to overlook a person.
        fleeting = remembered & np.array([[thing.memory_seconds == LEAST_MEMORY] for thing in things])
        least = np.where(same_label, np.where(remembered, 0.5, 0.3), np.where(fleeting, np.inf, SAME_PLACE))
        near = overlap >= least
        at_home = resting & ~remembered & (overlap >= 0.5)
        affinity = same_track + near * overlap * np.where(at_home, 3, 1)
        # What is only passing over a resting thing's place is not that thing.
        under_way = (
            np.array([[thing.stage == "announced" and thing.has_moved] for thing in things]) & ~resting
        )
        affinity *= ~(resting & (same_track & under_way).any(0))
        rows, columns = best_pairs(affinity * [0.5 + each.score for each in detections], least=0.1)
        return dict(zip(rows.tolist(), columns.tolist(), strict=True))

    def _add_new(self, detections: Sequence[Detection], boxes: np.ndarray, pairs: dict[int, int]) -> None:
        taken = list(pairs.values())
        for index, found in enumerate(detections):
            if index in taken or found.score < self._threshold:
                continue
            box = tuple(boxes[index].tolist())
            is_double = (iou(boxes[index] + PADDING, boxes[taken] + PADDING) > SAME_PLACE).any()
            # Whatever passes in front of a parked thing can split it into pieces.
            is_piece = any(
                thing.stage == "announced"
                and thing.parked
                and thing.label == found.label
                and share_within(box, thing.home) > 0.85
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
        confident = found.score >= self._threshold
        thing.runs_seen += key and confident
        thing.seconds_since_move += step
        self._places.begin(thing.standing, thing.home)
        if view_moving:
            thing.home, thing.standing.clear_of = box, {}
        elif thing.has_left_home(key=key, confident=confident):
            self._vacate(thing)
        elif thing.parked:
            return
        if thing.stage == "new" and thing.runs_seen >= (1 if found.score >= SURE_SCORE else 2):
            thing.stage, thing.label = "announced", found.label
            yield "appeared", {}
        if thing.stage == "announced":
            yield from self._places.move(thing.standing, box)

    def _vacate(self, thing: Thing) -> None:
        if thing.stage == "remembered":
            thing.stage, thing.id, thing.runs_seen = "new", new_id(), 1
        elif thing.stage == "announced" and thing.resting and len(self._things) < MOST_THINGS:
            # If a passer has only taken over its track, the thing will soon be seen here again.
            self._things.append(Thing(thing.label, thing.score, thing.home, thing.home, stage="remembered"))
        thing.move_home()

    def _miss(self, thing: Thing, step: float, key: bool) -> Iterator[Happening]:
        thing.unseen_seconds += step
        thing.seconds_since_move += step
        thing.runs_missed += key
        if thing.stage == "remembered":
            return
        patience = min(max(thing.still_seconds, LEAST_ABSENCE), MOST_ABSENCE)
        if thing.unseen_seconds < patience or thing.runs_missed < 2:
            return
        if thing.stage == "announced":
            yield from (("left_zone", {"zone": name}) for name in thing.standing.zones)
            yield "left", {}
        if thing.stage == "announced" and (thing.resting or not thing.has_moved):
            thing.stage, thing.standing, thing.track = "remembered", Standing(), None
        else:
            self._things.remove(thing)


def _described(thing: Thing, size: Size) -> dict[str, Any]:
    box = (np.array(thing.box) * size.box_scale).round(1).tolist()
    return {"id": thing.id, "label": thing.label, "score": thing.score, "track": thing.track, "box": box}
