"""What R-FCN and Faster R-CNN share: a ResNet at stride 16, the RPN, and the losses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead

from keyhop.errors import KeyhopError, first_line
from keyhop.models.constants import PADDING_LOGIT, PROPOSAL_OVERLAP
from keyhop.models.presets.regions import decode_boxes
from keyhop.preset_config import PresetConfig

STRIDE = 16
BOX_WEIGHTS = (10.0, 5.0)

Losses = dict[str, Tensor]


class Samples(NamedTuple):
    """The proposals that a head trains on, in pixels, and their targets, for each picture."""

    boxes: list[Tensor]
    labels: list[Tensor]
    deltas: list[Tensor]


class TwoStage(nn.Module):
    """The methods without an underscore are the bundle's graphs. Those take and give unit boxes."""

    mean: Tensor
    std: Tensor
    cell_anchors: Tensor

    def __init__(self, config: PresetConfig, pretrained_backbone: bool) -> None:
        super().__init__()
        self.config = config
        self.resnet = _resnet(config.backbone, pretrained_backbone)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.resnet.pretrained_cfg[name]).view(3, 1, 1))
        self.reduce = before_relu(nn.Conv2d(self.resnet.feature_info.channels()[-1], config.channels, 1))
        anchors = AnchorGenerator((tuple(config.anchor_sizes),), (tuple(config.anchor_ratios),))
        self.register_buffer("cell_anchors", anchors.cell_anchors[0], persistent=False)
        self.rpn = RegionProposalNetwork(
            anchors,
            RPNHead(config.channels // 2, len(self.cell_anchors)),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n=dict.fromkeys(("training", "testing"), config.candidates),
            post_nms_top_n=dict.fromkeys(("training", "testing"), config.proposals),
            nms_thresh=PROPOSAL_OVERLAP,
        )
        # Only its matching and sampling are used, so it gets no layers and no settings for inference.
        self.sampler = RoIHeads(
            box_roi_pool=None,
            box_head=None,
            box_predictor=None,
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=config.sampled_proposals,
            positive_fraction=0.25,
            bbox_reg_weights=tuple(weight for weight in BOX_WEIGHTS for _ in "xy"),
            score_thresh=None,
            nms_thresh=None,
            detections_per_img=None,
        )
        self.train()

    def train(self, mode: bool = True) -> "TwoStage":
        super().train(mode)
        for layer in self.resnet.modules():
            if self.config.frozen_norm and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def propose(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The best anchors, before NMS: boxes [B, K, 4] and falling logits [B, K]."""
        batch, _, height, width = features.shape
        (logits,), (deltas,) = self.rpn.head([features.chunk(2, dim=1)[0]])
        logits = logits.float().permute(0, 2, 3, 1).reshape(batch, -1)
        boxes = decode_boxes(deltas.permute(0, 2, 3, 1).reshape(batch, -1, 4), self._anchors(height, width))
        # K is fixed, and a small picture may have fewer anchors.
        count = self.config.candidates
        logits, order = functional.pad(logits, (0, count), value=PADDING_LOGIT).topk(count, dim=1)
        return functional.pad(boxes, (0, 0, 0, count)).gather(1, order[..., None].expand(-1, -1, 4)), logits

    def _anchors(self, height: int, width: int) -> Tensor:
        """[H * W * A, 4]. torchvision's generator would fix the size in the graph."""

        def edges(cells: int, reaches: Tensor) -> Tensor:
            return (torch.arange(cells, device=reaches.device)[:, None, None] + reaches / STRIDE) / cells

        x, y = edges(width, self.cell_anchors[:, 0::2]), edges(height, self.cell_anchors[:, 1::2])
        both = [x.expand(height, -1, -1, -1), y[:, None].expand(-1, width, -1, -1)]
        return torch.stack(both, dim=-1).reshape(-1, 4)

    def _pyramid(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From uint8 RGB [B, H, W, 3] to conv3, conv4, and the features that are made of conv5."""
        # The cast comes first, as TensorRT can do nothing else with uint8.
        conv3, conv4, conv5 = self.resnet((image.float().permute(0, 3, 1, 2) - self.mean) / self.std)
        return conv3, conv4, functional.relu(self.reduce(conv5))

    def _detections(self, outputs: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes, scores and labels, from a head's four deltas, background logit and class logits."""
        scores, labels = outputs[..., 4:].float().softmax(-1)[..., 1:].max(-1)
        return decode_boxes(outputs[..., :4], proposals, BOX_WEIGHTS), scores, labels.int()

    def _sample(
        self, features: Tensor, boxes: Sequence[Tensor], labels: Sequence[Tensor]
    ) -> tuple[Samples, Losses]:
        """Train the RPN on each picture's true boxes, and choose the proposals that the head trains on."""
        size = (STRIDE * features.shape[2], STRIDE * features.shape[3])
        pictures = ImageList(features.new_empty(0, *size), [size] * len(features))
        # A box with no area has no finite target.
        solid = [(each[:, 2:] > each[:, :2]).all(1) for each in boxes]
        targets = [
            {"boxes": box[kept].float(), "labels": label[kept] + 1}
            for box, label, kept in zip(boxes, labels, solid, strict=True)
        ]
        # torchvision would make its anchors and boxes in the features' own precision.
        with torch.autocast(features.device.type, enabled=False):
            proposals, losses = self.rpn(pictures, {"0": features.chunk(2, dim=1)[0].float()}, targets)
            chosen, _, classes, deltas = self.sampler.select_training_samples(proposals, targets)
        named = {"rpn_objectness": losses["loss_objectness"], "rpn_boxes": losses["loss_rpn_box_reg"]}
        return Samples(chosen, classes, deltas), named

    def _head_losses(self, outputs: Tensor, samples: Samples) -> Losses:
        deltas, logits = outputs.float().split([4, outputs.shape[1] - 4], dim=1)
        classes, boxes = fastrcnn_loss(
            logits, deltas.repeat(1, logits.shape[1]), samples.labels, samples.deltas
        )
        return {"classes": classes, "boxes": boxes}


def before_relu(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    """PyTorch's own initial weights shrink the signal at each layer, and the head then learns slowly."""
    nn.init.kaiming_normal_(layer.weight)
    return layer


def _resnet(name: str, pretrained: bool) -> Any:
    """Its last stage is dilated, as in both papers."""
    refusal = f"{name!r} is not a ResNet that timm knows. Give one such as resnet18, resnet50 or resnet101."
    if ":" in name or not timm.is_model(name):
        raise KeyhopError(refusal)
    try:
        resnet: Any = timm.create_model(
            name, pretrained=pretrained, features_only=True, output_stride=STRIDE, out_indices=(-3, -2, -1)
        )
    except (TypeError, AssertionError) as error:
        raise KeyhopError(refusal) from error
    except Exception as error:  # The hub's clients raise many kinds.
        raise KeyhopError(
            f"Cannot load the backbone {name}: {first_line(error)}. "
            "Check its name and the connection to huggingface.co."
        ) from error
    if resnet.feature_info.reduction() != [STRIDE // 2, STRIDE, STRIDE]:
        raise KeyhopError(refusal)
    return resnet
