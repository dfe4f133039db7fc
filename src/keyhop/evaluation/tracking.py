"""How soon objects are reported, and how well their ids hold."""

from dataclasses import replace

import numpy as np

from keyhop.boxes import iou
from keyhop.classes import class_key
from keyhop.evaluation.pool import Pool, split_by
from keyhop.evaluation.runs import Run
from keyhop.evaluation.track_scores import track_scores
from keyhop.labels import Labels
from keyhop.video.decoder import DEFAULT_RATE

FOLLOWED_SECONDS = 1.0


def discovery_delays(run: Run, reference: Run) -> list[float]:
    """For each object that `reference` follows for a second: the frames until `run` has it, or infinity."""
    ours, theirs, period = run.by_frame(run.confident), reference.confident, _period(reference)
    delays = []
    for path in split_by(theirs, "track", theirs["track"].max(initial=0) + 1):
        if len(path) * period >= FOLLOWED_SECONDS - 1e-6:
            seen = (row["frame"] for row in path if (iou(ours[row["frame"]]["box"], row["box"]) >= 0.5).any())
            delays.append(float(next(seen, np.inf) - path["frame"][0]))
    return delays


def people_idf1(run: Run, labels: Labels) -> float | None:
    """In percent, as `keyhop eval` scores it, or None if there is no person to find."""
    pool = Pool.of([(run, labels)])
    for name, found, truth in pool.by_class():
        if _is_person(name):
            return track_scores(replace(pool, found=found, truth=truth))["idf1"]
    return None


def bytetrack_people(run: Run) -> Run:
    """The people that ByteTrack, at its defaults, follows in a run's detections.

    It is given the weak boxes too, but like keyhop is scored on confident ones, which raises its IDF1.
    """
    import supervision
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=1 / _period(run))
    people = run.found[np.fromiter(map(_is_person, run.found["label"]), bool)]
    followed = []
    for frame, found in enumerate(run.by_frame(people)):
        tracked = tracker.update(
            supervision.Detections(found["box"].copy(), confidence=found["score"].copy())
        )
        table = np.zeros(len(tracked), found.dtype)
        if len(tracked):
            table["frame"], table["label"], table["track"] = frame, "person", tracked.tracker_id
            table["box"], table["score"] = tracked.xyxy, tracked.confidence
        followed.append(table[table["track"] >= 0])
    return replace(run, found=np.concatenate(followed))


def _is_person(name: str) -> bool:
    return class_key(name) == "person"


def _period(run: Run) -> float:
    return float(np.median(np.diff(run.times))) if len(run.times) > 1 else 1 / DEFAULT_RATE
