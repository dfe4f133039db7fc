"""Windows: reference frames with their supports, drawn from shots and put through the network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from keyhop.models.constants import FEATURE_STRIDE
from keyhop.models.detr import Detr
from keyhop.models.tsfa import GAP, Tsfa
from keyhop.models.votes import Proposals, Verdict
from keyhop.training.tsfa.shots import KEPT_PROPOSALS, Shots


@dataclass(frozen=True)
class Windows:
    """Along the axis of frames, the reference comes first and its 2K supports follow."""

    offsets: Tensor
    features: Tensor
    clean_features: Tensor
    queries: Tensor
    boxes: Tensor
    carried: Tensor
    shifts: Tensor
    target_boxes: Tensor
    target_scores: Tensor
    target_labels: Tensor
    earlier_features: Tensor
    motion_iou: Tensor

    @classmethod
    def of(
        cls, shots: Shots, places: np.ndarray, offsets: np.ndarray, slots: int, device: torch.device
    ) -> "Windows":
        """`places` [B, 2] is each reference's shot and frame, and `offsets` [B, 2K] its supports."""
        shot, frame = torch.from_numpy(places).to(shots.features.device).T
        steps = torch.from_numpy(np.pad(offsets, ((0, 0), (1, 0)))).to(frame.device)
        span, window = shots.paths.shape[2] // 2, (shot[:, None], frame[:, None] + steps)
        parts = [
            steps,
            shots.features[window],
            shots.clean_features[window],
            shots.queries[window][:, :, :slots],
            shots.paths[:, :, span][window][:, :, :slots],
            shots.paths[(*window, span - steps)][:, :, :slots],
            shots.shifts[shot[:, None], frame[:, None], span + steps[:, 1:]],
            *(each[shot, frame] for each in (shots.target_boxes, shots.target_scores, shots.target_labels)),
            shots.features[shot, (frame - GAP).clamp(min=0)],
            shots.motion_iou[shot, frame],
        ]
        return cls(*(part.to(device).float() for part in parts))


@dataclass(frozen=True)
class Outcome:
    fused: Tensor
    reference: Proposals
    """From the fused features."""
    verdicts: list[Verdict]
    damage: Tensor
    motion_logit: Tensor


def run_windows(network: Tsfa, detr: Detr, windows: Windows) -> Outcome:
    features = windows.features
    fused = network.pixels(features[:, 0], features[:, 1:], windows.shifts)
    queries = detr.propose(fused)
    boxes, scores, _ = detr.predict(queries)
    best = torch.arange(len(scores))[:, None], scores.argsort(dim=1, descending=True)[:, :KEPT_PROPOSALS]
    reference = Proposals(queries[best], detr.classify(queries[best]), boxes[best].clamp(0, 1))

    damage = network.assess(features)
    supports = Proposals(windows.queries, detr.classify(windows.queries), windows.boxes)
    size = FEATURE_STRIDE * features.new_tensor(features.shape[:2:-1]).expand(len(features), 2)
    # Each level answers to a loss of its own, so that either still works with the other left out.
    detached = Proposals(*(each.detach() for each in reference))
    verdicts = network.objects(detached, supports, windows.carried, windows.offsets, damage.detach(), size)
    return Outcome(
        fused, reference, verdicts, damage, network.stride(windows.earlier_features, features[:, 0])
    )
