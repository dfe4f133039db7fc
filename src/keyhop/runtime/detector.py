"""The full detector, on one picture."""

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.runtime.objects import Objects
from keyhop.runtime.proposals import ranked

WEAKEST_SCORE = 0.05
"""Weak boxes are followed even if they are not reported, so that a threshold changes no other result."""


def detect_objects(backend: Backend, image: np.ndarray, weakest: float = WEAKEST_SCORE) -> Objects:
    """The objects in a uint8 RGB image of one of the bundle's sizes, best first."""
    return fetch_objects(backend, backend.run("detector", image=image[None]), weakest)


def fetch_objects(backend: Backend, outputs: dict[str, DeviceTensor], weakest: float) -> Objects:
    boxes, scores, labels = (backend.fetch(outputs[name])[0] for name in ("boxes", "scores", "labels"))
    found = ranked(Objects.detected(boxes, scores, labels), weakest)
    return Objects.detected(found.boxes.clip(0, 1), found.scores, found.labels)
