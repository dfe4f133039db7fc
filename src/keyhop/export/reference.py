"""A bundle's reference sequence: one whole key interval, which shows whether a backend is right.

Replaying it needs only NumPy, OpenCV and the backend under test.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import cv2
import numpy as np

from keyhop.backends import Backend
from keyhop.options import Precision
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import MAX_AGE
from keyhop.video.geometry import Size
from keyhop.video.motion import GLANCE_FACTOR, Motion

Arrays = Mapping[str, np.ndarray]

PAN = 2
"""Input pixels a frame."""
SWAY = 4
"""Frames before the pan turns back. The objects have to stay in view: a lost box wanders on any rounding."""
TOLERANCES: dict[Precision, dict[str, float]] = {
    # Carried boxes get more, since the least rounding can make one read the next cell of the field.
    "fp32": {"scores": 0.002, "detections": 0.002, "boxes": 0.005, "confidence": 0.002, "state": 0.002},
    "fp16": {"scores": 0.03, "detections": 0.005, "boxes": 0.01, "confidence": 0.02, "state": 0.02},
    "int8": {"scores": 0.2, "detections": 0.03, "boxes": 0.02, "confidence": 0.05, "state": 0.1},
}
"""For each of `strays`."""


def reference_inputs() -> dict[str, np.ndarray]:
    """A stop sign, a clock and a traffic light, so that a detector has something to lose, and their boxes."""
    blobs = np.random.default_rng(0).integers(100, 200, (12, 16, 3), np.uint8)
    scene = cv2.resize(blobs, (640, 480), interpolation=cv2.INTER_CUBIC)
    white, black = (245, 245, 245), (20, 20, 20)

    def ring(centre: complex, radius: float, count: int, turn: float = 0.0) -> np.ndarray:
        points = centre + radius * np.exp(2j * np.pi * (np.arange(count) + turn) / count)
        return np.rint(points[:, None].view(float)).astype(np.int32)

    for x in (190, 560):
        cv2.line(scene, (x, 200), (x, 480), (70, 70, 70), 10)
    for radius, colour in ((85, white), (78, (200, 20, 30))):
        cv2.fillPoly(scene, [ring(190 + 160j, radius, 8, 0.5)], colour, cv2.LINE_AA)
    cv2.putText(scene, "STOP", (128, 177), cv2.FONT_HERSHEY_SIMPLEX, 1.6, white, 5, cv2.LINE_AA)
    for radius, colour in ((70, black), (62, white)):
        cv2.circle(scene, (390, 300), radius, colour, -1, cv2.LINE_AA)
    marks = np.stack([ring(390 + 300j, 48, 12), ring(390 + 300j, 58, 12)], axis=1)
    cv2.polylines(
        scene,
        [*marks, np.array([[365, 280], [390, 300], [425, 268]], np.int32)],
        False,
        black,
        4,
        cv2.LINE_AA,
    )
    cv2.rectangle(scene, (535, 70), (585, 210), black, -1)
    for y, colour in ((97, (255, 40, 30)), (140, (90, 70, 10)), (183, (10, 80, 40))):
        cv2.circle(scene, (560, y), 17, colour, -1, cv2.LINE_AA)
    boxes = np.array([[111, 81, 269, 239], [320, 230, 460, 370], [535, 70, 585, 210]], np.float32)
    return {"scene": scene, "key_boxes": boxes / Size(640, 480).box_scale}


def replay(backend: Backend, slots: Sequence[int], size: Size, inputs: Arrays) -> dict[str, np.ndarray]:
    """Pan to and fro over the scene, through the real runtime. Outputs are named for the size."""
    whole = Size(size.width + PAN * SWAY, size.height)
    # The exact resize gives every machine the same pixels.
    panorama = cv2.resize(inputs["scene"], whole, interpolation=cv2.INTER_LINEAR_EXACT)
    lefts = [PAN * (SWAY - abs(step % (2 * SWAY) - SWAY)) for step in range(MAX_AGE + 1)]
    images = [panorama[:, left : left + size.width] for left in lefts]
    detected = backend.run("detector", image=images[0][None])
    outputs = {f"detector.{name}": backend.fetch(tensor)[0] for name, tensor in detected.items()}

    glances = [np.ascontiguousarray(image[::GLANCE_FACTOR, ::GLANCE_FACTOR]) for image in images]
    greys = [cv2.cvtColor(glance, cv2.COLOR_RGB2GRAY) for glance in glances]
    # The field is a little off, differently in each cell, so that the warp has to interpolate both ways.
    ripple = np.sin(np.indices(Motion.still(*greys[:2]).behind.shape).sum(0) / 5, dtype=np.float32) / 2
    boxes = (inputs["key_boxes"] * whole.box_scale / size.box_scale).clip(0, 1)
    objects = Objects.detected(boxes, np.ones(len(boxes), np.float32), np.zeros(len(boxes), np.int32))
    carrier = MemoryCarrier(backend, slots, glances[0], objects)
    estimates, states = [], [carrier.state()]
    for glance, (before, after), shift in zip(glances[1:], pairwise(greys), np.diff(lefts), strict=True):
        field = ripple + np.array([shift / GLANCE_FACTOR, 0], np.float32)
        estimates.append(carrier.step(glance, Motion.along(before, after, field)))
    outputs["state"] = np.stack([*states, carrier.state()])
    outputs["boxes"] = np.array([each.boxes for each in estimates])
    outputs["confidence"] = np.array([[*each.presence, *each.error, each.novelty] for each in estimates])
    return {f"{size}/{name}": values for name, values in outputs.items()}


def strays(
    backend: Backend, slots: Sequence[int], sizes: Sequence[Size], reference: Arrays
) -> dict[str, float]:
    """How far a backend is from the reference, by five measures, each at its worst size. NaN is infinite."""
    rows = []
    for size in sizes:
        with np.errstate(invalid="ignore"):
            outputs = replay(backend, slots, size, reference)
            pairs = {name.partition("/")[2]: (values, reference[name]) for name, values in outputs.items()}
            rows.append(_measures(pairs))
    return {
        name: float(np.nan_to_num([row[name] for row in rows], nan=np.inf, posinf=np.inf).max())
        for name in rows[0]
    }


def first_excess(measured: Mapping[str, float], tolerances: Mapping[str, float]) -> str | None:
    for name, stray in measured.items():
        if stray > tolerances[name]:
            return f"{name} off by {stray:.3g}, where {tolerances[name]:.3g} is allowed"
    return None


def _measures(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    def gap(name: str) -> np.ndarray:
        return np.abs(np.subtract(*pairs[name]))

    scores, true_scores = pairs["detector.scores"]
    # Rounding can hand an object from one query to another, so a query counts as far as both are sure of it.
    weights = (scores * true_scores).astype(float) ** 2 + 1e-12
    wrongness = gap("detector.boxes").max(-1) + 0.1 * (gap("detector.labels") > 0)
    return {
        "scores": np.abs(np.sort(scores) - np.sort(true_scores)).sum() / true_scores.sum(),
        "detections": weights @ wrongness / weights.sum(),
        "boxes": gap("boxes").max(),
        "confidence": gap("confidence").mean(0).max(),
        "state": (gap("state").mean((1, 2, 3, 4)) / np.abs(pairs["state"][1]).mean((1, 2, 3, 4))).max(),
    }
