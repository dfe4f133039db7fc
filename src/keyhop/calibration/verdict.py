"""Judging a lower precision against FP32 on held-back frames, through the real temporal modes."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tqdm import tqdm

from keyhop.backends import Backend
from keyhop.bundle import Bundle
from keyhop.calibration.changes import SURE, sure_and_changed
from keyhop.calibration.footage import Clip
from keyhop.calibration.recipe import CalibrationRecipe
from keyhop.runtime.modes import make_stream, steady_options
from keyhop.runtime.objects import Objects

# Both sides get the same key frames, and many of them. With no look-ahead, neither can hide a bad pass.
INTERVAL = 4
LEAST_SURE = 20 * INTERVAL * 2
"""Twenty objects, on each frame of an interval, on both sides."""


@dataclass
class Tally:
    objects: int = 0
    """Those that FP32 is sure of, on one frame of each interval. The frames between repeat them."""
    sure: int = 0
    changed: int = 0

    @property
    def agreement(self) -> float:
        """In percent, like an F1 score: one object of ten that is lost, or invented, costs about five."""
        return 100 * (1 - self.changed / max(self.sure, 1))

    @property
    def loss(self) -> float:
        """100 less the agreement, but milder where objects are so few that a single one would decide."""
        return 100 * self.changed / max(self.sure, LEAST_SURE)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.objects + other.objects, self.sure + other.sure, self.changed + other.changed)


@dataclass
class Verdict:
    clips: dict[str, Tally] = field(default_factory=dict)
    classes: dict[str, Tally] = field(default_factory=dict)
    frames: int = 0
    seconds: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """In the networks: the candidate's, then FP32's."""

    def objection(self, recipe: CalibrationRecipe) -> str | None:
        objects = sum(tally.objects for tally in self.clips.values())
        if objects < recipe.least_objects:
            return (
                f"the held-back key frames show {objects} objects, too few to tell ({recipe.least_objects} "
                "are needed). Give more video, or busier"
            )
        name, worst = max(self.clips.items(), key=lambda entry: entry[1].loss)
        if worst.loss > recipe.budget:
            return (
                f"the loss on {name} is {worst.loss:.1f}%, over the budget of {recipe.budget:g}%. "
                "Try --precision fp16, or allow more with --budget"
            )
        return None


class _Sighting(NamedTuple):
    video: str
    objects: Objects
    is_timed: bool
    is_evidence: bool


class Judge:
    """FP32 runs once, for any number of candidates."""

    def __init__(self, exact: Backend, bundle: Bundle, clips: list[Clip]) -> None:
        self._bundle = bundle
        self._clips = clips
        self._truths, self._exact_seconds = self._follow(exact)

    def verdict(self, candidate: Backend) -> Verdict:
        sightings, seconds = self._follow(candidate)
        frames = sum(each.is_timed for each in sightings)
        verdict = Verdict({str(clip.video): Tally() for clip in self._clips}, {}, frames)
        verdict.seconds = [seconds, self._exact_seconds]
        for found, truth in zip(sightings, self._truths, strict=True):
            sure_labels = truth.objects.labels[truth.objects.scores >= SURE]
            objects = Counter(sure_labels.tolist() if truth.is_evidence else [])
            sure, changed = sure_and_changed(found.objects, truth.objects)
            for label in sure:
                tally = Tally(objects[label], sure[label], changed[label])
                name = self._bundle.manifest.labels[label]
                verdict.clips[truth.video] += tally
                verdict.classes[name] = verdict.classes.get(name, Tally()) + tally
        return verdict

    def _follow(self, backend: Backend) -> tuple[list[_Sighting], float]:
        """The default mode gives the evidence and the speed. Others are tried on a few frames."""
        default, *others = self._bundle.manifest.modes
        runs = [(default, clip, clip.held_back) for clip in self._clips] + [
            (mode, clip, [span[:INTERVAL] for span in clip.held_back])
            for mode in others
            if mode != "frame"
            for clip in self._clips
        ]
        sightings, seconds = [], 0.0
        for mode, clip, spans in tqdm(
            runs, "Checking held-back frames", unit="clip", leave=False, disable=None
        ):
            is_timed = mode == default
            for frames in clip.read(spans):
                stream = make_stream(backend, self._bundle, steady_options(mode, INTERVAL))
                for position, frame in enumerate(frames):
                    prepared, started = stream.prepare(frame), time.perf_counter()
                    (answer,) = stream.push(frame, prepared)
                    seconds += is_timed * (time.perf_counter() - started)
                    is_evidence = is_timed and position % INTERVAL == 0
                    sightings.append(_Sighting(str(clip.video), answer.objects, is_timed, is_evidence))
        return sightings, seconds
