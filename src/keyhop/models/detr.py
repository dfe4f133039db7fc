"""DETR from transformers, wrapped as a graph from pixels to scored boxes."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from keyhop.errors import KeyhopError, first_line
from keyhop.files import fingerprint

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


class Detr(nn.Module):
    """The detector graph. Normalization and decoding are inside it, so only uint8 pixels are uploaded."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: DetrForObjectDetection) -> None:
        super().__init__()
        self.network = network
        for layer in list(network.model.backbone.modules()):
            if hasattr(layer, "convolution") and hasattr(layer, "normalization"):
                _fold_normalization(layer)
        names: dict[Any, str] = network.config.id2label or {}
        self.labels = [names[index] for index in range(len(names))]
        self.channels: int = network.config.d_model
        self.queries: int = network.config.num_queries
        projection = network.model.input_projection.weight.detach().numpy()
        self.identity = fingerprint(projection.tobytes())
        """Tells this detector's features from any other's, wherever its weights are kept."""
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_STD).view(3, 1, 1))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """From uint8 RGB [B, H, W, 3] to what `predict` gives, then the queries and the features."""
        features = self.extract(image)
        queries = self.propose(features)
        return *self.predict(queries), queries, features

    def extract(self, image: Tensor) -> Tensor:
        """The backbone's features, [B, C, H/32, W/32]."""
        model = self.network.model
        # The cast comes first, as TensorRT can do nothing else with uint8.
        pixels = (image.float().permute(0, 3, 1, 2) - self.mean) / self.std
        # Frames are never padded, so the parts are called without the masks that DetrModel would build.
        return model.input_projection(model.backbone.model(pixels).feature_maps[-1])

    def propose(self, features: Tensor) -> Tensor:
        """The decoded object queries, [B, Q, C]."""
        model = self.network.model
        positions = _sine_positions(features)
        encoded = model.encoder(
            inputs_embeds=features.flatten(2).transpose(1, 2), spatial_position_embeddings=positions
        ).last_hidden_state
        queries = model.query_position_embeddings.weight.expand(features.shape[0], -1, -1)
        return model.decoder(
            inputs_embeds=torch.zeros_like(queries),
            spatial_position_embeddings=positions,
            object_queries_position_embeddings=queries,
            encoder_hidden_states=encoded,
        ).last_hidden_state

    def classify(self, queries: Tensor) -> Tensor:
        """Each label's probability. What is missing from 1 is "no object"."""
        return self.network.class_labels_classifier(queries).softmax(-1)[..., :-1]

    def predict(self, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Unit boxes [B, Q, 4], scores [B, Q] and label indices [B, Q]."""
        scores, labels = self.classify(queries).max(-1)
        centres, sizes = self.network.bbox_predictor(queries).float().sigmoid().split(2, dim=-1)
        return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1), scores, labels.int()


def _fold_normalization(layer: Any) -> None:
    """Into the convolution before it, whose INT8 weights must include its scale."""
    convolution, norm = layer.convolution, layer.normalization
    convolution.weight, convolution.bias = nn.utils.fuse_conv_bn_weights(
        convolution.weight, None, norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
    )
    layer.normalization = nn.Identity()


def _sine_positions(features: Tensor) -> Tensor:
    """[1, H*W, C]. transformers caches one size's, and frees it under a CUDA graph that still reads it."""
    _, channels, height, width = features.shape
    index = torch.arange(channels // 2, dtype=torch.float32, device=features.device)
    is_cosine = index % 2
    frequency = 2 * math.pi * torch.exp((is_cosine - index) * math.log(10_000) / (channels // 2))

    def waves(count: int) -> Tensor:
        places = torch.arange(1, count + 1, dtype=torch.float32, device=features.device) / count
        return torch.sin(places[:, None] * frequency + is_cosine * math.pi / 2)

    halves = [waves(height)[:, None].expand(-1, width, -1), waves(width).expand(height, -1, -1)]
    return torch.cat(halves, dim=-1).reshape(1, -1, channels)


def load_detr(name: str, *, for_export: bool = False) -> Detr:
    """Load a DETR checkpoint from the Hugging Face hub or a folder."""
    try:
        settings, _ = DetrConfig.get_config_dict(name)
        if settings.get("model_type") != "detr":
            raise KeyhopError(
                f"{name} is not a DETR model (its type is {settings.get('model_type')!r}). "
                "Choose one such as facebook/detr-resnet-50."
            )
        config, names = config_without_timm(settings), _timm_to_transformers_names()
        network = pretrained(
            DetrForObjectDetection, name, for_export=for_export, config=config, key_mapping=names
        )
    except (OSError, ValueError) as error:
        raise cannot_load(name, error) from error
    return Detr(network).eval()


def pretrained(kind: Any, name: str, *, for_export: bool, **options: Any) -> Any:
    """Plain attention exports best. A CUDA graph cannot capture it, so PyTorch's own runs otherwise."""
    network, report = kind.from_pretrained(
        name,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager" if for_export else None,
        output_loading_info=True,
        **options,
    )
    if report["missing_keys"]:
        raise KeyhopError(f"{name} lacks the weights {min(report['missing_keys'])}. Download it again.")
    return network


def cannot_load(name: str, error: Exception) -> KeyhopError:
    return KeyhopError(
        f"Cannot load the model {name}: {first_line(error)}. "
        "Check its name and the connection to huggingface.co, or give a built bundle with --bundle."
    )


def config_without_timm(settings: dict[str, Any]) -> DetrConfig:
    """Swap timm's ResNet for the identical one in transformers, which spares users timm and torchvision."""
    if settings.get("position_embedding_type", "sine") != "sine":
        raise ValueError("its position embedding is not the sine one")
    backbone = settings.get("backbone_config") or {"backbone": settings.get("backbone")}
    if backbone.get("model_type") == "resnet":
        return DetrConfig.from_dict(settings)
    if backbone.get("backbone") not in RESNET_DEPTHS or settings.get("dilation"):
        raise ValueError(f"its backbone is not one of {', '.join(RESNET_DEPTHS)} without dilation")
    resnet = ResNetConfig(depths=RESNET_DEPTHS[backbone["backbone"]])
    kept = {key: value for key, value in settings.items() if "backbone" not in key}
    return DetrConfig.from_dict({**kept, "backbone_config": resnet.to_dict()})


def _timm_to_transformers_names() -> dict[str, str]:
    names = {
        r"model\.conv1\.": "model.embedder.embedder.convolution.",
        r"model\.bn1\.": "model.embedder.embedder.normalization.",
    }
    parts = {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    for layer in range(3):
        parts[f"conv{layer + 1}"] = f"layer.{layer}.convolution"
        parts[f"bn{layer + 1}"] = f"layer.{layer}.normalization"
    for stage in range(4):
        for old, new in parts.items():
            names[rf"layer{stage + 1}\.(\d+)\.{old}\."] = rf"encoder.stages.{stage}.layers.\1.{new}."
    return names
