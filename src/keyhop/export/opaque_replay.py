"""The reference sequence of an opaque detector's bundle: its best candidates, and one key interval."""

import numpy as np

from keyhop.backends import Backend
from keyhop.export.memory_replay import memory_measures, replay_memory
from keyhop.export.sway import Arrays, Pairs, Sway
from keyhop.layout import Layout
from keyhop.runtime.candidates import ranked_candidates
from keyhop.runtime.pictures import fit_pixels
from keyhop.runtime.scheduler import MAX_AGE
from keyhop.video.geometry import Size

KEPT = 100
COMPARED = 20
"""Fewer than are kept, so that a candidate is still found when rounding has changed its rank."""


def replay(backend: Backend, layout: Layout, size: Size, inputs: Arrays) -> dict[str, np.ndarray]:
    sway = Sway(inputs, size, MAX_AGE + 1)
    outputs = replay_memory(backend, layout, sway)
    if layout.reading and layout.reading.sizes:
        found = ranked_candidates(backend, layout.reading, fit_pixels(sway.images[0], layout.reading), 0)
        table = np.column_stack([found.boxes.clip(0, 1), found.scores, found.labels])[:KEPT]
        outputs["candidates"] = np.pad(table, ((0, KEPT - len(table)), (0, 0)))
    return outputs


def measures(pairs: Pairs) -> dict[str, float]:
    if "candidates" not in pairs:
        return memory_measures(pairs)
    ours, truth = pairs["candidates"][0], pairs["candidates"][1][:COMPARED]
    scores = truth[:, 4]
    wrongness = np.abs(truth[:, None, :4] - ours[:, :4]).max(-1) + 0.1 * (truth[:, None, 5] != ours[:, 5])
    # A detector may find nothing in the scene, and what it only guesses at should count for little.
    weights = scores**4
    return {
        "scores": np.abs(ours[:COMPARED, 4] - scores).sum() / max(scores.sum(), 1),
        "detections": weights @ wrongness.min(1) / max(weights.sum(), 0.01),
        **memory_measures(pairs),
    }
