"""Fast mode's part of a reference sequence: one whole key interval."""

import numpy as np

from keyhop.backends import Backend
from keyhop.export.sway import Pairs, Sway, gap
from keyhop.layout import Layout
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.objects import Objects


def replay_memory(backend: Backend, layout: Layout, sway: Sway) -> dict[str, np.ndarray]:
    count = len(sway.boxes)
    objects = Objects.detected(sway.boxes, np.ones(count, np.float32), np.zeros(count, np.int32))
    carrier = MemoryCarrier(backend, layout.slots, sway.glances[0], objects)
    states = [carrier.state()]
    estimates = list(map(carrier.step, sway.glances[1:], sway.motions()))
    return {
        "state": np.stack([*states, carrier.state()]),
        "boxes": np.array([each.boxes for each in estimates]),
        "confidence": np.array([[*each.presence, *each.error, each.novelty] for each in estimates]),
    }


def memory_measures(pairs: Pairs) -> dict[str, float]:
    axes = (1, 2, 3, 4)
    return {
        "boxes": gap(pairs, "boxes").max(),
        "confidence": gap(pairs, "confidence").mean(0).max(),
        "state": (gap(pairs, "state").mean(axes) / np.abs(pairs["state"][1]).mean(axes)).max(),
    }
