"""Shapes with free axes, as a bundle's manifest states them."""

from fractions import Fraction

from keyhop.video.geometry import Size

Shape = list[int | str]
"""Each axis is a number, "batch", "slots", or a multiple of the slots or of a side of the detector's input,
such as "height*1/16"."""
AXIS_PATTERN = r"^(batch|slots|(slots|height|width)\*[1-9]\d{0,3}/[1-9]\d{0,3})$"


def picture_axes(stride: int) -> Shape:
    return [f"height*1/{stride}", f"width*1/{stride}"]


def concrete_shape(shape: Shape, size: Size, *, batch: int, slots: int) -> tuple[int, ...]:
    lengths = {"batch": batch, "slots": slots, **size._asdict()}

    def length(axis: str) -> int:
        name, _, factor = axis.partition("*")
        return int(lengths[name] * Fraction(factor or 1))

    return tuple(axis if isinstance(axis, int) else length(axis) for axis in shape)
