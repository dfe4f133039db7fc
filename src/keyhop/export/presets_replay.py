"""The reference sequence of a preset's bundle: a few frames through each of its modes."""

from collections import defaultdict

import numpy as np

from keyhop.backends import Backend
from keyhop.export.sway import Arrays, Pairs, Sway, gap
from keyhop.layout import Layout
from keyhop.runtime.objects import Objects
from keyhop.runtime.preset_graphs import PresetGraphs
from keyhop.runtime.supports import Support
from keyhop.video.geometry import Size

FRAMES = 4
KEPT_CANDIDATES = 256
BEST_SHARE = 1 / 16
"""Of those, the ones that a sound backend must have among its own."""
FEATURE_STEP = 61
"""A prime, so that the samples fall on every row, column and channel."""


class _Recorder(PresetGraphs):
    """Rounding can change what NMS keeps, so its inputs are recorded, and the proposals are fixed."""

    def __init__(self, backend: Backend, layout: Layout, objects: np.ndarray) -> None:
        super().__init__(backend, layout, weakest=0)
        self._objects = objects
        self.seen: dict[str, list[np.ndarray]] = defaultdict(list)

    def _propose(self, features: object, slots: int) -> tuple[np.ndarray, np.ndarray]:
        self.seen["state"].append(self._backend.fetch(features).ravel()[::FEATURE_STEP])
        return super()._propose(features, slots)

    def _choose_proposals(
        self, boxes: np.ndarray, logits: np.ndarray, slots: int
    ) -> tuple[np.ndarray, np.ndarray]:
        self.seen["candidates"].append(boxes[:KEPT_CANDIDATES])
        self.seen["objectness"].append(np.tanh(logits[:KEPT_CANDIDATES] / 2) / 2)
        shaken = np.resize(self._objects, (slots, 4)) + np.sin(np.arange(4 * slots)).reshape(-1, 4) / 40
        return shaken.clip(0, 1).astype(np.float32), np.ones(slots, np.float32)

    def _choose_detections(self, found: Objects) -> Objects:
        for name in ("boxes", "scores", "labels"):
            self.seen[name].append(getattr(found, name))
        return found


def replay(backend: Backend, layout: Layout, size: Size, inputs: Arrays) -> dict[str, np.ndarray]:
    sway = Sway(inputs, size, FRAMES)
    graphs = _Recorder(backend, layout, sway.boxes)
    motion_iou = 0.0
    if layout.sampling:
        first, last = graphs.extract(sway.images[0]), graphs.extract(sway.images[-1])
        motion_iou = graphs.motion_iou(first, last)
        graphs.detect(first, [Support(entry, 0, [], []) for entry in (last, first) * layout.sampling.reach])
    else:
        _, state = graphs.remember(sway.images[0])
        for motion in sway.motions():
            _, state = graphs.advance(state, motion)
    return {
        "motion_iou": np.array(motion_iou),
        **{name: np.stack(rows) for name, rows in graphs.seen.items()},
    }


def measures(pairs: Pairs) -> dict[str, float]:
    candidates, true_candidates = pairs["candidates"]
    best = true_candidates[:, : max(1, int(BEST_SHARE * true_candidates.shape[1]))]
    scores, true_scores = pairs["scores"]
    return {
        # With a floor, since the scene may hold nothing that the preset has a label for.
        "scores": gap(pairs, "scores").mean() / max(true_scores.mean(), 0.1),
        # A label may flip where two classes tie, which they cannot at over a half.
        "detections": (
            gap(pairs, "boxes").max(-1) + 0.1 * (gap(pairs, "labels") > 0) * (scores > 0.6)
        ).mean(),
        "boxes": np.median(np.abs(best[:, :, None] - candidates[:, None]).max(-1).min(-1)),
        "confidence": np.max([gap(pairs, "objectness").mean(), gap(pairs, "motion_iou")]),
        "state": (gap(pairs, "state").mean(1) / (np.abs(pairs["state"][1]).mean(1) + 1e-6)).max(),
    }
