"""Driving a preset's graphs. Features stay on the device, and only boxes come to the host, for NMS."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.layout import Layout
from keyhop.runtime.objects import Objects
from keyhop.runtime.proposals import choose_detections, choose_proposals
from keyhop.runtime.supports import Support
from keyhop.video.motion import Motion

KEY_INTERVAL = 10
"""MMNet trains on groups of this many frames."""

Tensors = dict[str, DeviceTensor]


class Entry(NamedTuple):
    """What TSFA's buffer keeps of a frame."""

    features: DeviceTensor
    nodes: Tensors
    """The embeddings, boxes and mask of its support proposals."""


class PresetGraphs:
    """It holds no state of a stream. For TSFA it is the feature buffer's `Aggregator`."""

    def __init__(self, backend: Backend, layout: Layout, weakest: float) -> None:
        self._backend = backend
        self._layout = layout
        self._weakest = weakest

    def detect_still(self, image: np.ndarray) -> Objects:
        """The per-frame detector: R-FCN or Faster R-CNN."""
        return self._head(self._backend.run("backbone", image=image[None])["features"])

    def remember(self, image: np.ndarray) -> tuple[Objects, Tensors]:
        """MMNet on a key frame: its objects, and the memory's state."""
        memory = self._backend.run("remember", **self._backend.run("backbone", image=image[None]))["memory"]
        return self._head(memory), dict.fromkeys(("cell", "hidden", "key"), memory)

    def advance(self, state: Tensors, motion: Motion) -> tuple[Objects, Tensors]:
        """MMNet on any other frame, whose pixels it never sees."""
        field, residual = motion.behind.transpose(2, 0, 1)[None], motion.residual[None, None]
        outputs = self._backend.run("advance", field=field, residual=residual, **state)
        return self._head(outputs["features"]), {name: outputs[f"next_{name}"] for name in state}

    def extract(self, image: np.ndarray) -> Entry:
        backend = self._backend
        features = backend.run("backbone", image=image[None])["features"]
        boxes, mask = (backend.upload(each[None]) for each in self._propose(features, self._layout.slots[0]))
        embeddings = backend.run("describe", features=features, proposals=boxes)
        return Entry(features, {**embeddings, "boxes": boxes, "mask": mask})

    def motion_iou(self, earlier: Entry, later: Entry) -> float:
        outputs = self._backend.run("stride", features=earlier.features, other=later.features)
        return float(self._backend.fetch(outputs["motion_iou"])[0, 0])

    def detect(self, reference: Entry, supports: Sequence[Support[Entry]]) -> Objects:
        entries = [support.entry for support in supports]
        beside = {f"support_{n}": entry.features for n, entry in enumerate(entries)}
        features = self._backend.run("aggregate", features=reference.features, **beside)["aggregated"]
        nodes = {
            f"{name}_{n}": tensor
            for n, entry in enumerate([reference, *entries])
            for name, tensor in entry.nodes.items()
        }
        return self._head(features, nodes)

    def _head(self, features: DeviceTensor, nodes: Tensors | None = None) -> Objects:
        backend = self._backend
        boxes, mask = self._propose(features, self._layout.slots[-1])
        proposals = backend.upload(boxes[None])
        read = {"features": features}
        if self._layout.architecture == "tsfa":
            read = backend.run("describe", proposals=proposals, **read)
        if nodes:
            read = {"embeddings": backend.run("relate", proposals=proposals, **read, **nodes)["related"]}
        outputs = backend.run("classify", proposals=proposals, **read)
        columns = (backend.fetch(outputs[name])[0][mask > 0] for name in ("boxes", "scores", "labels"))
        return self._choose_detections(Objects.detected(*columns))

    def _propose(self, features: DeviceTensor, slots: int) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._backend.run("propose", features=features)
        boxes, logits = (self._backend.fetch(outputs[name])[0] for name in ("boxes", "logits"))
        return self._choose_proposals(boxes, logits, slots)

    def _choose_proposals(
        self, boxes: np.ndarray, logits: np.ndarray, slots: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return choose_proposals(boxes, logits, slots)

    def _choose_detections(self, found: Objects) -> Objects:
        return choose_detections(found, self._weakest)
