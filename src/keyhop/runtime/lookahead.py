"""Blending the pass forwards from one key frame with the pass backwards from the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import Objects
from keyhop.runtime.tracks import overlaps


@dataclass(frozen=True)
class Pass:
    """A key frame's objects, and their estimates on the frames between two key frames, in display order."""

    objects: Objects
    estimates: Sequence[Estimate]


def carried(objects: Objects, estimate: Estimate) -> Objects:
    """What one pass reports on its own."""
    return replace(objects, boxes=estimate.boxes, scores=objects.scores * estimate.presence)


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
    blended = []
    for share, ahead, behind in zip(progress.tolist(), forward.estimates, backward.estimates, strict=True):
        trust_ahead = (1 - share) * _trust(ahead)[kept] * first.scores
        trust_behind = share * _trust(behind)[found] * last.scores
        weight = (trust_behind / (trust_ahead + trust_behind))[:, None]
        both = replace(
            first if share < 0.5 else last,
            boxes=ahead.boxes[kept] + weight * (behind.boxes[found] - ahead.boxes[kept]),
            scores=first.scores + share * (last.scores - first.scores),
        )
        leaving = _faded(carried(forward.objects, ahead)[gone], share)
        entering = _faded(carried(backward.objects, behind)[new], 1 - share)
        blended.append(both + leaving + entering)
    return blended


def _trust(estimate: Estimate) -> np.ndarray:
    return (estimate.presence + 0.01) / (estimate.error + 0.01)


def _faded(objects: Objects, distance: float) -> Objects:
    """An object that only one key frame saw grows less likely towards the other."""
    return replace(objects, scores=objects.scores * (1 - distance**2))
