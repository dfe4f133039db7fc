"""The reference sequence of a DETR bundle: one whole key interval, and one window of accurate mode."""

from itertools import islice, product

import numpy as np

from keyhop.backends import Backend
from keyhop.export.memory_replay import memory_measures, replay_memory
from keyhop.export.sway import Arrays, Pairs, Sway, gap
from keyhop.layout import Layout
from keyhop.runtime.accurate import QueryAggregator
from keyhop.runtime.scheduler import MAX_AGE
from keyhop.runtime.supports import Support
from keyhop.video.geometry import Size


def replay(backend: Backend, layout: Layout, size: Size, inputs: Arrays) -> dict[str, np.ndarray]:
    sway = Sway(inputs, size, MAX_AGE + 1)
    aggregator = QueryAggregator(backend, layout.slots, weakest=0)
    first = aggregator.extract(sway.images[0])
    found, outputs = {"detector": first.outputs}, {}
    if layout.sampling:
        # One later frame stands for every support, which spares runs of the detector.
        later, motions = aggregator.extract(sway.images[2]), [None, *islice(sway.motions(), 2)]
        supports = [Support.of(later, motions, 0, 2)] * (2 * layout.sampling.reach)
        found["fuse"] = aggregator.fuse(first, supports)
        found["relate"] = aggregator.relate(found["fuse"], first, supports)
        outputs["motion_iou"] = np.array(aggregator.motion_iou(first, later))
    for graph, name in product(found, ("boxes", "scores", "labels")):
        # The reference proposals' nodes come first. The order of the rest can turn on rounding.
        outputs[f"{graph}.{name}"] = backend.fetch(found[graph][name])[0, : len(first.order)]
    return outputs | replay_memory(backend, layout, sway)


def measures(pairs: Pairs) -> dict[str, float]:
    def score_and_box_strays(graph: str) -> tuple[float, float]:
        scores, true_scores = pairs[f"{graph}.scores"]
        # Rounding can hand an object from one query to another, so a query counts as far as both are sure.
        weights = (scores * true_scores).astype(float) ** 2 + 1e-12
        wrongness = gap(pairs, f"{graph}.boxes").max(-1) + 0.1 * (gap(pairs, f"{graph}.labels") > 0)
        ranked_gap = np.abs(np.sort(scores) - np.sort(true_scores)).sum() / true_scores.sum()
        return ranked_gap, weights @ wrongness / weights.sum()

    graphs = [name.removesuffix(".scores") for name in pairs if name.endswith(".scores")]
    scores, detections = np.max(list(map(score_and_box_strays, graphs)), axis=0)
    measured = {"scores": scores, "detections": detections, **memory_measures(pairs)}
    if "motion_iou" in pairs:
        measured["confidence"] = np.maximum(measured["confidence"], gap(pairs, "motion_iou"))
    return measured
