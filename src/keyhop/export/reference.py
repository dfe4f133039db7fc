"""A bundle's reference sequence: one whole key interval, which shows whether a backend's state drifts."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import cv2
import numpy as np

from keyhop.backends import Backend
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import MAX_AGE
from keyhop.video.geometry import Size
from keyhop.video.motion import GLANCE_FACTOR, Motion

PAN = 2
"""Input pixels a frame."""


def reference_inputs(size: Size) -> dict[str, np.ndarray]:
    """A panorama of coloured blobs for the camera to pan across, and boxes to carry."""
    blobs = np.random.default_rng(0).integers(0, 256, (size.height // 24, size.width // 24, 3), np.uint8)
    panorama = cv2.resize(blobs, (size.width + PAN * MAX_AGE, size.height), interpolation=cv2.INTER_CUBIC)
    boxes = np.array([[0.3, 0.2, 0.4, 0.6], [0.5, 0.3, 0.9, 0.8], [0.6, 0.1, 0.7, 0.2]], np.float32)
    return {"panorama": panorama, "key_boxes": boxes}


def replay(backend: Backend, slots: Sequence[int], inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Run the sequence through the real runtime. Outputs are named for their graphs."""
    panorama, boxes = inputs["panorama"], inputs["key_boxes"]
    width = panorama.shape[1] - PAN * MAX_AGE
    images = [panorama[:, PAN * step : PAN * step + width] for step in range(MAX_AGE + 1)]
    detected = backend.run("detector", image=images[0][None])
    outputs = {f"detector.{name}": backend.fetch(tensor) for name, tensor in detected.items()}

    glances = [np.ascontiguousarray(image[::GLANCE_FACTOR, ::GLANCE_FACTOR]) for image in images]
    greys = [cv2.cvtColor(glance, cv2.COLOR_RGB2GRAY) for glance in glances]
    field = Motion.still(greys[0], greys[1]).behind + np.array([PAN / GLANCE_FACTOR, 0], np.float32)
    objects = Objects.detected(boxes, np.ones(len(boxes), np.float32), np.zeros(len(boxes), np.int32))
    carrier = MemoryCarrier(backend, slots, glances[0], objects)
    estimates = [
        carrier.step(glance, Motion.along(before, after, field))
        for glance, (before, after) in zip(glances[1:], pairwise(greys), strict=True)
    ]
    for name in ("refine.boxes", "refine.presence", "refine.error", "advance.novelty"):
        outputs[name] = np.array([getattr(estimate, name.split(".")[1]) for estimate in estimates])
    return outputs
