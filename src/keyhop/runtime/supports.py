"""What the feature buffer asks of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from keyhop.runtime.objects import Objects
from keyhop.video.motion import Motion

Entry = TypeVar("Entry")
"""What a model keeps of one frame. Its tensors stay on the device."""


@dataclass(frozen=True)
class Support(Generic[Entry]):
    entry: Entry
    offset: int
    """Frames from the reference frame. At either end of a shot supports repeat, and this may be 0."""
    inwards: list[np.ndarray]
    """The motion fields that lead from this frame to the reference frame, one for each step."""
    outwards: list[np.ndarray]

    @classmethod
    def of(
        cls, entry: Entry, motions: Sequence[Motion | None], reference: int, offset: int
    ) -> "Support[Entry]":
        """`motions[n]` leads from frame n - 1 to frame n."""
        steps = list(filter(None, motions[reference + min(offset, 0) + 1 : reference + max(offset, 0) + 1]))
        onwards, back = [step.ahead for step in steps], [step.behind for step in steps[::-1]]
        return cls(entry, offset, *((onwards, back) if offset < 0 else (back, onwards)))


class Aggregator(Protocol[Entry]):
    def extract(self, image: np.ndarray) -> Entry:
        """Once for each frame: its features and support proposals, from uint8 RGB of a bundle's size."""

    def motion_iou(self, earlier: Entry, later: Entry) -> float:
        """The stride predictor."""

    def detect(self, reference: Entry, supports: Sequence[Support[Entry]]) -> Objects:
        """Both aggregations and the detection head, on 2K supports."""
