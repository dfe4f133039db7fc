"""What the host does before and after an opaque detector's graph. A manifest stores it."""

from dataclasses import dataclass
from typing import Literal

from keyhop.options import Mode

Resize = Literal["stretch", "letterbox", "letterbox-corner"]
Output = Literal["yolov8", "yolov5", "rtdetr", "rows", "detr", "lists"]
BoxLayout = Literal["xyxy", "cxcywh", "xywh", "yxyx"]
Units = Literal["pixels", "fractions"]
Scores = Literal["probabilities", "sigmoid", "softmax"]

MOST_LABELS = 100_000
MODES: tuple[Mode, ...] = ("fast", "accurate", "frame")


@dataclass(frozen=True)
class Reading:
    """The defaults describe a Python function, which takes each frame as it is displayed."""

    sizes: tuple[tuple[int, int], ...] = ()
    """Widths and heights. A frame takes the closest in shape."""
    resize: Resize = "stretch"
    pad: tuple[int, int, int] = (0, 0, 0)
    antialias: bool = True
    output: Output = "lists"
    classes: int = MOST_LABELS
    box: BoxLayout = "xyxy"
    units: Units = "pixels"
    scores: Scores = "probabilities"
    nms: float | None = None
    """The IoU above which the weaker of two boxes with one label is dropped."""
