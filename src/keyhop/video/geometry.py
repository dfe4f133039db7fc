"""The three coordinate spaces, and the only place that converts between them.

*Coded* pixels are the decoder's. *Displayed* pixels are upright and square, as a player shows them.
A *network input* is the displayed picture stretched to a fixed size. Everything between the decoder
and the results holds boxes as *unit* x1, y1, x2, y2: fractions of the displayed width and height,
which are the same in every network input.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import av

# A pixel of a more extreme shape is a broken header, and would take memory without bound.
MOST_PIXEL_ASPECT = 8
LEAST_TILT = 1
"""Degrees from a right angle."""


class Size(NamedTuple):
    width: int
    height: int

    def shrunk(self, factor: int) -> "Size":
        return Size(self.width // factor, self.height // factor)

    @property
    def box_scale(self) -> np.ndarray:
        """What a unit box is multiplied by to be in these pixels."""
        return np.array([self.width, self.height] * 2, np.float32)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class View:
    """How a coded picture is shown: stretched to square pixels, transposed, then mirrored."""

    coded: Size
    pixel_aspect: float = 1.0
    transposed: bool = False
    mirror_x: bool = False
    mirror_y: bool = False
    tilt: tuple[float, ...] | None = None
    """In their place, the 2x2 matrix of a turn that is no right angle. The picture keeps its size."""

    @classmethod
    def of(cls, picture: "av.VideoFrame", pixel_aspect: float, display_matrix: np.ndarray | None) -> "View":
        a, b, _, c, d = (1, 0, 0, 0, 1) if display_matrix is None else display_matrix[:5].tolist()
        coded = Size(picture.width, picture.height)
        if not 1 / MOST_PIXEL_ASPECT <= pixel_aspect <= MOST_PIXEL_ASPECT:
            pixel_aspect = 1.0
        if math.hypot(c, d) and LEAST_TILT < math.degrees(math.atan2(b, a)) % 90 < 90 - LEAST_TILT:
            across, down = math.hypot(a, b), math.hypot(c, d)
            return cls(coded, pixel_aspect, tilt=(a / across, c / down, b / across, d / down))
        transposed = abs(b) > abs(a)
        x_sign, y_sign = (c, b) if transposed else (a, d)
        return cls(coded, pixel_aspect, transposed, x_sign < 0, y_sign < 0)

    @cached_property
    def displayed(self) -> Size:
        return self.turned(Size(max(1, round(self.coded.width * self.pixel_aspect)), self.coded.height))

    def closest_shape(self, sizes: Iterable[Size]) -> Size:
        """The input size that distorts the picture least."""
        return _closest_shape(self.displayed, *sizes)

    def turned(self, size: Size) -> Size:
        """A coded-way-up size as an upright one, or the reverse."""
        return Size(size.height, size.width) if self.transposed else size

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Turn an [H, W, ...] array that lies the coded way up."""
        if self.tilt:
            return self._tilted(pixels, np.reshape(self.tilt, (2, 2)))
        if self.transposed:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1])

    def upright_vectors(self, vectors: np.ndarray, size: Size) -> np.ndarray:
        """Turn an [H, W, 2] grid of coded-pixel vectors into vectors in the pixels of an upright `size`."""
        if self.tilt:
            return np.full_like(vectors, np.nan)  # As if the codec gave none.
        vectors = self.upright(vectors[..., ::-1] if self.transposed else vectors)
        source = self.turned(self.coded)
        x_scale = size.width / source.width * (-1 if self.mirror_x else 1)
        y_scale = size.height / source.height * (-1 if self.mirror_y else 1)
        return vectors * np.array([x_scale, y_scale], np.float32)

    def _tilted(self, pixels: np.ndarray, turn: np.ndarray) -> np.ndarray:
        import cv2  # Not at the top, since the GPU check runs with few packages.

        size = np.array(pixels.shape[1::-1])
        stretch, centre = size / self.displayed, (size - 1) / 2
        linear = turn * stretch[:, None] / stretch
        return cv2.warpAffine(pixels, np.column_stack([linear, centre - linear @ centre]), size.tolist())


@lru_cache(maxsize=64)
def _closest_shape(shape: Size, *sizes: Size) -> Size:
    aspect = shape.width / shape.height
    return min(sizes, key=lambda size: abs(math.log(size.width / size.height / aspect)))
