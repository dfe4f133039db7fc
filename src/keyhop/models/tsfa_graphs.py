"""Accurate mode's three graphs. Each buffered frame is an input of its own, so the buffer is never copied."""

import torch
from torch import Tensor, nn

from keyhop.models.constants import FEATURE_STRIDE, PROPOSALS_PER_SLOT
from keyhop.models.detr import Detr
from keyhop.models.graph_source import GraphSource, usual_values
from keyhop.models.tsfa import Tsfa
from keyhop.models.votes import Proposals
from keyhop.shapes import Shape, picture_axes
from keyhop.video.geometry import Size


class _Graphs(nn.Module):
    def __init__(self, detr: Detr, tsfa: Tsfa) -> None:
        super().__init__()
        self.detr, self.tsfa = detr, tsfa

    def stride(self, earlier: Tensor, later: Tensor) -> Tensor:
        return self.tsfa.stride(earlier, later).sigmoid()

    def fuse(self, shifts: Tensor, reference: Tensor, *supports: Tensor) -> tuple[Tensor, ...]:
        queries = self.detr.propose(self.tsfa.pixels(reference, torch.stack(supports, dim=1), shifts))
        return *self.detr.predict(queries), queries

    def relate(
        self,
        queries: Tensor,
        boxes: Tensor,
        picks: Tensor,
        support_boxes: Tensor,
        carried: Tensor,
        offsets: Tensor,
        size: Tensor,
        *buffered: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`buffered` is each frame's features, then each frame's queries, of which `picks` chooses."""
        frames = len(buffered) // 2
        every_query = torch.stack(buffered[frames:], dim=1)
        picked = every_query.gather(2, picks.long()[..., None].expand(-1, -1, -1, queries.shape[-1]))
        verdict = self.tsfa.objects(
            Proposals(queries, self.detr.classify(queries), boxes.clamp(0, 1)),
            Proposals(picked, self.detr.classify(picked), support_boxes),
            carried,
            offsets,
            self.tsfa.assess(torch.stack(buffered[:frames], dim=1)),
            size,
        )[-1]
        return (
            verdict.boxes,
            (verdict.logits + self.tsfa.score_bias).sigmoid(),
            verdict.classes.argmax(-1).int(),
        )


def accurate_sources(detr: Detr, tsfa: Tsfa) -> list[GraphSource]:
    graphs, frames = _Graphs(detr, tsfa).eval(), 2 * tsfa.sampling.reach + 1
    cells = picture_axes(FEATURE_STRIDE)
    features: Shape = ["batch", detr.channels, *cells]
    queries: Shape = ["batch", detr.queries, detr.channels]
    picks: Shape = ["batch", frames, f"slots*{PROPOSALS_PER_SLOT}/1"]
    every_feature = {f"features_{frame}": features for frame in range(frames)}
    related: dict[str, Shape] = {
        "proposal_queries": queries,
        "proposal_boxes": ["batch", detr.queries, 4],
        "picks": picks,
        "support_boxes": [*picks, 4],
        "carried_boxes": [*picks, 4],
        "offsets": ["batch", frames],
        "size": ["batch", 2],
        **every_feature,
        **{f"queries_{frame}": queries for frame in range(frames)},
    }

    def example(name: str, noise: Tensor, size: Size) -> Tensor:
        match name:
            case "picks":
                return (detr.queries * noise).int()
            case "offsets":
                return (8 * noise - 4).round()
            case "size":
                return torch.tensor([size] * len(noise)).float()
        return usual_values(name, noise, size)

    fused: dict[str, Shape] = {"shifts": ["batch", frames - 1, 2, *cells], **every_feature}
    found = ["boxes", "scores", "labels"]
    return [
        GraphSource(
            "stride", graphs, graphs.stride, {"earlier": features, "later": features}, ["motion_iou"]
        ),
        GraphSource("fuse", graphs, graphs.fuse, fused, [*found, "queries"], heavy=True),
        GraphSource("relate", graphs, graphs.relate, related, found, example, heavy=True),
    ]
