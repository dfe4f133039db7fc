"""Blending the pass forwards from one key frame with the pass backwards from the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import Objects
from keyhop.runtime.tracks import overlaps

ERROR_DISCOUNT = 0.1
DRIFT_CORRECTION = 0.5
"""The share of a pass's final miss that is spread back over it. The rest is the detector's jitter."""


@dataclass(frozen=True)
class Pass:
    """A key frame's objects, and their estimates on the frames between two key frames, in display order."""

    objects: Objects
    estimates: Sequence[Estimate]


def carried(objects: Objects, estimate: Estimate) -> Objects:
    """What one pass reports on its own.

    Mild doubt lowers a score only enough to rank it. Marginal objects come and go, and one pass sees
    only those that go, so taking its doubt at face value would report too few.
    """
    still_there = 1 - (1 - estimate.presence) ** 4
    scores = objects.scores * still_there * (1 - ERROR_DISCOUNT * estimate.error)
    return replace(objects, boxes=estimate.boxes, scores=scores)


def path_overlaps(forward: Pass, backward: Pass, arrival: Estimate) -> np.ndarray:
    """[F, B]: how well the two passes' objects agree all the way, which tells crossing objects apart."""
    ahead = [estimate.boxes for estimate in (*forward.estimates, arrival)]
    behind = [*(estimate.boxes for estimate in backward.estimates), backward.objects.boxes]
    return overlaps(np.stack(ahead), np.stack(behind)).mean(0)


def blend(forward: Pass, backward: Pass, progress: np.ndarray) -> list[Objects]:
    """The objects of each frame, where `progress` runs from 0 at one key frame to 1 at the next."""
    _, kept, found = np.intersect1d(forward.objects.tracks, backward.objects.tracks, return_indices=True)
    gone = np.setdiff1d(np.arange(len(forward.objects)), kept)
    new = np.setdiff1d(np.arange(len(backward.objects)), found)
    first, last = forward.objects[kept], backward.objects[found]
    # How far each pass ends from the other key frame's box. Both hold one frame's motion, which cancels.
    drift_ahead = last.boxes - forward.estimates[-1].boxes[kept]
    drift_behind = first.boxes - backward.estimates[0].boxes[found]
    blended = []
    for share, ahead, behind in zip(progress.tolist(), forward.estimates, backward.estimates, strict=True):
        trust_ahead = (1 - share) * _trust(ahead)[kept] * (first.scores + 1e-6)
        trust_behind = share * _trust(behind)[found] * (last.scores + 1e-6)
        weight = (trust_behind / (trust_ahead + trust_behind))[:, None]
        from_first = ahead.boxes[kept] + DRIFT_CORRECTION * share * drift_ahead
        from_last = behind.boxes[found] + DRIFT_CORRECTION * (1 - share) * drift_behind
        error = np.minimum(ahead.error[kept], behind.error[found])
        both = replace(
            first if share < 0.5 else last,
            boxes=(from_first + weight * (from_last - from_first)).clip(0, 1),
            scores=(first.scores + share * (last.scores - first.scores)) * (1 - ERROR_DISCOUNT * error),
        )
        leaving = _faded(carried(forward.objects, ahead)[gone], share)
        entering = _faded(carried(backward.objects, behind)[new], 1 - share)
        blended.append(both + leaving + entering)
    return blended


def _trust(estimate: Estimate) -> np.ndarray:
    return (estimate.presence + 0.01) / (estimate.error + 0.01)


def _faded(objects: Objects, distance: float) -> Objects:
    """An object that only one key frame saw grows less likely towards the other."""
    return replace(objects, scores=objects.scores * (1 - distance**2.5))
