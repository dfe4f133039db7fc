"""Track ids that survive key frames and short occlusions."""

from dataclasses import replace

import numpy as np

from keyhop.boxes import best_pairs, centres, grown, iou, shifted
from keyhop.runtime.carry import smoothed_velocity
from keyhop.runtime.objects import CONFIDENT, Objects

LOST_SECONDS = 2.0
"""How long an object can be hidden and still get its id back."""
LEAST_OVERLAP = 0.25
# Boxes are compared grown, so that a small, fast object still overlaps its prediction.
SLACK = 1.4
VELOCITY_WEIGHT = 0.4
"""Against the carried box, which may have left with whoever crossed in front of its object."""


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[..., N, M] for boxes [..., N, 4] and [..., M, 4]."""
    return iou(grown(first, SLACK)[..., None, :], grown(second, SLACK)[..., None, :, :])


class Tracks:
    """Links each run of the detector to the runs before it, in one stream."""

    def __init__(self) -> None:
        self._next_id = 0
        self.forget()

    def forget(self) -> None:
        """After a cut. Ids are never used again."""
        # The last run's objects come first, then the lost ones, each as it was last seen.
        self._known = Objects.none()
        self._seen_at = np.zeros((0, 2))  # Frame index and time.
        self._missed_at = np.zeros(0)  # The time of the first run that lacked it, or infinity.
        self._standing = np.zeros(0, np.float32)  # A slowly fading memory of the best score.

    def link(self, found: Objects, index: int, time: float, carried: np.ndarray | None = None) -> Objects:
        """Give `found` their ids and velocities.

        `carried` is `overlaps` between the last run's objects, carried to this frame, and `found`.
        Without it, and for lost objects, all that counts is where an object's velocity would take it.
        """
        known = self._known
        frames, seconds = ((index, time) - self._seen_at).astype(np.float32).T
        coasted = shifted(known.boxes, np.nan_to_num(known.velocity) * frames[:, None])
        overlap = overlaps(coasted, found.boxes)
        if carried is not None:
            last = slice(len(carried))
            weight = VELOCITY_WEIGHT * ~np.isnan(known.velocity[last, :1])
            overlap[last] = carried + weight * (overlap[last] - carried)
        rows, columns = best_pairs(self._affinity(overlap, found), least=1e-30)

        ids = np.full(len(found), -1)
        ids[columns] = known.tracks[rows]
        new = np.flatnonzero(ids < 0)
        ids[new] = self._next_id + np.arange(len(new))
        self._next_id += len(new)
        velocity, elapsed = found.velocity.copy(), frames[rows, None]
        steps = (centres(found.boxes[columns]) - centres(known.boxes[rows])) / elapsed
        velocity[columns] = smoothed_velocity(known.velocity[rows], steps, elapsed)
        linked = replace(found, tracks=ids, velocity=velocity)

        standing = found.scores.copy()
        standing[columns] = np.maximum(standing[columns], self._standing[rows] * 0.5 ** seconds[rows])
        # Key frames may be seconds apart, and an object may have been in view until just before this one.
        missed_at = np.minimum(self._missed_at, time)
        lost = (self._standing >= CONFIDENT) & (time - missed_at <= LOST_SECONDS)
        lost[rows] = False
        self._known = linked + known[lost]
        self._seen_at = np.concatenate([np.tile((index, time), (len(found), 1)), self._seen_at[lost]])
        self._missed_at = np.concatenate([np.full(len(found), np.inf), missed_at[lost]])
        self._standing = np.concatenate([standing, self._standing[lost]])
        return linked

    def _affinity(self, overlap: np.ndarray, found: Objects) -> np.ndarray:
        """Strong tracks get the first pick of strong boxes, as weak boxes are often duplicates of those."""
        same_label = self._known.labels[:, None] == found.labels
        # A detector wavers between labels, but only a close fit shows that it is still one object.
        allowed = overlap >= np.where(same_label, LEAST_OVERLAP, 2 * LEAST_OVERLAP)
        strength = (self._standing[:, None] * found.scores + 0.001).astype(float) ** 4
        return allowed * overlap**2 * np.where(same_label, 1, 0.5) * strength
