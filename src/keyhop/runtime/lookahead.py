"""Blending the pass forwards from one key frame with the pass backwards from the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyhop.runtime.memory import Estimate
from keyhop.runtime.objects import Objects
from keyhop.runtime.tracks import overlaps

ERROR_DISCOUNT = 0.1


@dataclass(frozen=True)
class Pass:
    """A key frame's objects, and their estimates on the frames between two key frames, in display order."""

    objects: Objects
    estimates: Sequence[Estimate]


def carried(objects: Objects, estimate: Estimate) -> Objects:
    """What one pass reports on its own."""
    return objects.moved(estimate.boxes, _doubted(objects.scores, estimate))


def _doubted(scores: np.ndarray, estimate: Estimate) -> np.ndarray:
    """Mild doubt lowers a score only enough to rank it. Marginal objects come and go, and one pass sees
    only those that go, so taking its doubt at face value would report too few.
    """
    still_there = 1 - (1 - estimate.presence) ** 4
    return scores * still_there * (1 - ERROR_DISCOUNT * estimate.error)


def path_overlaps(forward: Pass, backward: Pass, arrival: Estimate) -> np.ndarray:
    """[F, B]: how well the two passes' objects agree all the way, which tells crossing objects apart."""
    ahead = [estimate.boxes for estimate in (*forward.estimates, arrival)]
    behind = [*(estimate.boxes for estimate in backward.estimates), backward.objects.boxes]
    return overlaps(np.stack(ahead), np.stack(behind)).mean(0)


def blend(forward: Pass, backward: Pass, progress: np.ndarray) -> list[Objects]:
    """The objects of each frame, where `progress` runs from 0 at one key frame to 1 at the next."""
    _, kept, found = np.intersect1d(forward.objects.tracks, backward.objects.tracks, return_indices=True)
    gone = np.delete(np.arange(len(forward.objects)), kept)
    new = np.delete(np.arange(len(backward.objects)), found)
    first, last = forward.objects[kept], backward.objects[found]
    share = progress.astype(np.float32)[:, None]
    ahead, leaving = _stacked(forward, kept, gone)
    behind, entering = _stacked(backward, found, new)

    trust_ahead = (1 - share) * _trust(ahead) * (first.scores + 1e-6)
    trust_behind = share * _trust(behind) * (last.scores + 1e-6)
    weight = (trust_behind / (trust_ahead + trust_behind))[..., None]
    boxes = ahead.boxes + weight * (behind.boxes - ahead.boxes)
    error = np.minimum(ahead.error, behind.error)
    scores = (first.scores + share * (last.scores - first.scores)) * (1 - ERROR_DISCOUNT * error)

    left, entered = forward.objects[gone], backward.objects[new]
    boxes = np.hstack([boxes, leaving.boxes, entering.boxes])
    scores = np.hstack([scores, _faded(left, leaving, share), _faded(entered, entering, 1 - share)])
    early, late = first + left + entered, last + left + entered
    frames = zip(progress.tolist(), boxes, scores, strict=True)
    return [(early if along < 0.5 else late).moved(*placed) for along, *placed in frames]


def _stacked(one_pass: Pass, *groups: np.ndarray) -> list[Estimate]:
    """For each group of the pass's objects, one estimate whose arrays have a first axis of frames."""
    boxes, presence, error = (
        np.array([getattr(estimate, name) for estimate in one_pass.estimates])
        for name in ("boxes", "presence", "error")
    )
    return [Estimate(boxes[:, group], presence[:, group], error[:, group]) for group in groups]


def _trust(estimate: Estimate) -> np.ndarray:
    return (estimate.presence + 0.01) / (estimate.error + 0.01)


def _faded(objects: Objects, estimate: Estimate, distance: np.ndarray) -> np.ndarray:
    """The scores of objects that only one key frame saw, which grow less likely towards the other."""
    return _doubted(objects.scores, estimate) * (1 - distance**2.5)
