"""One training step's loss: carry objects through scenes as the runtime would, from the head's own boxes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from keyhop.boxes import centres, coverage, grown, iou, sizes
from keyhop.models.constants import MEMORY_STRIDE
from keyhop.models.crops import Windows
from keyhop.models.mmnet import MMNet
from keyhop.runtime.carry import Course
from keyhop.runtime.objects import CONFIDENT
from keyhop.training.scenes import SCENE_FRAMES, Scene

STEPS = 8
SLOTS = 4
SMALL_AREA = 0.004
"""Of the picture. The boxes of smaller objects are mostly the detector's jitter."""


@dataclass(frozen=True)
class Episode:
    """A scene from its key frame on, and the objects chosen to fill the slots."""

    scene: Scene
    chosen: np.ndarray
    course: Course
    usable: bool

    @classmethod
    def of(cls, random: np.random.Generator, scene: Scene) -> "Episode":
        key = int(random.integers(SCENE_FRAMES - STEPS))
        # One absent object more, so that a scene with no objects still fills its slots.
        boxes = np.pad(scene.boxes, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
        scores, pasted = np.pad(scene.scores, [(0, 0), (0, 1)]), np.pad(scene.pasted, (0, 1))
        # Things that move have more to teach than furniture does.
        travel = np.nan_to_num(1 - iou(boxes[key], boxes[key + STEPS // 2]), nan=0.3)
        weights = (scores[key] >= CONFIDENT) * scores[key] ** 6 * (0.3 + travel) * np.where(pasted, 0.6, 1)
        weights *= np.minimum(1, np.nan_to_num(sizes(boxes[key]).prod(-1)) / SMALL_AREA)
        usable = bool(weights.any())
        chosen = np.full(SLOTS, -1)
        if usable:
            chosen = random.choice(len(weights), SLOTS, p=weights / weights.sum())
        # A puppet's box is exact, but a detector's never is.
        noise = np.where(pasted[chosen], 0.025, 0.01)[:, None]
        start = _jittered(random, np.nan_to_num(boxes[key, chosen], nan=0.5), noise)
        velocity = np.full((SLOTS, 2), np.nan, np.float32)
        if key:
            velocity = (centres(boxes[key, chosen]) - centres(boxes[0, chosen])) / key
        span = slice(key, key + STEPS + 1)
        glances = scene.glances[span][..., random.permutation(3)]
        scene = Scene(glances, scene.motions[key : key + STEPS], boxes[span], scores[span], pasted)
        return cls(scene, chosen, Course(start, velocity), usable)

    def without_motion(self) -> "Episode":
        still = [motion.still(motion.before, motion.after) for motion in self.scene.motions]
        return replace(self, scene=replace(self.scene, motions=still))


def rollout_losses(network: MMNet, episodes: list[Episode], random: np.random.Generator) -> dict[str, Tensor]:
    device = next(network.parameters()).device
    scenes = [episode.scene for episode in episodes]
    height, width = scenes[0].glances.shape[1:3]
    cells = (height // MEMORY_STRIDE, width // MEMORY_STRIDE)

    def batch(arrays: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(device)

    size = torch.tensor([[width, height]] * len(scenes), dtype=torch.float32, device=device)
    mask = batch([np.full(SLOTS, episode.usable, np.float32) for episode in episodes])
    key_boxes = batch([episode.course.boxes for episode in episodes])
    covered = batch(
        [coverage(scene.boxes[0, scene.scores[0] >= CONFIDENT], *cells)[None] for scene in scenes]
    )
    atlas, cell = network.remember(batch([scene.glances[0] for scene in scenes]), covered)
    hidden, templates = cell, network.describe(atlas, size, key_boxes, mask)

    losses = []
    for step in range(1, STEPS + 1):
        motions = [scene.motions[step - 1] for scene in scenes]
        field = batch([motion.behind for motion in motions]).permute(0, 3, 1, 2)
        glance = batch([scene.glances[step] for scene in scenes])
        residual = batch([motion.residual[None] for motion in motions])
        atlas, cell, hidden, novelty = network.advance(glance, field, residual, cell, hidden)

        proposed = [each.course.propose(motion.ahead) for each, motion in zip(episodes, motions, strict=True)]
        # Now and then a proposal is knocked aside, so that the head learns to recover.
        knocks = 0.1 * (random.random((len(episodes), SLOTS, 1)) < 0.1)
        proposals = batch(list(_jittered(random, np.stack([boxes for boxes, _ in proposed]), knocks)))
        expected = batch([expected for _, expected in proposed])
        memory = network.readable(cell)
        boxes, presence, error = network.head(
            atlas, memory, field, size, templates, key_boxes, proposals, expected
        )
        for episode, refined in zip(episodes, boxes.detach().cpu().numpy(), strict=True):
            episode.course.settle(refined)

        targets = map(
            batch, map(list, zip(*(_targets(episode, step, cells) for episode in episodes), strict=True))
        )
        true_boxes, overlap, present, unexplained = targets
        followed = mask * (overlap > 0.05)
        edge_error = (boxes - true_boxes).abs() / Windows(true_boxes, size).unit.repeat(1, 1, 2)
        losses.append(
            {
                # Logarithmic, since the detector's boxes sometimes jump for no reason that the pixels show.
                "boxes": _mean(torch.log1p(edge_error / 0.1).mean(-1), followed) * 4,
                "presence": _mean(_cross_entropy(presence, present), mask) * 0.3,
                "error": _mean(_cross_entropy(error, 1 - overlap), followed),
                "novelty": _novelty_loss(novelty.float(), unexplained),
                "overlap": _mean(
                    overlap, mask * batch([e.scene.scores[step, e.chosen] > 0 for e in episodes])
                ),
            }
        )
    return {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}


def _targets(episode: Episode, step: int, cells: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Each slot's true box, its overlap with it and its presence, and a map of objects that have no box."""
    scene, carried = episode.scene, episode.course.boxes
    boxes, scores = np.nan_to_num(scene.boxes[step]), scene.scores[step]
    overlap = iou(carried[:, None], boxes)
    present = ((overlap >= 0.5) * scores).max(1) / np.maximum(scene.scores[0, episode.chosen], CONFIDENT)
    known = scene.scores[0] >= CONFIDENT
    explained = (iou(boxes[:, None], boxes[known]) > 0.3).any(1) | (
        iou(boxes[:, None], scene.boxes[0, known]) > 0.3
    ).any(1)
    new = ~known & ~explained & (scores > 0.9) & (scene.scores[0] < 0.2)
    own_overlap = overlap[np.arange(SLOTS), episode.chosen]
    return boxes[episode.chosen], own_overlap, present.clip(0, 1), coverage(grown(boxes[new], 0.8), *cells)


def _novelty_loss(logits: Tensor, unexplained: Tensor) -> Tensor:
    """The map teaches where to look. Its peak is what the scheduler reads, so that is calibrated too."""
    anywhere = (unexplained.amax((1, 2)) > 0).float()
    return (
        5 * _cross_entropy(logits, unexplained).mean()
        + 0.1 * _cross_entropy(logits.amax((1, 2)), anywhere).mean()
    )


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _jittered(random: np.random.Generator, boxes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    noise = random.normal(size=boxes.shape) * spread * np.tile(sizes(boxes), 2)
    return (boxes + noise).clip(0, 1).astype(np.float32)
