"""Shots: all that the frozen detector and the motion estimator make of a short video, spoiled and clean."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from keyhop.boxes import iou
from keyhop.models.detr import Detr
from keyhop.models.tsfa import GAP
from keyhop.runtime.accurate import cell_shifts, walk
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.runtime.supports import Support
from keyhop.runtime.tracks import Tracks
from keyhop.training.jpegs import unpacked
from keyhop.training.tsfa.filming import Reel, cut_out
from keyhop.video.flow import FlowEstimator

SHOT_FRAMES = 32
KEPT_PROPOSALS = 36
TEACHER_ZOOM = 1.2
FRAME_RATE = 25


class Shots(NamedTuple):
    """Each is [shots, frames, ...]. Proposals and targets are in order of score."""

    features: Tensor
    clean_features: Tensor
    queries: Tensor
    paths: Tensor
    """[..., 2 span + 1, proposals, 4]: a frame's boxes, carried to each frame around it."""
    shifts: Tensor
    """[..., 2 span + 1, 2, h, w]: the same for its cells."""
    target_boxes: Tensor
    target_scores: Tensor
    target_labels: Tensor
    motion_iou: Tensor
    """Of the targets, with the frame `GAP` before. NaN where no object is in both."""


def gather_cutouts(random: np.random.Generator, detr: Detr, reels: Sequence[Reel]) -> list[np.ndarray]:
    """One sure object from some frame of each reel, where there is one that can be cut out."""
    cutouts: list[np.ndarray] = []
    for reel in reels:
        picture = unpacked(reel[int(random.integers(len(reel)))])
        boxes, scores, _ = (each[0].cpu().numpy() for each in _detect(detr, _batch(detr, [picture]))[2:])
        tries = (cut_out(picture, box) for box in random.permutation(boxes[scores > 0.95]))
        cutouts += islice((cutout for cutout in tries if cutout is not None), 1)
    return cutouts


def make_shot(detr: Detr, pictures: list[np.ndarray], spoiled: list[np.ndarray], span: int) -> Shots:
    features, queries, boxes, _, _ = _detect(detr, _batch(detr, spoiled))
    clean, clean_features = _batch(detr, pictures), features.clone()
    if changed := [index for index, picture in enumerate(pictures) if spoiled[index] is not picture]:
        clean_features[changed] = _detect(detr, clean[changed])[0]

    targets = _teach(detr, clean)

    flow = FlowEstimator()
    motions = [flow.observe(picture) for picture in spoiled]
    rows, columns = features.shape[2:]
    paths, shifts = [], []
    for index, found in enumerate(boxes.cpu().numpy()):
        ways = [Support.of(None, motions, index, max(offset, -index)).outwards for offset in (-span, span)]
        paths.append(_around([walk(found, fields) for fields in ways], span))
        shifts.append(_around([cell_shifts(rows, columns, fields) for fields in ways], span))
    parts = [
        *(each.half().cpu() for each in (features, clean_features, queries)),
        torch.from_numpy(np.stack(paths)),
        torch.from_numpy(np.stack(shifts)).half(),
        *targets,
        _motion_ious(*(each.numpy() for each in targets)),
    ]
    return Shots(*(part[None].contiguous() for part in parts))


def _teach(detr: Detr, clean: Tensor) -> list[Tensor]:
    """The detector's boxes, scores and labels on larger frames, so that its errors are not the student's.

    Otherwise the best answer on a clean frame would be to change nothing. Every other frame is
    mirrored too, which cancels DETR's habit of placing boxes a little to the right.
    """
    larger = functional.interpolate(
        clean.permute(0, 3, 1, 2).float(), scale_factor=TEACHER_ZOOM, mode="bilinear"
    )
    larger[::2] = larger[::2].flip(3)
    boxes, scores, labels = (each.cpu() for each in _detect(detr, larger.permute(0, 2, 3, 1))[2:])
    boxes[::2, :, 0::2] = 1 - boxes[::2, :, 0::2].flip(-1)
    return [boxes, scores, labels]


def _batch(detr: Detr, pictures: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(pictures)).to(detr.mean.device)


@torch.no_grad()
def _detect(detr: Detr, images: Tensor) -> list[Tensor]:
    """The features, then the best proposals' queries, boxes, scores and labels."""
    with torch.autocast("cuda", torch.float16, enabled=images.is_cuda):
        # A CPU is fastest with what fits its cache.
        features = torch.cat(
            [detr.extract(part) for part in images.split(SHOT_FRAMES if images.is_cuda else 1)]
        )
        queries = detr.propose(features).float()
    boxes, scores, labels = detr.predict(queries)
    best = scores.argsort(dim=1, descending=True)[:, :KEPT_PROPOSALS]
    rows = torch.arange(len(best))[:, None]
    return [features, *(each[rows, best] for each in (queries, boxes.clamp(0, 1), scores, labels))]


def _around(walks: list[np.ndarray], span: int) -> np.ndarray:
    """A walk back in time and one forwards, as one array that stands still past the shot's ends."""
    back, onwards = (path[np.arange(span + 1).clip(max=len(path) - 1)] for path in walks)
    return np.concatenate([back[:0:-1], onwards])


def _motion_ious(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Tensor:
    tracks, linked = Tracks(), []
    for index, columns in enumerate(zip(boxes, scores, labels, strict=True)):
        found = Objects.detected(*columns)
        linked.append(tracks.link(found[found.scores >= CONFIDENT], index, index / FRAME_RATE))
    ious = torch.full([len(linked)], torch.nan)
    for index, (earlier, later) in enumerate(zip(linked, linked[GAP:], strict=False), GAP):
        _, first, second = np.intersect1d(earlier.tracks, later.tracks, return_indices=True)
        if len(first):
            ious[index] = float(iou(earlier.boxes[first], later.boxes[second]).mean())
    return ious
