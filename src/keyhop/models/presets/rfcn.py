"""MMNet as its paper has it: R-FCN's dense head, on a memory made from the detector's own pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import ps_roi_align

from keyhop.models.constants import MEMORY_STRIDE
from keyhop.models.initial import zeroed
from keyhop.models.memory import MotionAidedLSTM, PyramidalFeatureAttention
from keyhop.models.operators import warp_states
from keyhop.models.presets.clip import TrainingClip
from keyhop.models.presets.regions import SAMPLES, position_sensitive_vote
from keyhop.models.presets.two_stage import STRIDE, Losses, TwoStage
from keyhop.preset_config import PresetConfig
from keyhop.video.motion import FIELD_STRIDE


class MemoryRFCN(TwoStage):
    def __init__(self, config: PresetConfig, pretrained_backbone: bool) -> None:
        super().__init__(config, pretrained_backbone)
        channels = config.channels
        self.maps = nn.Conv2d(channels // 2, (5 + len(config.labels)) * config.pool**2, 1)
        levels = [*self.resnet.feature_info.channels()[:2], channels]
        self.attention = PyramidalFeatureAttention(levels, channels, target=1, octaves=(0, 1, 1))
        zeroed(self.attention.embed)  # So an untrained memory holds R-FCN's own features.
        self.embed_residual = nn.Conv2d(1, channels, MEMORY_STRIDE, MEMORY_STRIDE)
        # At this width, 3x3 gates would cost more than the backbone.
        self.lstm = MotionAidedLSTM(channels, MEMORY_STRIDE, kernel=1)
        # The head reads the cell as it read the key frame, so the gates begin nearer still to a plain warp.
        self.lstm.get_parameter("gates.bias").data *= 2

    def backbone(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self._pyramid(image)

    def remember(self, conv3: Tensor, conv4: Tensor, features: Tensor) -> Tensor:
        """On a key frame: the memory, which is all three states, and what the head reads."""
        return features + self.attention([conv3, conv4, features])

    def advance(
        self, field: Tensor, residual: Tensor, cell: Tensor, hidden: Tensor, key: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One frame on: what the head reads, then the three states. `key` is only ever warped."""
        motion = functional.avg_pool2d(field, MEMORY_STRIDE // FIELD_STRIDE)
        cell, hidden = self.lstm(cell, hidden, motion, self.embed_residual(residual.float() / 32 - 4))
        first, second = key.chunk(2, dim=1)
        key = torch.cat(list(warp_states(first, second, motion, 1 / MEMORY_STRIDE)), dim=1)
        return (cell + key) / 2, cell, hidden, key

    def classify(self, features: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        votes = position_sensitive_vote(self._maps(features), proposals, self.config.pool)
        return self._detections(votes, proposals)

    def forward(self, clip: TrainingClip) -> Losses:
        """The head also trains on the key frame's plain features, to keep frame mode a fair baseline."""
        batch, length = clip.images.shape[:2]
        pyramid = self.backbone(clip.images[:, 0])
        read = [pyramid[-1]]
        if length > 1:
            if clip.fields is None or clip.residuals is None:
                raise ValueError("a clip of several frames needs its fields and residuals")
            read.append(self.remember(*pyramid))
            states = [read[-1]] * 3
            for field, residual in zip(clip.fields.unbind(1), clip.residuals.unbind(1), strict=True):
                features, *states = self.advance(field, residual, *states)
                read.append(features)
        places = [(item, frame) for frame in [0, *range(len(read) - 1)] for item in range(batch)]
        features = torch.cat(read)
        samples, losses = self._sample(
            features, [clip.boxes[i][t] for i, t in places], [clip.labels[i][t] for i, t in places]
        )
        maps = self._maps(features).float()
        votes = ps_roi_align(maps, samples.boxes, self.config.pool, 1 / STRIDE, SAMPLES).mean((2, 3))
        return losses | self._head_losses(votes, samples)

    def _maps(self, features: Tensor) -> Tensor:
        return self.maps(features.chunk(2, dim=1)[1])
