"""The graphs of a preset's bundle."""

from keyhop.layout import Layout
from keyhop.layout.sampling import PAPER_SAMPLING, Sampling
from keyhop.models.graph_source import GraphSource
from keyhop.models.presets.two_stage import STRIDE, TwoStage
from keyhop.preset_config import PresetConfig
from keyhop.shapes import Shape, picture_axes
from keyhop.video.motion import FIELD_STRIDE, GLANCE_FACTOR

DETECTIONS = ["boxes", "scores", "labels"]


def preset_layout(config: PresetConfig) -> Layout:
    if config.architecture == "mmnet":
        return Layout([config.proposals], "mmnet", ["fast", "frame"])
    paper = PAPER_SAMPLING
    sampling = Sampling(config.reach, paper.gap, paper.thresholds, paper.strides)
    return Layout([_support_count(config), config.proposals], "tsfa", ["accurate", "frame"], sampling)


def preset_sources(network: TwoStage) -> list[GraphSource]:
    """No weights are in two graphs. They part where NMS, or the choice of a mode, comes between."""
    config = network.config
    features: Shape = ["batch", config.channels, *picture_axes(STRIDE)]
    proposals: Shape = ["batch", "slots", 4]
    image: dict[str, Shape] = {"image": ["batch", *picture_axes(1), 3]}
    regions = {"features": features, "proposals": proposals}

    def source(name: str, inputs: dict[str, Shape], outputs: list[str]) -> GraphSource:
        method = getattr(network, name)
        return GraphSource(name, network, method, inputs, outputs, heavy=True, ranked=name == "propose")

    propose = source("propose", {"features": features}, ["boxes", "logits"])
    if config.architecture == "mmnet":
        conv3, conv4, _ = network.resnet.feature_info.channels()
        pyramid: dict[str, Shape] = {
            "conv3": ["batch", conv3, *picture_axes(STRIDE // 2)],
            "conv4": ["batch", conv4, *picture_axes(STRIDE)],
            "features": features,
        }
        step: dict[str, Shape] = {
            "field": ["batch", 2, *picture_axes(GLANCE_FACTOR * FIELD_STRIDE)],
            "residual": ["batch", 1, *picture_axes(GLANCE_FACTOR)],
            **dict.fromkeys(("cell", "hidden", "key"), features),
        }
        return [
            source("backbone", image, list(pyramid)),
            source("remember", pyramid, ["memory"]),
            source("advance", step, ["features", "next_cell", "next_hidden", "next_key"]),
            propose,
            source("classify", regions, DETECTIONS),
        ]

    count = _support_count(config)
    nodes: dict[str, Shape] = {"embeddings": ["batch", "slots", config.width], "proposals": proposals}
    parts: dict[str, Shape] = {
        "embeddings": ["batch", count, config.width],
        "boxes": ["batch", count, 4],
        "mask": ["batch", count],
    }
    # The reference frame's own support proposals are nodes too, so there are 2K + 1 sets of them.
    others = {f"{name}_{n}": shape for n in range(1 + 2 * config.reach) for name, shape in parts.items()}
    supports = {f"support_{n}": features for n in range(2 * config.reach)}
    return [
        source("backbone", image, ["features"]),
        source("stride", {"features": features, "other": features}, ["motion_iou"]),
        source("aggregate", {"features": features, **supports}, ["aggregated"]),
        propose,
        source("describe", regions, ["embeddings"]),
        source("relate", nodes | others, ["related"]),
        source("classify", nodes, DETECTIONS),
    ]


def _support_count(config: PresetConfig) -> int:
    return min(config.support_proposals, config.proposals)
