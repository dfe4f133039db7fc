"""The shipped TSFA. It aggregates a frozen DETR's features, and takes its queries for the proposals."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from keyhop.errors import KeyhopError, first_line
from keyhop.files import replacing
from keyhop.layout.sampling import MOTION_THRESHOLDS, Sampling
from keyhop.models.aggregation import PixelAggregation, StridePredictor
from keyhop.models.detr import Detr
from keyhop.models.initial import seeded
from keyhop.models.votes import ProposalVote
from keyhop.options import SHIPPED_TSFA_WEIGHTS

WIDTH = 32
LONGEST_STRIDE = 4
GAP = 10
FORMAT_VERSION = 1


class Tsfa(nn.Module):
    score_bias: Tensor
    """Added to every logit, so that as many boxes are confident as the detector's are."""

    def __init__(self, detector: str, channels: int, sampling: Sampling) -> None:
        """`detector` is the `Detr.identity` whose features these weights know."""
        super().__init__()
        self.detector = detector
        self.sampling = sampling
        self.stride = StridePredictor(channels, WIDTH)
        self.pixels = PixelAggregation(channels, 2 * sampling.reach, WIDTH)
        self.damage = nn.Sequential(nn.Conv2d(channels, 2 * WIDTH, 1), nn.ReLU(), nn.Conv2d(2 * WIDTH, 1, 1))
        self.objects = ProposalVote(channels)
        self.register_buffer("score_bias", torch.zeros(1))

    def assess(self, features: Tensor) -> Tensor:
        """From [B, F, C, h, w] to [B, F, h, w]: how spoiled each cell looks."""
        return self.damage(features.flatten(0, 1))[:, 0].float().unflatten(0, features.shape[:2])


def untrained_tsfa(detector: str, channels: int, reach: int, seed: int) -> Tsfa:
    with seeded(seed):
        return Tsfa(detector, channels, Sampling(reach, GAP, MOTION_THRESHOLDS, (1, 1, 1))).eval()


def tsfa_for(detr: Detr, weights: Path | None) -> Tsfa | None:
    """Without `weights`, the shipped ones, or None if those know another detector."""
    network = load_tsfa(weights or SHIPPED_TSFA_WEIGHTS)
    if network.detector == detr.identity:
        return network
    if weights:
        raise KeyhopError(f"{weights} was fitted to another detector. Give that as --model, or fit this one.")
    return None


def load_tsfa(weights: Path) -> Tsfa:
    try:
        with safe_open(weights, "pt") as file:
            facts = json.loads((file.metadata() or {})["tsfa"])
        if facts["format_version"] > FORMAT_VERSION:
            raise KeyhopError(
                f"{weights} has format {facts['format_version']}, which is too new. Upgrade keyhop."
            )
        table = {
            name: tuple(each) if isinstance(each, list) else each for name, each in facts["sampling"].items()
        }
        tensors = load_file(weights)
        network = Tsfa(facts["detector"], len(tensors["pixels.fuse.weight"]), Sampling(**table))  # type: ignore[arg-type]
        network.load_state_dict(tensors)
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise KeyhopError(
            f"{weights}: these are not TSFA weights ({cause}). Make some with keyhop fit --mode accurate."
        ) from error
    return network.eval()


def save_tsfa(network: Tsfa, weights: Path) -> None:
    """In FP16, which halves the file."""
    tensors = {name: tensor.cpu().half().contiguous() for name, tensor in network.state_dict().items()}
    facts = {
        "format_version": FORMAT_VERSION,
        "detector": network.detector,
        "sampling": asdict(network.sampling),
    }
    with replacing(weights) as draft:
        draft.write_bytes(save(tensors, metadata={"tsfa": json.dumps(facts)}))
