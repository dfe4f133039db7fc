"""Zones and lines, and where an object stands among them. All is in fractions of the picture."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

MARGIN = 0.015
"""How far past an edge an object must be to have left it, so that a trembling box sends nothing."""
INSET = 0.01

Point = tuple[float, float]
Happening = tuple[str, dict[str, str]]
"""An event's type, and its details."""


@dataclass
class Standing:
    zones: list[str] = field(default_factory=list)
    clear_of: dict[str, Point] = field(default_factory=dict)
    """For each line, the last place at which the object was clearly on one side of it."""


class Places:
    def __init__(self, zones: Mapping[str, Sequence], lines: Mapping[str, Sequence]) -> None:
        self.zones = {name: np.array(points, np.float32) for name, points in zones.items()}
        self._lines = lines

    def begin(self, standing: Standing, box: Sequence[float]) -> None:
        """Note where an object starts from, unless that is known, so that its first step can cross a line."""
        if self._lines and not standing.clear_of:
            list(self.move(Standing([], standing.clear_of), box))

    def move(self, standing: Standing, box: Sequence[float]) -> Iterator[Happening]:
        """An object stands at the middle of its box's bottom edge."""
        # Inset, so that a box that the picture cuts off is inside a zone that is drawn nearly to the edge.
        foot = (box[0] + box[2]) / 2, min(box[3], 1 - INSET)
        for name, outline in self.zones.items():
            depth = cv2.pointPolygonTest(outline, foot, measureDist=True)
            if name in standing.zones and depth < -MARGIN:
                standing.zones.remove(name)
                yield "left_zone", {"zone": name}
            elif name not in standing.zones and depth >= 0:
                standing.zones.append(name)
                yield "entered_zone", {"zone": name}
        for name, (start, end) in self._lines.items():
            if abs(side := _side(start, end, foot)) < MARGIN:
                continue
            before, standing.clear_of[name] = standing.clear_of.get(name, foot), foot
            changed_side = side * _side(start, end, before) < 0
            if changed_side and _side(before, foot, start) * _side(before, foot, end) <= 0:
                yield "crossed_line", {"line": name, "direction": "right" if side > 0 else "left"}


def _side(start: Sequence[float], end: Sequence[float], point: Sequence[float]) -> float:
    """How far `point` is to the right of someone who walks across the picture from `start` to `end`."""
    across, down = end[0] - start[0], end[1] - start[1]
    return (across * (point[1] - start[1]) - down * (point[0] - start[0])) / math.hypot(across, down)
