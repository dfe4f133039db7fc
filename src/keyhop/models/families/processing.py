"""A checkpoint's own preprocessing, read from its file, since the processors themselves need torchvision."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.image_processing_base import ImageProcessingMixin
from transformers.utils import IMAGE_PROCESSOR_NAME, cached_file

from keyhop.errors import KeyhopError, first_line
from keyhop.files import fingerprint
from keyhop.models.detr import IMAGENET_MEAN, IMAGENET_STD, Detr, load_detr
from keyhop.options import DEFAULT_MODEL
from keyhop.video.geometry import Size

_ANY_SHAPE = {"do_normalize": True, "size": {"shortest_edge": 800}}
_SQUARE = {"do_normalize": False, "size": {"height": 640, "width": 640}}
FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "detr": _ANY_SHAPE,
    "rt_detr": _SQUARE,
    "rt_detr_v2": _SQUARE,
    "d_fine": _SQUARE,
    "rf_detr": _ANY_SHAPE,
}
"""By `model_type`: what transformers' processor for the family does unless it is told otherwise."""


@dataclass(frozen=True)
class Processing:
    mean: Tensor
    std: Tensor
    """Both [3, 1, 1], in 0 to 255."""
    size: Size | None
    """None where the size follows the picture's shape."""
    padded: bool
    """The picture keeps its shape, and is padded on the right and below."""


def read_processing(name: str, family: str) -> Processing:
    stated: dict[str, Any] = {}
    try:
        if cached_file(name, IMAGE_PROCESSOR_NAME, _raise_exceptions_for_missing_entries=False):
            stated = ImageProcessingMixin.get_image_processor_dict(name)[0]
        facts = FAMILY_DEFAULTS[family] | {key: value for key, value in stated.items() if value is not None}
        levels = 1 / facts.get("rescale_factor", 1 / 255) if facts.get("do_rescale", True) else 1
        colours = facts.get("image_mean", IMAGENET_MEAN), facts.get("image_std", IMAGENET_STD)
        mean, std = (
            levels * torch.tensor(np.broadcast_to(each, 3), dtype=torch.float32).view(3, 1, 1)
            for each in (colours if facts["do_normalize"] else (0, 1))
        )
        sides = facts["size"] if isinstance(facts["size"], dict) and facts.get("do_resize", True) else {}
        padded = bool(sides.get("max_height") and facts.get("do_pad") and facts.get("pad_size"))
        sides = facts["pad_size"] if padded else sides
        size = Size(int(sides["width"]), int(sides["height"])) if sides.get("height") else None
    except (OSError, ValueError, TypeError, KeyError, ArithmeticError) as error:
        raise KeyhopError(
            f"Cannot read {IMAGE_PROCESSOR_NAME} of {name}: {first_line(error)}. Save the processor again."
        ) from error
    return Processing(mean, std, size, padded)


def load_own_detr(name: str, *, for_export: bool = False) -> Detr:
    """`load_detr`, with the checkpoint's own normalization."""
    detr = load_detr(name, for_export=for_export)
    if name != DEFAULT_MODEL:
        processing = read_processing(name, "detr")
        detr.mean, detr.std = processing.mean, processing.std
    return detr


def normalization_key(detr: Detr) -> str:
    """Empty for ImageNet's, which a DETR's graph has unless its checkpoint says otherwise."""
    values = torch.cat([detr.mean, detr.std]).flatten() / 255
    is_usual = torch.allclose(values, torch.tensor([*IMAGENET_MEAN, *IMAGENET_STD]))
    return "" if is_usual else fingerprint(values.tolist())
