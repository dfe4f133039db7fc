"""Accurate mode for an opaque detector: TSFA's object level alone, on boxes, with no weights.

Each support frame's boxes are carried to the reference frame along the motion. A frame holds at most one
match for an object, and the frames then vote on its box, score and label.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keyhop.boxes import best_pairs, iou
from keyhop.layout.sampling import Sampling
from keyhop.runtime.accurate import walk
from keyhop.runtime.objects import Objects
from keyhop.runtime.proposals import ranked
from keyhop.runtime.supports import Support

VOTING = Sampling(reach=3, gap=3, thresholds=(), strides=(1,))
SAME_OBJECT = 0.3
OTHER_LABEL = 0.7
"""What an overlap is worth between boxes whose labels differ."""
FADING = 0.5
"""How much less a frame's box counts for each step that it was carried."""
SCORE_POWER = 3
"""Scores are averaged as this power, so that frames that see an object outweigh those that miss it."""


@dataclass(frozen=True)
class BoxAggregator:
    extract: Callable[[Any], Objects]
    weakest: float

    def motion_iou(self, earlier: Objects, later: Objects) -> float:
        """There is one stride for all speeds, so any answer serves."""
        return 1.0

    def detect(self, reference: Objects, supports: Sequence[Support[Objects]]) -> Objects:
        frames = {0: reference}
        for support in sorted(supports, key=lambda each: abs(each.offset)):
            found = support.entry
            carried = walk(found.boxes, support.inwards)[-1].clip(0, 1)
            frames.setdefault(support.offset, Objects.detected(carried, found.scores, found.labels))
        voted = ranked(vote(frames), self.weakest)
        return Objects.detected(voted.boxes, voted.scores, voted.labels)


def vote(frames: dict[int, Objects]) -> Objects:
    """`frames` are by their offsets, the nearest first, with their boxes on the reference frame."""
    ballots = sum(frames.values(), Objects.none())
    if not len(ballots):
        return ballots
    # Each ballot joins a node. One that matches none begins a node, so a lost object comes back.
    nodes, joined = Objects.none(), []
    for found in frames.values():
        alike = np.where(found.labels[:, None] == nodes.labels, 1, OTHER_LABEL)
        overlaps = iou(found.boxes[:, None], nodes.boxes) * alike
        # Of a detector's several guesses at one object, the strong should meet the strong.
        strength = np.sqrt(found.scores[:, None] * nodes.scores)
        rows, columns = best_pairs(np.where(overlaps >= SAME_OBJECT, overlaps * strength, 0), 1e-9)
        node_of = np.full(len(found), -1)
        node_of[rows] = columns
        if len(new := np.flatnonzero(node_of < 0)):
            node_of[new] = len(nodes) + np.arange(len(new))
            nodes += found[new]
        joined.append(node_of)

    node_of, distances = np.concatenate(joined), np.abs(list(frames))
    of_frame = np.repeat(np.arange(len(frames)), list(map(len, frames.values())))
    nearness = 1 / (1 + distances)
    votes = ballots.scores.astype(float) ** SCORE_POWER * (nearness / nearness.sum())[of_frame]
    box_weights = (ballots.scores.astype(float) ** 4 + 1e-12) * FADING ** distances[of_frame]
    edges = [np.bincount(node_of, box_weights * edge) for edge in ballots.boxes.T]
    labels, label_of = np.unique(ballots.labels, return_inverse=True)
    tally = np.zeros((len(nodes), len(labels)))
    np.add.at(tally, (node_of, label_of), votes)
    return Objects.detected(
        (np.stack(edges, axis=1) / np.bincount(node_of, box_weights)[:, None]).astype(np.float32),
        (tally.sum(1) ** (1 / SCORE_POWER)).astype(np.float32),
        labels[tally.argmax(1)],
    )
