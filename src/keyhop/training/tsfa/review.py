"""Judging TSFA on held-back shots: its agreement with the teacher, and the best stride for each speed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from keyhop.evaluation.agreement import f1_scores, match_counts
from keyhop.models.detr import Detr
from keyhop.models.tsfa import LONGEST_STRIDE, Tsfa
from keyhop.runtime.accurate import merge
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.training.tsfa.loop import BATCHES
from keyhop.training.tsfa.shots import KEPT_PROPOSALS, Shots
from keyhop.training.tsfa.windows import Outcome, Windows, run_windows

FRAME_STEP = 3
LEAST_WINDOWS = 20
"""For a range of speeds to get a stride of its own."""


def refit_strides(network: Tsfa, detr: Detr, shots: Shots) -> tuple[float, float]:
    """Choose each speed's stride as the paper does, by trying all. Return `f1_scores` with that table."""
    trials = [_trial(network, detr, shots, stride) for stride in range(1, LONGEST_STRIDE + 1)]
    counts, speeds = np.stack([counts for counts, _ in trials]), trials[0][1]

    def best(chosen: np.ndarray) -> int:
        enough = counts[:, chosen] if chosen.sum() >= LEAST_WINDOWS else counts
        return 1 + int(np.argmax([f1_scores(each)[1] for each in enough.sum(1)]))

    strides = tuple(best(speeds == speed) for speed in range(len(network.sampling.strides)))
    network.sampling = replace(network.sampling, strides=strides)
    return f1_scores(counts[np.array(strides)[speeds] - 1, np.arange(len(speeds))].sum(0))


def detector_agreement(detr: Detr, shots: Shots) -> tuple[float, float]:
    """`f1_scores` of the detector alone on the same frames."""
    counts = []
    for shot, frame in _places(shots):
        boxes, scores, labels = detr.predict(shots.queries[shot, frame].to(detr.mean))
        targets = (each[shot, frame] for each in (shots.target_boxes, shots.target_scores, shots.target_labels))
        counts.append(match_counts(_objects(boxes.clamp(0, 1), scores, labels), _objects(*targets)))
    return f1_scores(np.sum(counts, axis=0))


def outcomes(network: Tsfa, detr: Detr, shots: Shots, stride: int) -> Iterator[tuple[Windows, Outcome]]:
    places, device, last = _places(shots), detr.mean.device, shots.features.shape[1] - 1
    for batch in np.array_split(places, max(1, len(places) // BATCHES[device.type])):
        offsets = np.array([network.sampling.offsets(stride, stride, frame, last - frame) for _, frame in batch])
        windows = Windows.of(shots, batch, offsets, KEPT_PROPOSALS, device)
        with torch.no_grad():
            outcome = run_windows(network, detr, windows)
        yield windows, outcome


def _trial(network: Tsfa, detr: Detr, shots: Shots, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's `match_counts`, and the range of speeds that it is predicted to be in."""
    counts, speeds = [], []
    for windows, outcome in outcomes(network.to(detr.mean.device), detr, shots, stride):
        verdict = outcome.verdicts[-1]
        nodes = (each.cpu().numpy() for each in (verdict.boxes, verdict.logits.sigmoid(), verdict.classes.argmax(-1)))
        frames = np.arange(verdict.logits.shape[1]) // KEPT_PROPOSALS
        targets = zip(windows.target_boxes, windows.target_scores, windows.target_labels, strict=True)
        for *columns, target in zip(*nodes, targets, strict=True):
            counts.append(match_counts(merge(*columns, frames, CONFIDENT), _objects(*target)))
        speeds += np.digitize(outcome.motion_logit.sigmoid().cpu().numpy(), network.sampling.thresholds).tolist()
    return np.array(counts), np.array(speeds)


def _places(shots: Shots) -> np.ndarray:
    return np.argwhere(np.ones(shots.features.shape[:2], bool))[::FRAME_STEP]


def _objects(*columns: torch.Tensor) -> Objects:
    return Objects.detected(*(column.detach().cpu().numpy() for column in columns))
