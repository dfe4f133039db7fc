"""Judging a lower precision against FP32 on held-back frames, through the real temporal modes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tqdm import tqdm

from keyhop.backends import Backend
from keyhop.bundle import Bundle
from keyhop.calibration.changes import SURE, sure_and_changed
from keyhop.calibration.footage import Clip
from keyhop.calibration.recipe import CalibrationRecipe
from keyhop.options import Mode
from keyhop.runtime.modes import make_stream, steady_options
from keyhop.runtime.streams import Answer
from keyhop.video.frame import Frame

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


def judge(candidate: Backend, exact: Backend, bundle: Bundle, clips: list[Clip]) -> Verdict:
    """The default mode gives the evidence and the speed. Any other is tried on each span's first frames."""
    verdict = Verdict(clips={str(clip.video): Tally() for clip in clips})
    default, *others = bundle.manifest.modes
    total = sum(len(span) for clip in clips for span in clip.held_back)

    def count(clip: Clip, found: Answer, truth: Answer, is_evidence: bool) -> None:
        sure_labels = truth.objects.labels[truth.objects.scores >= SURE]
        objects = Counter(sure_labels.tolist() if is_evidence else [])
        sure, changed = sure_and_changed(found.objects, truth.objects)
        for label in sure:
            tally, name = Tally(objects[label], sure[label], changed[label]), bundle.manifest.labels[label]
            verdict.clips[str(clip.video)] += tally
            verdict.classes[name] = verdict.classes.get(name, Tally()) + tally

    def answers(mode: Mode, frames: Iterable[Frame], seconds: list[float]) -> Iterator[list[Answer]]:
        streams = [make_stream(each, bundle, steady_options(mode, INTERVAL)) for each in (candidate, exact)]
        for frame in frames:
            prepared = streams[0].prepare(frame)
            both: list[Answer] = []
            for side, stream in enumerate(streams):
                started = time.perf_counter()
                both += stream.push(frame, prepared)
                seconds[side] += time.perf_counter() - started
            yield both

    with tqdm(desc="Checking held-back frames", total=total, unit="frame", leave=False, disable=None) as bar:
        for clip in clips:
            for frames in clip.read(clip.held_back):
                for position, (found, truth) in enumerate(answers(default, frames, verdict.seconds)):
                    count(clip, found, truth, position % INTERVAL == 0)
                    verdict.frames += 1
                    bar.update()
            for mode in (mode for mode in others if mode != "frame"):
                for frames in clip.read([span[:INTERVAL] for span in clip.held_back]):
                    for found, truth in answers(mode, frames, [0.0, 0.0]):
                        count(clip, found, truth, False)
    return verdict
