"""The papers' presets on seeded random weights: one training step each, and their modes' speeds."""

from dataclasses import asdict

import torch

from keyhop.evaluation.preset_latency import time_preset
from keyhop.export.reference import reference_inputs
from keyhop.export.sway import Sway
from keyhop.models.presets import PRESETS, TrainingClip
from keyhop.models.presets.store import seeded_preset
from keyhop.video.geometry import Size

SIZE = Size(992, 576)
"""The papers' scale, for 16:9 video."""


def time_presets(place="cuda", presets=PRESETS, size=SIZE, rounds=30):
    sway = Sway(reference_inputs(), size, 3)
    motions = list(sway.motions())
    results = {}
    for name, config in presets.items():
        losses = training_step(config, sway, motions, place)
        assert all(map(torch.isfinite, losses.values())), f"{name}: {losses}"
        latency = time_preset(config, sway.images[0], motions[0], place, "fp16", rounds)
        results[name] = {
            **asdict(latency),
            "cost": latency.cost,
            "losses": {part: loss.item() for part, loss in losses.items()},
        }
    return results


def training_step(config, sway, motions, place):
    def batch(arrays):
        return torch.stack([torch.from_numpy(each.copy()) for each in arrays])[None].to(place)

    height, width, _ = sway.images[0].shape
    boxes = torch.from_numpy(sway.boxes * Size(width, height).box_scale).to(place)
    clip = TrainingClip(
        batch(sway.images),
        [[boxes] * len(sway.images)],
        [[torch.zeros(len(boxes), dtype=torch.long, device=place)] * len(sway.images)],
        batch(each.behind.transpose(2, 0, 1) for each in motions),
        batch(each.residual[None] for each in motions),
        torch.tensor([0.9], device=place),
    )
    network = seeded_preset(config).to(place).train()
    with torch.autocast(place):
        losses = network(clip)
    sum(losses.values()).backward()
    assert all(each.grad is not None and each.grad.isfinite().all() for each in network.parameters())
    return losses
