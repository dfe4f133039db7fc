"""Coloured squares that drift over a dark ground, and presets small enough to learn them in seconds."""

import cv2
import numpy as np
import torch

from keyhop.models.presets import PresetConfig, TrainingClip
from keyhop.models.presets.store import seeded_preset
from keyhop.video.motion import Motion

COLOURS = {"red": (230, 40, 40), "blue": (40, 90, 230)}
WIDTH, HEIGHT = 128, 96


def small_config(architecture, **changes):
    settings = {
        "backbone": "test_resnet",
        "labels": list(COLOURS),
        "anchor_sizes": [40],
        "anchor_ratios": [0.7, 1],
        "channels": 64,
        "width": 64,
        "pool": 3,
        "candidates": 100,
        "proposals": 24,
        "sampled_proposals": 24,
        "support_proposals": 4,
        "frozen_norm": False,
    }
    return PresetConfig(architecture, **settings | changes)


def scene(seed, frames, speed=4):
    """Pictures, the square's box on each, its label, and the motion into each picture but the first."""
    random = np.random.default_rng(seed)
    label, side = random.integers(2), random.integers(32, 46)
    step, start = random.integers(-speed, speed + 1, 2), random.integers(8, (WIDTH - 54, HEIGHT - 54))
    pictures, boxes = [], []
    for frame in range(frames):
        x, y = (start + frame * step).clip(0, (WIDTH - side, HEIGHT - side))
        pictures.append(np.full((HEIGHT, WIDTH, 3), 30, np.uint8))
        pictures[-1][y : y + side, x : x + side] = list(COLOURS.values())[label]
        boxes.append([x, y, x + side, y + side])
    greys = [cv2.cvtColor(each[::2, ::2], cv2.COLOR_RGB2GRAY) for each in pictures]
    fields = (
        np.full((HEIGHT // 8, WIDTH // 8, 2), -shift / 2, np.float32)
        for shift in np.diff(boxes, axis=0)[:, :2]
    )
    return (
        np.stack(pictures),
        np.array(boxes, np.float32),
        label,
        list(map(Motion.along, greys, greys[1:], fields)),
    )


def clip_of(seeds, frames=3):
    pictures, boxes, labels, motions = zip(*(scene(seed, frames) for seed in seeds), strict=True)
    return TrainingClip(
        torch.from_numpy(np.stack(pictures)),
        [list(torch.from_numpy(each)[:, None]) for each in boxes],
        [[torch.tensor([each])] * frames for each in labels],
        torch.from_numpy(np.array([[step.behind.transpose(2, 0, 1) for step in each] for each in motions])),
        torch.from_numpy(np.array([[step.residual[None] for step in each] for each in motions])),
        torch.full([len(pictures)], 0.8),
    )


def trained(config, stills=100, clips=30, rate=5e-3):
    """Still pictures first, as in the papers."""
    network = seeded_preset(config).train()
    optimizer = torch.optim.Adam(network.parameters(), rate, foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, stills + clips, pct_start=0.1)
    torch.manual_seed(0)
    for step in range(stills + clips):
        seeds = range(3 * step, 3 * step + 3)
        optimizer.zero_grad()
        sum(network(clip_of(seeds, 1 if step < stills else 3)).values()).backward()
        optimizer.step()
        schedule.step()
    return network.eval()
