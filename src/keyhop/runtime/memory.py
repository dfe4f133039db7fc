"""Carrying one key frame's objects through the frames next to it, with the memory network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from keyhop.backends import Backend
from keyhop.boxes import coverage
from keyhop.models.constants import MEMORY_STRIDE
from keyhop.runtime.carry import Course
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.video.motion import Motion

REFINED_SCORE = 0.6
"""Weaker boxes only follow the field. They are most of the boxes, and matter least."""
UNREFINED_ERROR = 0.25
_UNREFINED = np.array([[1], [UNREFINED_ERROR]], np.float32)


@dataclass(frozen=True)
class Estimate:
    """A key frame's objects, in their order, on another frame."""

    boxes: np.ndarray
    presence: np.ndarray
    """The chance that the detector would still find the object there."""
    error: np.ndarray
    """The expected 1 - IoU with the detector's box."""
    novelty: float = 0.0
    """The chance that the detector would find an object that has no box."""

    @classmethod
    def unrefined(cls, boxes: np.ndarray) -> "Estimate":
        presence, error = _UNREFINED.repeat(len(boxes), axis=1)
        return cls(boxes, presence, error)


class Carrier(Protocol):
    def step(self, glance: np.ndarray, motion: Motion) -> Estimate:
        """Move on one frame, forwards or backwards in time, to `glance`."""


StartCarrier = Callable[[np.ndarray, Objects], Carrier]
"""Takes a key frame's glance and objects."""


class MemoryCarrier:
    """The memory, the atlas and the templates never leave the backend's device."""

    def __init__(self, backend: Backend, slots: Sequence[int], glance: np.ndarray, objects: Objects) -> None:
        self._backend = backend
        self._course = Course(objects.boxes, objects.velocity)
        height, width = glance.shape[:2]
        explained = objects.boxes[objects.scores >= CONFIDENT]
        covered = coverage(explained, height // MEMORY_STRIDE, width // MEMORY_STRIDE)
        key = backend.run("remember", glance=glance[None], coverage=covered[None, None])
        self._cell = self._hidden = key["memory"]

        size = backend.upload(np.array([[width, height]], np.float32))
        self._refined = refined = np.flatnonzero(objects.scores >= REFINED_SCORE)
        self._batches = []
        for start in range(0, len(refined), slots[-1]):
            members = refined[start : start + slots[-1]]
            padded = np.resize(members, next(count for count in slots if count >= len(members)))
            mask = backend.upload((np.arange(len(padded)) < len(members)).astype(np.float32)[None])
            boxes = backend.upload(objects.boxes[None, padded])
            templates = backend.run("describe", atlas=key["atlas"], size=size, boxes=boxes, mask=mask)
            self._batches.append(
                (padded[None], {"size": size, "key_boxes": boxes, "mask": mask, **templates})
            )

    def state(self) -> np.ndarray:
        """The cell and the hidden state, fetched for checks."""
        return np.concatenate([self._backend.fetch(self._cell), self._backend.fetch(self._hidden)])

    def step(self, glance: np.ndarray, motion: Motion) -> Estimate:
        backend = self._backend
        field = backend.upload(motion.behind.transpose(2, 0, 1)[None])
        state = backend.run(
            "advance",
            glance=glance[None],
            field=field,
            residual=motion.residual[None, None],
            cell=self._cell,
            hidden=self._hidden,
        )
        self._cell, self._hidden = state["next_cell"], state["next_hidden"]

        boxes, expected = self._course.propose(motion.ahead)
        shared = {"atlas": state["atlas"], "cell": self._cell, "field": field}
        # Every batch is started before any is fetched, so that a GPU is waited for only once.
        outputs = [
            backend.run(
                "refine",
                proposals=boxes.take(padded, 0),
                expected=expected.take(padded, 0),
                **shared,
                **fixed,
            )
            for padded, fixed in self._batches
        ]
        estimate = Estimate.unrefined(boxes)
        for name in outputs[0] if outputs else ():
            slots = np.concatenate([backend.fetch(batch[name]) for batch in outputs], axis=1)
            # Only the last batch is padded.
            getattr(estimate, name)[self._refined] = slots[0, : len(self._refined)]
        self._course.settle(boxes)
        novelty = (1 + math.tanh(backend.fetch(state["novelty"]).max() / 2)) / 2  # A sigmoid.
        return Estimate(self._course.boxes, estimate.presence, estimate.error, novelty)
