"""A bundle's reference sequence: a short clip through all its graphs, which shows whether a backend is right.

Replaying it needs only NumPy, OpenCV and the backend under test.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from keyhop.backends import Backend
from keyhop.export.sway import Arrays
from keyhop.layout import Layout, module_of
from keyhop.options import Precision
from keyhop.video.geometry import Size

TOLERANCES: dict[Precision, dict[str, float]] = {
    # Carried boxes get more, since the least rounding can make one read the next cell of the field.
    "fp32": {"scores": 0.002, "detections": 0.002, "boxes": 0.005, "confidence": 0.002, "state": 0.002},
    "fp16": {"scores": 0.03, "detections": 0.005, "boxes": 0.01, "confidence": 0.02, "state": 0.02},
    "int8": {"scores": 0.2, "detections": 0.03, "boxes": 0.02, "confidence": 0.05, "state": 0.1},
}
"""For each measure that an architecture's replay may give."""
TOLERANCES["bf16"] = TOLERANCES["fp16"]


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


def replay(backend: Backend, layout: Layout, size: Size, inputs: Arrays) -> dict[str, np.ndarray]:
    """Pan to and fro over the scene, through the real runtime. Outputs are named for the size."""
    outputs = module_of(layout.architecture, "replay").replay(backend, layout, size, inputs)
    return {f"{size}/{name}": values for name, values in outputs.items()}


def strays(backend: Backend, layout: Layout, sizes: Sequence[Size], reference: Arrays) -> dict[str, float]:
    """How far a backend is from the reference, each measure at its worst size. NaN is infinite."""
    measures = module_of(layout.architecture, "replay").measures
    rows = []
    for size in sizes:
        with np.errstate(invalid="ignore"):
            outputs = replay(backend, layout, size, reference)
            pairs = {name.partition("/")[2]: (values, reference[name]) for name, values in outputs.items()}
            rows.append(measures(pairs))
    return {
        name: float(np.nan_to_num([row[name] for row in rows], nan=np.inf, posinf=np.inf).max())
        for name in rows[0]
    }


def first_excess(measured: Mapping[str, float], tolerances: Mapping[str, float]) -> str | None:
    for name, stray in measured.items():
        if stray > tolerances[name]:
            return f"{name} off by {stray:.3g}, where {tolerances[name]:.3g} is allowed"
    return None
