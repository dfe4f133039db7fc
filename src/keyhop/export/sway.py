"""The frames of a reference sequence: a camera that pans to and fro over one scene."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import cv2
import numpy as np

from keyhop.video.geometry import Size
from keyhop.video.motion import GLANCE_FACTOR, Motion

Arrays = Mapping[str, np.ndarray]
Pairs = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For each output of a replay, a backend's values and then the reference's."""

PAN = 2
"""Input pixels a frame."""
SWAY = 4
"""Frames before the pan turns back. The objects have to stay in view: a lost box wanders on any rounding."""


class Sway:
    def __init__(self, inputs: Arrays, size: Size, frames: int) -> None:
        whole = Size(size.width + PAN * SWAY, size.height)
        # The exact resize gives every machine the same pixels.
        panorama = cv2.resize(inputs["scene"], whole, interpolation=cv2.INTER_LINEAR_EXACT)
        self._lefts = [PAN * (SWAY - abs(step % (2 * SWAY) - SWAY)) for step in range(frames)]
        self.images = [panorama[:, left : left + size.width] for left in self._lefts]
        self.glances = [np.ascontiguousarray(each[::GLANCE_FACTOR, ::GLANCE_FACTOR]) for each in self.images]
        self.boxes = (inputs["key_boxes"] * whole.box_scale / size.box_scale).clip(0, 1)
        """The objects on the first frame."""

    def motions(self) -> Iterator[Motion]:
        """Into each frame after the first."""
        greys = [cv2.cvtColor(glance, cv2.COLOR_RGB2GRAY) for glance in self.glances]
        # The field is a little off, differently in each cell, so that the warp has to interpolate both ways.
        ripple = np.sin(np.indices(Motion.still(*greys[:2]).behind.shape).sum(0) / 5, dtype=np.float32) / 2
        for (before, after), shift in zip(pairwise(greys), np.diff(self._lefts), strict=True):
            yield Motion.along(before, after, ripple + np.array([shift / GLANCE_FACTOR, 0], np.float32))


def gap(pairs: Pairs, name: str) -> np.ndarray:
    return np.abs(np.subtract(*pairs[name]))
