"""Accurate mode on a DETR: what the host does around the graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.boxes import centres, shifted
from keyhop.models.constants import FEATURE_STRIDE, PROPOSALS_PER_SLOT
from keyhop.runtime.carry import box_offsets
from keyhop.runtime.detector import fetch_objects
from keyhop.runtime.objects import Objects
from keyhop.runtime.proposals import suppress
from keyhop.runtime.supports import Support
from keyhop.video.geometry import Size

LEAST_SUPPORT = 0.3
"""A support frame brings enough proposals to include all that score this much."""
SAME_OBJECT = 0.7


@dataclass(frozen=True)
class Extract:
    size: Size
    outputs: dict[str, DeviceTensor]
    """The detector's."""
    order: np.ndarray
    """The queries' indices, best first."""
    boxes: np.ndarray
    supporting: int
    """How many reach `LEAST_SUPPORT`."""


@dataclass(frozen=True)
class QueryAggregator:
    """Features and queries never leave the backend's device. An ablation leaves out either level."""

    backend: Backend
    slots: Sequence[int]
    weakest: float
    pixel_level: bool = True
    object_level: bool = True

    def extract(self, image: np.ndarray) -> Extract:
        outputs = self.backend.run("detector", image=image[None])
        boxes, scores = (self.backend.fetch(outputs[name])[0] for name in ("boxes", "scores"))
        order, supporting = np.argsort(-scores, kind="stable"), int((scores >= LEAST_SUPPORT).sum())
        return Extract(Size(*image.shape[1::-1]), outputs, order, boxes.clip(0, 1), supporting)

    def motion_iou(self, earlier: Extract, later: Extract) -> float:
        outputs = self.backend.run(
            "stride", earlier=earlier.outputs["features"], later=later.outputs["features"]
        )
        return float(self.backend.fetch(outputs["motion_iou"])[0])

    def detect(self, reference: Extract, supports: Sequence[Support[Extract]]) -> Objects:
        proposals = self.fuse(reference, supports) if self.pixel_level else reference.outputs
        if not self.object_level:
            return fetch_objects(self.backend, proposals, self.weakest)
        return merge(fetch_objects(self.backend, self.relate(proposals, reference, supports), self.weakest))

    def fuse(self, reference: Extract, supports: Sequence[Support[Extract]]) -> dict[str, DeviceTensor]:
        """Pixel-adaptive aggregation, and the reference proposals taken again from its features."""
        columns, rows = reference.size.shrunk(FEATURE_STRIDE)
        shifts = np.stack([cell_shifts(rows, columns, support.outwards)[-1] for support in supports])
        entries = [reference, *(support.entry for support in supports)]
        return self.backend.run("fuse", shifts=shifts[None], **_numbered("features", entries))

    def relate(
        self, proposals: dict[str, DeviceTensor], reference: Extract, supports: Sequence[Support[Extract]]
    ) -> dict[str, DeviceTensor]:
        """Object-relational aggregation. The reference frame's own proposals support it too."""
        frames = [Support(reference, 0, [], []), *supports]
        entries = [frame.entry for frame in frames]
        counts = [PROPOSALS_PER_SLOT * slots for slots in self.slots]
        wanted = max(entry.supporting for entry in entries)
        picks = [
            np.resize(entry.order, next((n for n in counts if n >= wanted), counts[-1])) for entry in entries
        ]
        boxes = [entry.boxes[picked] for entry, picked in zip(entries, picks, strict=True)]
        carried = [walk(each, frame.inwards)[-1] for each, frame in zip(boxes, frames, strict=True)]
        return self.backend.run(
            "relate",
            proposal_queries=proposals["queries"],
            proposal_boxes=proposals["boxes"],
            picks=np.array([picks], np.int32),
            support_boxes=np.array([boxes]),
            carried_boxes=np.array([carried]),
            offsets=np.array([[frame.offset for frame in frames]], np.float32),
            size=np.array([reference.size], np.float32),
            **_numbered("features", entries),
            **_numbered("queries", entries),
        )


def merge(nodes: Objects) -> Objects:
    """Every node that saw an object now speaks of it, whatever its label. The first is the surest."""
    kept = nodes[suppress(nodes.boxes, SAME_OBJECT, len(nodes))]
    return Objects.detected(kept.boxes, kept.scores, kept.labels)


def walk(boxes: np.ndarray, fields: Sequence[np.ndarray]) -> np.ndarray:
    """[1 + steps, N, 4]: the boxes as they are, and after each field has moved them."""
    path = [boxes]
    for field in fields:
        path.append(shifted(path[-1], box_offsets(path[-1], field)))
    return np.stack(path)


def cell_shifts(rows: int, columns: int, fields: Sequence[np.ndarray]) -> np.ndarray:
    """[1 + steps, 2, rows, columns]: how far each cell's content has moved, in cells, y then x.

    What leaves the picture stops at its last cell, where there are still features to read.
    """
    corners = np.indices((rows, columns), np.float32)[::-1].reshape(2, -1).T
    counts = np.array([columns, rows], np.float32)
    path = walk(np.hstack([corners / counts, (corners + 1) / counts]), fields)
    moves = (centres(path) * counts - 0.5).clip(0, counts - 1) - corners
    return moves.transpose(0, 2, 1)[:, ::-1].reshape(-1, 2, rows, columns)


def _numbered(name: str, entries: Sequence[Extract]) -> dict[str, DeviceTensor]:
    return {f"{name}_{number}": entry.outputs[name] for number, entry in enumerate(entries)}
