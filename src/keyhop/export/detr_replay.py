"""The reference sequence of a DETR bundle: one whole key interval."""

import numpy as np

from keyhop.backends import Backend
from keyhop.export.sway import Arrays, Pairs, Sway
from keyhop.layout import Layout
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import MAX_AGE
from keyhop.video.geometry import Size


def replay(backend: Backend, layout: Layout, size: Size, inputs: Arrays) -> dict[str, np.ndarray]:
    sway = Sway(inputs, size, MAX_AGE + 1)
    detected = backend.run("detector", image=sway.images[0][None])
    outputs = {f"detector.{name}": backend.fetch(detected[name])[0] for name in ("boxes", "scores", "labels")}

    count = len(sway.boxes)
    objects = Objects.detected(sway.boxes, np.ones(count, np.float32), np.zeros(count, np.int32))
    carrier = MemoryCarrier(backend, layout.slots, sway.glances[0], objects)
    states = [carrier.state()]
    estimates = list(map(carrier.step, sway.glances[1:], sway.motions()))
    outputs["state"] = np.stack([*states, carrier.state()])
    outputs["boxes"] = np.array([each.boxes for each in estimates])
    outputs["confidence"] = np.array([[*each.presence, *each.error, each.novelty] for each in estimates])
    return outputs


def measures(pairs: Pairs) -> dict[str, float]:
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
