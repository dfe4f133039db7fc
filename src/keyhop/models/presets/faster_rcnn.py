"""TSFA as its paper has it: Faster R-CNN, with aggregation of pixels and then of proposals."""

import torch
from torch import Tensor, nn
from torchvision import ops

from keyhop.models.aggregation import PixelAggregation, StridePredictor
from keyhop.models.constants import PADDING_LOGIT, PROPOSAL_OVERLAP
from keyhop.models.presets.clip import TrainingClip
from keyhop.models.presets.regions import SAMPLES, roi_align
from keyhop.models.presets.two_stage import STRIDE, Losses, TwoStage, before_relu
from keyhop.models.relations import ObjectAggregation
from keyhop.preset_config import PresetConfig


class AggregatingFasterRCNN(TwoStage):
    def __init__(self, config: PresetConfig, pretrained_backbone: bool) -> None:
        super().__init__(config, pretrained_backbone)
        channels, width = config.channels, config.width
        self.embed = nn.Sequential(
            before_relu(nn.Linear(channels // 2 * config.pool**2, width)),
            nn.ReLU(),
            before_relu(nn.Linear(width, width)),
            nn.ReLU(),
        )
        self.output = nn.Linear(width, 5 + len(config.labels))
        nn.init.normal_(self.output.weight, std=0.01)
        self.stride_predictor = StridePredictor(channels, width // 4)
        self.pixels = PixelAggregation(channels, 2 * config.reach, width // 4)
        self.objects = ObjectAggregation(width)

    def backbone(self, image: Tensor) -> Tensor:
        return self._pyramid(image)[-1]

    def stride(self, features: Tensor, other: Tensor) -> Tensor:
        """The motion IoU [B, 1]."""
        return self.stride_predictor(features, other).float().sigmoid()[:, None]

    def aggregate(self, features: Tensor, *supports: Tensor) -> Tensor:
        return self.pixels(features, torch.stack(supports, dim=1))

    def describe(self, features: Tensor, proposals: Tensor) -> Tensor:
        """Each proposal's embedding, [B, N, D]."""
        return self.embed(roi_align(features.chunk(2, dim=1)[1], proposals, self.config.pool).flatten(2))

    def relate(self, embeddings: Tensor, proposals: Tensor, *supports: Tensor) -> Tensor:
        """`supports` is each frame's embeddings, boxes and mask in turn."""
        return self.objects(embeddings, proposals, *(torch.cat(supports[part::3], 1) for part in range(3)))

    def classify(self, embeddings: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self._detections(self.output(embeddings), proposals)

    def forward(self, clip: TrainingClip) -> Losses:
        """The head also trains on the reference frame alone, so that frame mode stays a fair baseline."""
        batch, length, height, width, _ = clip.images.shape
        if length not in (1, 1 + 2 * self.config.reach):
            raise ValueError(f"a clip has {length} frames, not 1 or 2K + 1")
        frames = self.backbone(clip.images.flatten(0, 1)).unflatten(0, (batch, length))
        read = [frames[:, 0], self.aggregate(*frames.unbind(1))] if length > 1 else [frames[:, 0]]
        features = torch.cat(read)
        samples, losses = self._sample(
            features, *([each[0] for each in truth] * len(read) for truth in (clip.boxes, clip.labels))
        )
        embeddings = self._embeddings(features, samples.boxes)
        if length > 1:
            scale = features.new_tensor([width, height] * 2, dtype=torch.float32)
            for item, own in enumerate(frames, start=batch):
                boxes = [self._support_boxes(*each) for each in zip(*self._candidates(own), strict=True)]
                supports = torch.cat(self._embeddings(own, [each * scale for each in boxes]))[None]
                embeddings[item] = self.objects(
                    embeddings[item][None],
                    samples.boxes[item][None] / scale,
                    supports,
                    torch.cat(boxes)[None],
                    scale.new_ones(supports.shape[:2]),
                )[0]
            losses["stride"] = self._stride_loss(frames, clip.motion_iou)
        return losses | self._head_losses(self.output(torch.cat(embeddings)), samples)

    @torch.no_grad()
    def _candidates(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.propose(features)

    def _support_boxes(self, boxes: Tensor, logits: Tensor) -> Tensor:
        # Written so that NaN stays in: a diverging run then reaches its loss, and is stopped there.
        real = ~(logits <= PADDING_LOGIT)
        kept = ops.nms(boxes[real], logits[real], PROPOSAL_OVERLAP)[: self.config.support_proposals]
        return boxes[real][kept].nan_to_num()

    def _embeddings(self, features: Tensor, boxes: list[Tensor]) -> list[Tensor]:
        """`describe` in torchvision's terms: each picture has any number of boxes, in pixels."""
        read = features.chunk(2, dim=1)[1].float()
        pooled = ops.roi_align(read, boxes, self.config.pool, 1 / STRIDE, SAMPLES, aligned=True)
        return list(self.embed(pooled.flatten(1)).split([len(each) for each in boxes]))

    def _stride_loss(self, frames: Tensor, truth: Tensor | None) -> Tensor:
        predicted = self.stride(frames[:, 0], frames[:, 1])[:, 0]
        truth = torch.full_like(predicted, torch.nan) if truth is None else truth
        known = truth.isfinite()
        return (known * (predicted - truth.nan_to_num()) ** 2).sum() / known.sum().clamp(min=1)
