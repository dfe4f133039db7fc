"""From `--size`, or a preset's scale, to the sizes that a detector takes its pictures at."""

import re

from keyhop.errors import KeyhopError
from keyhop.options import DEFAULT_SIZE, SIZE_LIMITS
from keyhop.preset_config import PresetConfig
from keyhop.video.geometry import Size

SIZE_STEP = 32
# About a third of a megapixel each: 4:3, 16:9, square, cinema, and the first two upright.
DEFAULT_SHAPES = ((640, 480), (800, 448), (576, 576), (896, 384), (480, 640), (448, 800))


def input_sizes(size: int | str) -> tuple[Size, ...]:
    """From "WxH", that size alone. From a number, every shape, scaled so that 4:3 video is that wide."""
    low, high = SIZE_LIMITS
    sides = re.split(r"\s*[x\u00d7]\s*", str(size).strip().lower())
    if len(sides) > 2 or not all(
        re.fullmatch(r"\d{3,4}", side) and low <= int(side) <= high for side in sides
    ):
        raise KeyhopError(
            f"The size is {size!r}. Give a width (640) or both sides (800x448), from {low} to {high}."
        )
    if len(sides) == 2:
        return (Size(*(_rounded(int(side)) for side in sides)),)
    scale = int(sides[0]) / DEFAULT_SIZE
    return tuple(Size(_rounded(width * scale), _rounded(height * scale)) for width, height in DEFAULT_SHAPES)


def exact_size(size: str) -> Size | None:
    """From "WxH", unrounded, for a detector that alone knows what its sides must be multiples of."""
    sides = re.fullmatch(r"\s*(\d{1,9})\s*[x\u00d7]\s*(\d{1,9})\s*", size.lower())
    return Size(int(sides[1]), int(sides[2])) if sides else None


def preset_sizes(preset: PresetConfig) -> tuple[Size, ...]:
    """Every shape, at the scale that the preset was trained at."""
    scaled = ([side * preset.scale_for(*shape) for side in shape] for shape in DEFAULT_SHAPES)
    return tuple(dict.fromkeys(Size(*map(_rounded, sides)) for sides in scaled))


def _rounded(side: float) -> int:
    return SIZE_STEP * max(3, round(side / SIZE_STEP))
