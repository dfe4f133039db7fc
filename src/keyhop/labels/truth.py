"""One video's true boxes, whatever file they came from, and the checks that hold for them all."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from keyhop.errors import KeyhopError

log = logging.getLogger(__name__)

MOST_FRAMES = 10_000_000
MOST_PIXELS = 1_000_000
"""No coordinate of a real box comes near it."""

Format = Literal["MOTChallenge", "one object", "ImageNet", "COCO"]


@dataclass(frozen=True, eq=False)
class Labels:
    """`frames`, `boxes`, `classes`, `tracks`, `ignored` and `distractors` have a row for each true box."""

    name: str
    """The video's, by which its results and its footage are found."""
    path: Path
    format: Format
    frames: np.ndarray
    """Counting from 0."""
    boxes: np.ndarray
    """x1, y1, x2, y2 in displayed pixels."""
    classes: np.ndarray
    tracks: np.ndarray
    """Negative where the file gives none."""
    ignored: np.ndarray
    """Boxes that nobody has to find."""
    distractors: np.ndarray
    """Of those, the ones that a track may follow without penalty."""
    place: Callable[[int], str]
    """The file and line of a row, for messages."""
    labelled: np.ndarray
    """The frames that were labelled, rising. One of these that has no box is known to be empty."""
    length: int | None = None
    """The video's frames, if the labels say."""
    sizes: np.ndarray | None = None
    """The width and height of each labelled frame, or 0 where the labels do not say."""
    pictures: Sequence[str] | None = None
    """The picture file of each labelled frame, from the root of the footage."""
    stills: bool = False
    """True if the frames are separate pictures and no video."""
    searched: frozenset[str] | None = None
    """The only classes that were looked for, in a federated set such as TAO."""
    incomplete: frozenset[str] = frozenset()
    """Classes of which only some objects are labelled."""

    @property
    def every_object(self) -> bool:
        """False if just one object is labelled."""
        return self.format != "one object"

    @property
    def tracked(self) -> bool:
        return not self.stills and bool((self.tracks >= 0).any())

    @property
    def positions(self) -> np.ndarray:
        """Each box's frame, as an index into `labelled`."""
        return np.searchsorted(self.labelled, self.frames)

    def refuse_first(self, wrong: np.ndarray, cause: Callable[[int], str]) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise KeyhopError(f"{self.place(row)}: {cause(row)}")

    def require_length(self, frames: int, source: Path) -> None:
        """Stop unless `source`, a video or its results, has as many frames as these labels need."""
        remedy = "Check that they belong together and that neither is cut short."
        self.refuse_first(
            self.frames >= frames,
            lambda row: (
                f"the box is on frame {self.frames[row]} (counting from 0), "
                f"but {source} has {frames} frames. {remedy}"
            ),
        )
        needed = self.length or int(self.labelled[-1]) + 1
        if frames < needed or (self.length and frames > needed):
            raise KeyhopError(
                f"{self.path}: {self.name} has {needed} frames, but {source} has {frames}. {remedy}"
            )

    def require_inside(self, sizes: np.ndarray) -> None:
        """`sizes` has a row for each labelled frame."""
        sizes = sizes[self.positions]
        self.refuse_first(
            far_outside(self.boxes, sizes),
            lambda row: (
                f"the box {box_text(self.boxes[row])} lies outside the {size_text(sizes[row])} picture. "
                "Check that the labels were drawn at this size."
            ),
        )


def checked(labels: Labels) -> Labels:
    """Every reader's last step."""
    boxes = labels.boxes
    labels.refuse_first(
        ~(np.abs(boxes) < MOST_PIXELS).all(1),
        lambda row: f"the box {box_text(boxes[row])} is not in pixels. Correct or remove it.",
    )
    labels.refuse_first(
        np.min(boxes[:, 2:] - boxes[:, :2], axis=1) < 0,
        lambda row: f"the box {box_text(boxes[row])} has a negative width or height. Correct or remove it.",
    )
    if len(boxes) and np.abs(boxes).max() < 1.5 and (boxes % 1).any():
        raise KeyhopError(f"{labels.place(0)}: the boxes are fractions of the picture. Give them in pixels.")
    if labels.sizes is not None:
        labels.require_inside(labels.sizes)
    repeated = _repeated_tracks(labels)
    if labels.format in ("MOTChallenge", "one object"):
        labels.refuse_first(repeated, lambda _: "this object already has a box on this frame. Remove one.")
    elif repeated.any():
        # A large public set cannot be refused for one slip, which harms only that box's track.
        log.warning("%s: this track already has a box on this frame.", labels.place(int(repeated.argmax())))
        return replace(labels, tracks=np.where(repeated, -1, labels.tracks))
    return labels


def _repeated_tracks(labels: Labels) -> np.ndarray:
    rows = np.flatnonzero((labels.tracks >= 0) & ~labels.ignored)
    kinds = np.unique(labels.classes[rows], return_inverse=True)[1]
    keys = np.stack([labels.frames[rows], labels.tracks[rows], kinds])
    order = np.lexsort(keys)
    repeated = np.zeros(len(labels.frames), bool)
    repeated[rows[order[1:]]] = (np.diff(keys[:, order]) == 0).all(0)
    return repeated


def far_outside(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Further from the picture than their own size. MOTChallenge follows people a little past the edge."""
    extents = boxes[:, 2:] - boxes[:, :2]
    return ((sizes > 0) & ((boxes[:, :2] - extents > sizes) | (boxes[:, 2:] + extents < 0))).any(1)


def corners(left_top_width_height: np.ndarray) -> np.ndarray:
    origins, extents = np.hsplit(left_top_width_height.reshape(-1, 4), 2)
    return np.hstack([origins, origins + extents])


def box_text(box: np.ndarray) -> str:
    return "from ({:g}, {:g}) to ({:g}, {:g})".format(*box)


def size_text(size: Sequence[int] | np.ndarray) -> str:
    return "{}x{}".format(*size)
