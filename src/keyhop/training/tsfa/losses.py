"""What TSFA is asked for: the clean frame's features, and the teacher's objects from every node."""

import torch
from torch import Tensor
from torch.nn import functional

from keyhop.models.votes import Verdict, pairwise_iou
from keyhop.training.tsfa.windows import Outcome, Windows

LEAST_OVERLAP = 0.2
USUAL_OBJECTS = 8


def window_losses(windows: Windows, outcome: Outcome) -> dict[str, Tensor]:
    clean = windows.clean_features
    energy = clean.square().mean()
    harm = (windows.features - clean).square().mean(2) / energy
    known = ~windows.motion_iou.isnan()
    scores = outcome.reference.classes.amax(-1)
    proposed = Verdict(outcome.reference.boxes, scores.logit(1e-5), outcome.reference.classes)
    count, frames = scores.shape[1], windows.offsets.shape[1]
    losses = {
        "features": 2 * (outcome.fused - clean[:, 0]).square().mean() / energy,
        "proposals": 0.5 * set_loss(proposed, windows, 1).mean(),
        "damage": functional.mse_loss(outcome.damage, (10 * harm).log1p()),
        "stride": 0.3
        * functional.binary_cross_entropy_with_logits(
            outcome.motion_logit, windows.motion_iou.nan_to_num(), known.float()
        ),
    }
    for number, verdict in enumerate(outcome.verdicts):
        own = set_loss(Verdict(*(each[:, :count] for each in verdict)), windows, 1)
        theirs = set_loss(Verdict(*(each[:, count:] for each in verdict)), windows, frames)
        losses[f"layer {number + 1}"] = (number + 1) * (0.3 * own + 0.7 * theirs).mean() / 2
    return losses


def set_loss(verdict: Verdict, windows: Windows, frames: int) -> Tensor:
    """[B]. The nodes of each of `frames` frames must give the targets, one node for each."""
    boxes, logits, classes = (each.unflatten(1, (frames, -1)) for each in verdict)
    overlaps = pairwise_iou(boxes.clamp(0, 1), windows.target_boxes[:, None])
    wanted = windows.target_scores[:, None, None]
    with torch.no_grad():
        fitness = (
            overlaps * (overlaps > LEAST_OVERLAP) * (logits.sigmoid()[..., None] * wanted + 1e-4) ** 0.25
        )
        chosen = _greedy_pairs(fitness)
    overlap, sureness = (chosen * overlaps).sum(-1), (chosen * wanted).sum(-1)
    # A box counts as the object from IoU 0.5, and a closer one is to rank a little higher.
    target = sureness * ((overlap.detach() - 0.3) / 0.25).clamp(0, 1) * (0.9 + 0.1 * overlap.detach())
    labels = (chosen * windows.target_labels[:, None, None]).sum(-1, keepdim=True).long()
    share = classes.gather(-1, labels)[..., 0] / (classes.sum(-1) + 1e-6)
    per_node = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    per_node = per_node + sureness**4 * (5 * (1 - overlap) - 0.3 * (share + 0.01).log())
    # A crowd counts for more than a lone object, but not in proportion.
    crowd = (windows.target_scores.sum(1) + 2).sqrt() * USUAL_OBJECTS**0.5
    return per_node.sum(2).mean(1) / crowd


def _greedy_pairs(fitness: Tensor, rounds: int = 3) -> Tensor:
    """1 where a row and a column are each other's best. It needs no trip to the host, as a solver would."""
    chosen = torch.zeros_like(fitness)
    # Rounding must not leave two equal bests.
    fitness = fitness * (1 + 1e-5 * torch.arange(fitness.shape[-2], device=fitness.device)[:, None])
    for _ in range(rounds):
        best = (
            (fitness == fitness.amax(-1, keepdim=True))
            & (fitness == fitness.amax(-2, keepdim=True))
            & (fitness > 0)
        )
        chosen += best
        fitness = fitness * ~(best.any(-1, keepdim=True) | best.any(-2, keepdim=True))
    return chosen / chosen.sum(-1, keepdim=True).clamp(min=1)
