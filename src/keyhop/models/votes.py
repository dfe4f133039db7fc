"""Object-relational aggregation for a frozen detector, whose edges carry boxes and scores too.

Equation 6 is normalized within each support frame, since a frame holds at most one match for an object.
The frames then vote on its box, score and label. No weight knows a class, and untrained layers
average the matches along the motion.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from keyhop.models.crops import PADDING_PIXELS
from keyhop.models.initial import zeroed
from keyhop.models.relations import GRAPH_LAYERS, GraphLayer

WIDTH = 64
MESSAGE = 24
EDGE_CUES, EDGE_WIDTH = 6, 12
NODE_CUES, FRAME_CUES, BALLOT_CUES, TALLY_CUES = 14, 7, 14, 19


class Proposals(NamedTuple):
    """Of one frame, [B, N, ...], or of several, [B, F, M, ...]."""

    queries: Tensor
    classes: Tensor
    boxes: Tensor


class Verdict(NamedTuple):
    """What each node, the reference proposals first, says of its object on the reference frame."""

    boxes: Tensor
    logits: Tensor
    classes: Tensor


class _Evidence(NamedTuple):
    values: Tensor
    """[B, F, M, 11]: each support's carried box and own box, both less 0.5, its score, its logit and 1."""
    classes: Tensor
    """[B, F, M, L]"""
    agreement: Tensor
    """[B, F, N, M]: how alike the labels are."""
    frames: Tensor
    """[B, F, N, FRAME_CUES]: each frame, at each node's place."""
    offsets: Tensor
    """[B, F, 1, 1]"""
    own: Tensor
    """[B, N, 10]: each node's carried box, own box, score and offset."""
    own_classes: Tensor
    padding: Tensor


class ProposalVote(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, WIDTH)
        self.cues = nn.Linear(NODE_CUES, WIDTH)
        self.mix = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.layers = nn.ModuleList(_VoteLayer() for _ in range(GRAPH_LAYERS))

    def forward(
        self,
        reference: Proposals,
        supports: Proposals,
        carried: Tensor,
        offsets: Tensor,
        damage: Tensor,
        size: Tensor,
    ) -> list[Verdict]:
        """Each layer's verdict. Support frame 0 is the reference frame as the detector saw it.

        `carried` is the supports' boxes moved to the reference frame, `offsets` [B, F] their frames'
        distances from it, `damage` [B, F, h, w] how spoiled each looks, and `size` [B, 2] is in pixels.
        """

        def joined(first: Tensor, others: Tensor) -> Tensor:
            return torch.cat([first, others.flatten(1, 2)], dim=1)

        def of_own_frame(values: Tensor) -> Tensor:
            """From [B, F, N] to [B, N, 1]."""
            rest = values[:, :, count:].unflatten(2, carried.shape[1:3])
            own = (rest * torch.eye(offsets.shape[1], device=offsets.device)[..., None]).sum(1)
            return joined(values[:, 0, :count], own)[..., None]

        count = reference.boxes.shape[1]
        padding = (PADDING_PIXELS / size)[:, None]
        boxes, raw = joined(reference.boxes, carried), joined(reference.boxes, supports.boxes)
        classes = joined(reference.classes, supports.classes)
        scores, support_scores = classes.amax(-1, keepdim=True), supports.classes.amax(-1, keepdim=True)
        low, high = boxes.split(2, dim=-1)
        unit = high - low + padding

        local = functional.grid_sample(
            damage, (low + high - 1).clamp(-0.95, 0.95)[:, None], align_corners=False
        )
        local = local[:, :, 0]
        whole, times = damage.mean((2, 3))[..., None].expand_as(local), offsets[..., None].expand_as(local)
        worse = local - local.amin(1, keepdim=True)
        # Where even the weakest support is strong, an object may be missing only for want of a slot.
        weakest = support_scores.amin(2).expand_as(local)
        frames = [
            times / 6,
            times.abs().log1p(),
            local,
            whole,
            worse,
            whole - whole.amin(1, keepdim=True),
            weakest,
        ]
        time = of_own_frame(times)
        cues = [
            scores,
            _logit(scores) / 4,
            (unit * size[:, None]).log() - 4,
            torch.sigmoid((0.01 - torch.cat([raw[..., :2], 1 - raw[..., 2:]], dim=-1)) * 200),
            joined(_rivalry(reference), _rivalry(supports)),
            joined(torch.ones_like(scores[:, :count]), torch.zeros_like(support_scores)),
            time.abs().log1p(),
            scores / (classes.sum(-1, keepdim=True) + 1e-4),
            of_own_frame(local),
            of_own_frame(worse),
        ]
        queries = functional.dropout(joined(reference.queries, supports.queries), 0.2, self.training)
        nodes = self.mix(self.embed(queries) + self.cues(torch.cat(cues, dim=-1)))

        directions = classes * ((classes * classes).sum(-1, keepdim=True) + 1e-10).rsqrt()
        values = [carried - 0.5, supports.boxes - 0.5, support_scores, _logit(support_scores) / 4]
        evidence = _Evidence(
            values=torch.cat([*values, torch.ones_like(support_scores)], dim=-1),
            classes=supports.classes,
            agreement=directions[:, None]
            @ directions[:, count:].unflatten(1, carried.shape[1:3]).transpose(2, 3),
            frames=torch.stack(frames, dim=-1),
            offsets=offsets[..., None, None],
            own=torch.cat([boxes, raw, scores, time], dim=-1),
            own_classes=classes,
            padding=padding,
        )
        verdicts = []
        for layer in self.layers:
            nodes, verdict = layer(nodes, boxes, evidence)
            verdicts.append(verdict)
            boxes = verdict.boxes.detach()
        return verdicts


class _VoteLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.edges = nn.Conv2d(EDGE_CUES, EDGE_WIDTH, 1)
        self.ends = nn.Linear(WIDTH, 2 * EDGE_WIDTH + 1)
        self.position = zeroed(nn.Conv2d(EDGE_WIDTH, 1, 1))
        self.graph = GraphLayer(WIDTH, 16, MESSAGE)
        self.ballot = nn.Linear(BALLOT_CUES + FRAME_CUES + MESSAGE, WIDTH)
        self.voter = nn.Linear(WIDTH, WIDTH)
        self.context = nn.Linear(2 * WIDTH, WIDTH)
        self.review = nn.Linear(WIDTH, WIDTH)
        self.votes = zeroed(nn.Linear(WIDTH, 3))
        self.own_votes = zeroed(nn.Linear(WIDTH, 5))
        self.update = nn.Sequential(
            nn.Linear(2 * WIDTH + TALLY_CUES, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.output = zeroed(nn.Linear(WIDTH, 7))

    def forward(self, nodes: Tensor, boxes: Tensor, evidence: _Evidence) -> tuple[Tensor, Verdict]:
        unit = ((boxes[..., 2:] - boxes[..., :2]).clamp(min=0) + evidence.padding).repeat(1, 1, 2)
        adjacency, messages = self._match(nodes, boxes, evidence)
        read, found = (adjacency @ evidence.values).float().split([10, 1], dim=-1)
        matched = read / (found + 1e-4)
        # Boxes from here on are offsets from the node's own, in units of its size.
        own_carried, own_raw, own_score, own_time = evidence.own[:, None].split([4, 4, 1, 1], dim=-1)
        carried, raw = (
            (torch.cat([theirs + 0.5, own], dim=1) - boxes[:, None]) / unit[:, None]
            for theirs, own in ((matched[..., :4], own_carried), (matched[..., 4:8], own_raw))
        )
        times = torch.cat([evidence.offsets.expand_as(found), own_time], dim=1)

        misses = found * torch.tanh(4 * carried[:, :-1])
        speed = found * torch.tanh(
            4 * (carried - raw)[:, :-1, :, :2].abs() / evidence.offsets.abs().clamp(min=1)
        )
        is_own_frame = (evidence.offsets == own_time).float()
        cues = [found, read[..., 8:], misses, misses.abs(), speed, is_own_frame, evidence.frames, messages]
        ballots = functional.relu(self.ballot(torch.cat(cues, dim=-1)) + self.voter(nodes)[:, None])
        context = functional.relu(self.context(torch.cat([ballots.mean(1), ballots.amax(1)], dim=-1)))
        ballots = functional.relu(self.review(ballots) + context[:, None])
        own_votes, stiffness = self.own_votes(context).float()[:, None].split([3, 2], dim=-1)
        votes = torch.cat([self.votes(ballots).float(), own_votes], dim=1) - times.abs().log1p()
        scores = torch.cat([read[..., 8:9], own_score], dim=1)
        box_weights = (votes[..., :2] + (scores + 1e-4).log()).softmax(1)
        score_weights = votes[..., 2:].softmax(1)

        along_motion, misfit, lean = _line_at_zero(
            carried, times, box_weights, (stiffness.clamp(-6, 6) + 1).exp()
        )
        straight, crookedness, _ = _line_at_zero(raw, times, box_weights, 0.05)
        logit = _logit((score_weights * scores).sum(1))
        tally = [
            misfit,
            crookedness,
            lean,
            torch.tanh(4 * along_motion).abs(),
            torch.tanh(4 * (straight - along_motion)).abs(),
            (box_weights * box_weights).sum(1),
            logit / 4,
            (score_weights[:, :-1] * found).sum(1),
            (score_weights[:, :-1] * read[..., 9:]).sum(1),
        ]
        summary = (score_weights[:, :-1] * ballots).sum(1)
        nodes = nodes + self.update(torch.cat([nodes, summary, *tally], dim=-1))
        straightness, edges, doubt = self.output(nodes).float().split([2, 4, 1], dim=-1)
        moves = along_motion + (straightness - 2).sigmoid().repeat(1, 1, 2) * (straight - along_motion)
        moves = 2 * torch.tanh(moves / 2) + 0.1 * torch.tanh(0.2 * edges)

        shares = (score_weights[:, :-1] * adjacency).transpose(1, 2).flatten(2)
        classes = shares @ evidence.classes.flatten(1, 2) + score_weights[:, -1] * evidence.own_classes
        return nodes, Verdict(boxes + moves * unit, (logit + doubt)[..., 0], classes)

    def _match(self, nodes: Tensor, boxes: Tensor, evidence: _Evidence) -> tuple[Tensor, Tensor]:
        """The adjacency [B, F, N, M], whose rows lack the chance of no match, and the messages."""
        frames, slots = evidence.values.shape[1:3]

        def of_supports(values: Tensor) -> Tensor:
            return values[:, -frames * slots :].unflatten(1, (frames, slots))

        overlap, *distances = _geometry(boxes[:, None], of_supports(boxes), evidence.padding[:, None])
        cues = torch.stack([overlap, *distances, evidence.agreement.float()], dim=1)
        near, far, nobody = self.ends(nodes).split([EDGE_WIDTH, EDGE_WIDTH, 1], dim=-1)
        hidden = self.edges(cues.flatten(2, 3)).unflatten(2, (frames, -1))
        hidden = (
            hidden
            + near.transpose(1, 2)[:, :, None, :, None]
            + of_supports(far).permute(0, 3, 1, 2)[:, :, :, None]
        )
        learned = self.position(functional.relu(hidden).flatten(2, 3)).reshape_as(overlap)
        strength = (evidence.values[:, :, None, :, 8] + 1e-4).log()
        log_position = 4 * learned + 8 * overlap - 6 * (distances[0] + distances[1]) + strength  # (5)

        log_position = torch.cat([log_position, nobody[:, None].expand(-1, frames, -1, -1).float()], dim=-1)
        supports = functional.pad(of_supports(nodes), (0, 0, 0, 1))
        adjacency, messages = self.graph(nodes[:, None], supports, log_position)
        return adjacency[..., :-1], messages


def _geometry(boxes: Tensor, others: Tensor, padding: Tensor) -> list[Tensor]:
    """Five [..., N, M] for [..., N, 4] and [..., M, 4]: IoU, and the gaps in x, y, width and height."""
    places, ratios = [], []
    for axis in range(2):
        low, high = boxes[..., axis, None], boxes[..., axis + 2, None]
        other_low, other_high = others[..., None, :, axis], others[..., None, :, axis + 2]
        margin = padding[..., axis, None]
        side, other_side = (high - low).clamp(min=0) + margin, (other_high - other_low).clamp(min=0) + margin
        places.append(torch.tanh(((low + high) - (other_low + other_high)).abs() / (side + other_side)))
        ratios.append(torch.tanh((side.log() - other_side.log()).abs()))
    return [pairwise_iou(boxes, others), *places, *ratios]


def pairwise_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """[..., N, M]. A coordinate at a time, as broadcasting over a short last axis is slow everywhere."""
    left, top, right, bottom = boxes[..., None].unbind(-2)
    other_left, other_top, other_right, other_bottom = others[..., None, :, :].unbind(-1)
    width = functional.relu(torch.minimum(right, other_right) - torch.maximum(left, other_left))
    shared = width * functional.relu(torch.minimum(bottom, other_bottom) - torch.maximum(top, other_top))
    areas = ((right - left) * (bottom - top)).abs() + (
        (other_right - other_left) * (other_bottom - other_top)
    ).abs()
    return shared / (areas - shared + 1e-9)


def _rivalry(proposals: Proposals) -> Tensor:
    """[..., N, 1]: how far a stronger proposal of the same frame overlaps each."""
    scores = proposals.classes.amax(-1, keepdim=True)
    stronger = (10 * (scores.transpose(-1, -2) - scores)).clamp(0, 1)
    return (pairwise_iou(proposals.boxes, proposals.boxes) * stronger).amax(-1, keepdim=True)


def _line_at_zero(
    values: Tensor, times: Tensor, weights: Tensor, stiffness: Tensor | float
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit each edge [B, F, N, 4] with a line through time, whose slope `stiffness` holds back.

    Gives its value at the reference frame and, for x and y, how badly it fits and how far it extrapolates.
    """
    mean_time = (weights * times).sum(1, keepdim=True)
    lags = times - mean_time
    spread = (weights * lags * lags).sum(1, keepdim=True) + stiffness
    lags, spread, both = (each.repeat(1, 1, 1, 2) for each in (lags, spread, weights))
    mean = (both * values).sum(1, keepdim=True)
    slope = (both * lags * values).sum(1, keepdim=True) / spread
    left = values - mean - slope * lags
    error = (both * left * left).sum(1)
    lean = torch.tanh(mean_time.abs() * spread[..., :2].rsqrt())
    at_zero = mean - slope * mean_time.repeat(1, 1, 1, 2)
    return at_zero[:, 0], (error[..., :2] + error[..., 2:] + 1e-4).log() / 3 + 2, lean[:, 0]


def _logit(scores: Tensor) -> Tensor:
    return (scores + 1e-4).log() - ((1 - scores).clamp(min=0) + 1e-4).log()
