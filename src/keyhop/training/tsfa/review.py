"""Judging TSFA on held-back shots, which also settle its stride table and its scores' bias."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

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
MOST_BIAS = 2.0


@dataclass(frozen=True)
class _Case:
    """One held-back frame."""

    found: Objects
    """With logits for scores, and no bias."""
    alone: Objects
    """The detector's."""
    truth: Objects
    motion_iou: float

    def counts(self, bias: float) -> np.ndarray:
        return match_counts(replace(self.found, scores=expit(self.found.scores + bias)), self.truth)


class Review:
    """Runs the network at every stride, as the paper does to draw up its table."""

    def __init__(self, network: Tsfa, detr: Detr, shots: Shots) -> None:
        self._network = network.to(detr.mean.device)
        self._trials = [list(_cases(network, detr, shots, stride)) for stride in range(1, LONGEST_STRIDE + 1)]
        self._speeds = np.digitize([case.motion_iou for case in self._trials[0]], network.sampling.thresholds)

    def refit_strides(self) -> None:
        network, counts = self._network, self._counts()

        def best(chosen: np.ndarray) -> int:
            enough = counts[:, chosen] if chosen.sum() >= LEAST_WINDOWS else counts
            return 1 + int(np.argmax([f1_scores(each)[1] for each in enough.sum(1)]))

        strides = tuple(best(self._speeds == speed) for speed in range(len(network.sampling.strides)))
        network.sampling = replace(network.sampling, strides=strides)

    def agreement(self) -> tuple[float, float]:
        """`f1_scores` against the teacher, with the network's table and bias."""
        strides = np.array(self._network.sampling.strides)[self._speeds]
        return f1_scores(self._counts()[strides - 1, np.arange(len(strides))].sum(0))

    def detector_agreement(self) -> tuple[float, float]:
        return f1_scores(np.sum([match_counts(case.alone, case.truth) for case in self._trials[0]], axis=0))

    def _counts(self) -> np.ndarray:
        bias = self._network.score_bias.item()
        return np.array([[case.counts(bias) for case in cases] for cases in self._trials])


def fair_bias(network: Tsfa, detr: Detr, plain: Shots) -> float:
    """On footage as it is, a threshold should let as many boxes through as it does of the detector's."""
    cases = list(_cases(network, detr, plain, stride=1))
    wanted = sum(int((case.alone.scores >= CONFIDENT).sum()) for case in cases)
    logits = np.sort(np.concatenate([[-MOST_BIAS], *(case.found.scores for case in cases)]))[::-1]
    return float(np.clip(-logits[min(wanted, len(logits) - 1)], -MOST_BIAS, MOST_BIAS)) if wanted else 0.0


def outcomes(network: Tsfa, detr: Detr, shots: Shots, stride: int) -> Iterator[tuple[Windows, Outcome]]:
    places = np.argwhere(np.ones(shots.features.shape[:2], bool))[::FRAME_STEP]
    device, last = detr.mean.device, shots.features.shape[1] - 1
    for batch in np.array_split(places, max(1, len(places) // BATCHES[device.type])):
        offsets = np.array(
            [network.sampling.offsets(stride, stride, frame, last - frame) for _, frame in batch]
        )
        windows = Windows.of(shots, batch, offsets, KEPT_PROPOSALS, device)
        with torch.no_grad():
            outcome = run_windows(network, detr, windows)
        yield windows, outcome


def _cases(network: Tsfa, detr: Detr, shots: Shots, stride: int) -> Iterator[_Case]:
    for windows, outcome in outcomes(network, detr, shots, stride):
        verdict = outcome.verdicts[-1]
        nodes = _each_frame(verdict.boxes, verdict.logits, verdict.classes.argmax(-1))
        yield from map(
            _Case,
            (merge(each[np.argsort(-each.scores)[: (each.scores > -MOST_BIAS).sum()]]) for each in nodes),
            _each_frame(*detr.predict(windows.queries[:, 0])),
            _each_frame(windows.target_boxes, windows.target_scores, windows.target_labels),
            outcome.motion_logit.sigmoid().tolist(),
        )


def _each_frame(boxes: Tensor, scores: Tensor, labels: Tensor) -> Iterator[Objects]:
    return map(Objects.detected, *(each.cpu().numpy() for each in (boxes.clamp(0, 1), scores, labels)))
