"""How soon objects are reported, and how well their ids hold."""

from collections.abc import Sequence

import motrics
import numpy as np

from keyhop.boxes import iou
from keyhop.evaluation.runs import Run
from keyhop.labels import Labels
from keyhop.runtime.objects import CONFIDENT

FOLLOWED_SECONDS = 1.0


def discovery_delays(run: Run, reference: Run) -> list[float]:
    """For each object that `reference` follows for a second: the frames until `run` has it, or infinity."""
    ours, theirs = run.by_frame(run.confident), reference.confident
    period = float(np.median(np.diff(reference.times))) if len(reference.times) > 1 else 0
    delays = []
    for track in np.unique(theirs["track"]):
        path = theirs[theirs["track"] == track]
        if len(path) * period >= FOLLOWED_SECONDS - 1e-6:
            seen = (row["frame"] for row in path if (iou(ours[row["frame"]]["box"], row["box"]) >= 0.5).any())
            delays.append(float(next(seen, np.inf) - path["frame"][0]))
    return delays


def idf1(people: Sequence[np.ndarray], truth: Labels) -> float:
    """In percent, for one table of people a frame."""
    wanted = (truth.classes == "person") & ~truth.ignored
    rows = [(truth.frames == frame) & wanted for frame in range(truth.frames.max() + 1)]
    people = people[: len(rows)]
    overlaps = [
        iou(truth.boxes[row][:, None], found["box"]).tolist() for row, found in zip(rows, people, strict=True)
    ]
    ids = [truth.tracks[row].tolist() for row in rows], [found["track"].tolist() for found in people]
    return 100 * motrics.compute_identity_from_similarity(*ids, overlaps).idf1


def reported_people(run: Run) -> list[np.ndarray]:
    return run.by_frame(run.confident[run.confident["label"] == "person"])


def bytetrack_people(run: Run) -> list[np.ndarray]:
    """The people that ByteTrack, at its defaults, follows in a run's detections.

    It is given the weak boxes too, but like keyhop is scored on confident ones, which raises its IDF1.
    """
    import supervision
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=1 / float(np.median(np.diff(run.times))))
    followed = []
    for found in run.by_frame(run.found[run.found["label"] == "person"]):
        tracked = tracker.update(
            supervision.Detections(found["box"].copy(), confidence=found["score"].copy())
        )
        table = np.zeros(len(tracked), found.dtype)
        if len(tracked):
            table["box"], table["score"], table["track"] = (
                tracked.xyxy,
                tracked.confidence,
                tracked.tracker_id,
            )
        followed.append(table[(table["track"] >= 0) & (table["score"] >= CONFIDENT)])
    return followed
