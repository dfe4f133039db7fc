"""What keyhop reports for each frame."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from keyhop.options import DecoderName

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, slots=True)
class Detection:
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in displayed pixels."""
    score: float
    label: str
    track: int
    """The same on every frame for one object, counting from 1 in each video."""
    class_id: int
    """The label's index in the bundle's manifest."""

    @property
    def xywh(self) -> tuple[float, float, float, float]:
        """The box as left, top, width and height."""
        x1, y1, x2, y2 = self.box
        return x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)


@dataclass(frozen=True, slots=True)
class FrameResult:
    frame: int
    """Counts from 0, in display order."""
    time: float
    """Seconds from the start of the file, by its timestamps."""
    key: bool
    """Whether the full detector ran."""
    detections: list[Detection]
    """Best first."""
    image: np.ndarray | None = field(default=None, repr=False, compare=False)
    """The displayed picture as uint8 RGB, if `images=True` was asked for."""
    size: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    """The displayed picture's width and height."""
    decoder: DecoderName = field(default="cpu", repr=False, compare=False)
    """What really decoded this frame, whichever was asked for."""

    def to_json(self) -> str:
        """One line of the JSON Lines format, without its newline."""
        return json.dumps(self.to_record())

    def to_record(self) -> dict[str, Any]:
        """What that line holds."""
        detections = [
            {"box": found.box, "score": found.score, "label": found.label, "track": found.track}
            for found in self.detections
        ]
        return {"frame": self.frame, "time": self.time, "key": self.key, "detections": detections}

    def to_supervision(self) -> "supervision.Detections":
        import supervision  # Slow to import, and most runs never draw.

        found = self.detections
        return supervision.Detections(
            xyxy=np.array([each.box for each in found], np.float32).reshape(-1, 4),
            confidence=np.array([each.score for each in found], np.float32),
            class_id=np.array([each.class_id for each in found], int),
            tracker_id=np.array([each.track for each in found], int),
            data={"class_name": np.array([each.label for each in found], str)},
        )
