"""RT-DETR, RT-DETRv2, D-FINE, RF-DETR and unusual DETRs, each as one graph of one input size."""

import os
import sys
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForObjectDetection, PreTrainedConfig

from keyhop.errors import KeyhopError, first_line
from keyhop.input_sizes import exact_size
from keyhop.layout.reading import Reading
from keyhop.models.detr import cannot_load, config_without_timm, pretrained
from keyhop.models.families.processing import FAMILY_DEFAULTS, Processing, read_processing
from keyhop.models.graph_source import GraphSource
from keyhop.shapes import Shape
from keyhop.video.geometry import Size


class _FirstOfEquals(TorchFunctionMode):
    """Queries are chosen by top-K. ONNX gives a tie to the first, and PyTorch would give it to any."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.topk:
            return function(*args, **kwargs or {})
        return self._stable_top(*args, **kwargs or {})

    @staticmethod
    def _stable_top(values: Tensor, k: int, dim: int = -1) -> tuple[Tensor, ...]:
        return tuple(each.narrow(dim, 0, k) for each in values.sort(dim=dim, descending=True, stable=True))


class Whole(nn.Module):
    mean: Tensor
    std: Tensor
    capturable = False
    """transformers reads shapes on the host, which a CUDA graph cannot hold."""

    def __init__(self, network: Any, processing: Processing, size: Size) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", processing.mean)
        self.register_buffer("std", processing.std)
        config = network.config
        self.labels: list[str] = [config.id2label[index] for index in range(len(config.id2label))]
        red, green, blue = processing.mean.round().int().flatten().tolist()
        self.reading = Reading(
            sizes=(size,),
            resize="letterbox-corner" if processing.padded else "stretch",
            pad=(red, green, blue),
            antialias=config.model_type != "rf_detr",
            output="detr",
            classes=len(self.labels),
            box="cxcywh",
            units="fractions",
            scores="sigmoid" if getattr(config, "use_focal_loss", config.model_type != "detr") else "softmax",
        )

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """From uint8 RGB [B, H, W, 3] to unit centres and sizes [B, Q, 4], and logits [B, Q, C]."""
        pixels = (image.float().permute(0, 3, 1, 2) - self.mean) / self.std
        with nullcontext() if torch.compiler.is_exporting() else _FirstOfEquals():
            outputs = self.network(pixel_values=pixels)
        return outputs.pred_boxes.float(), outputs.logits

    def source(self) -> GraphSource:
        width, height = self.reading.sizes[0]
        inputs: dict[str, Shape] = {"image": ["batch", height, width, 3]}
        # Queries are chosen by their scores, so rounding may swap some.
        return GraphSource(
            "detector", self, self.forward, inputs, ["boxes", "scores"], heavy=True, ranked=True
        )


def runs_whole(name: str) -> bool:
    """False for the DETRs that keyhop takes apart, so that accurate mode can read their features."""
    try:
        settings, _ = PreTrainedConfig.get_config_dict(name)
    except (OSError, ValueError) as error:
        raise cannot_load(name, error) from error
    if (family := settings.get("model_type")) not in FAMILY_DEFAULTS:
        raise KeyhopError(
            f"{name} is not a DETR, RT-DETR, RT-DETRv2, D-FINE or RF-DETR (its type is {family!r}). "
            "Export it to ONNX, and give --model that file."
        )
    if family != "detr":
        return True
    try:
        config_without_timm(settings)
    except ValueError:
        return True
    return False


def load_whole(name: str, asked_size: str | None, *, for_export: bool = False) -> Whole:
    """The size is the processor's, unless "WxH" is asked for, or a width to scale it to."""
    try:
        network = pretrained(AutoModelForObjectDetection, name, for_export=for_export)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise cannot_load(name, error) from error
    family = network.config.model_type
    processing = read_processing(name, family)
    if processing.padded and family in ("detr", "rf_detr"):
        # These two mask their padding, which a graph of one size cannot.
        processing = Processing(processing.mean, processing.std, None, padded=False)
    size = exact_size(asked_size or "")
    if not size and (own := processing.size):
        width = int(asked_size or own.width)
        size = Size(width, round(own.height * width / own.width))
    if not size:
        raise KeyhopError(
            f"{name} states no fixed input size. Give one in your video's shape, such as --size 800x448."
        )
    whole = Whole(network, processing, size).eval()
    try:
        with torch.no_grad():
            whole(torch.zeros((1, size.height, size.width, 3), dtype=torch.uint8))
    except (RuntimeError, ValueError, IndexError) as error:
        raise KeyhopError(
            f"{name} cannot run at {size} ({first_line(error)}). Give another --size."
        ) from error
    if for_export:
        _ease_tracing(network)
    if family == "rf_detr":
        _fix_positions(network, size)
    return whole


def _ease_tracing(network: Any) -> None:
    """This lasts for the process, which is the builder's own."""
    # Checks on tensors' values have no ONNX form. The trial run has just passed them.
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"
    # RT-DETR and its kin take `len` of a batch, which would fix its size in the trace.
    vars(sys.modules[type(network).__module__])["len"] = _length


def _fix_positions(network: nn.Module, size: Size) -> None:
    """DINOv2 resizes its position embedding on every run, in a way that TensorRT lacks. Once is enough."""
    layer: Any = next(each for each in network.modules() if hasattr(each, "interpolate_pos_encoding"))
    tokens = 1 + (size.width // layer.patch_size) * (size.height // layer.patch_size)
    blank = torch.zeros(1, tokens, layer.position_embeddings.shape[-1])
    with torch.no_grad():
        layer.position_embeddings = nn.Parameter(
            layer.interpolate_pos_encoding(blank, size.height, size.width)
        )
    layer.__class__ = type("FixedPositions", (type(layer),), {"interpolate_pos_encoding": _own_positions})


def _length(items: Any) -> int:
    return items.shape[0] if isinstance(items, Tensor) else len(items)


def _own_positions(layer: Any, *_: object) -> Tensor:
    return layer.position_embeddings
