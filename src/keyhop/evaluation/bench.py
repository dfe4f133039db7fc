"""Speed, accuracy and peak memory of several variants over the same videos, in one run."""

import importlib.util
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from keyhop.errors import KeyhopError
from keyhop.evaluation.accuracy import accuracy_on_labels, accuracy_on_reference
from keyhop.evaluation.labels import labels_beside
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.runner import Outcome, Runner
from keyhop.evaluation.runs import Run
from keyhop.evaluation.tracking import bytetrack_people, discovery_delays, people_idf1
from keyhop.evaluation.variants import FRAME, Variant

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    name: str
    series: str
    interval: int | None
    seconds: float
    frames_per_second: float
    speedup: float
    peak_megabytes: float | None
    ap50: float
    ap: float
    key_share: float
    boxes_per_frame: float
    found_share: float | None
    """Of the objects that `frame` mode follows for a second."""
    median_delay_frames: float | None
    idf1: float | None
    device: str
    detector_seconds: float | None
    """The part of `seconds` that a replayed row was charged for its key frames. None for any other row."""


class Bench:
    """`frame` mode runs first, as the baseline of every ratio."""

    def __init__(self, runner: Runner, together: Sequence[Variant] = ()) -> None:
        """`together` share `frame` mode's runs of the detector."""
        self._runner, videos = runner, runner.videos
        found = [labels_beside(video) for video in videos]
        self._labels = [labels for labels in found if labels]
        if self._labels and None in found:
            raise KeyhopError(
                f"{videos[found.index(None)]} has no labels but others do. Bench the two kinds apart."
            )
        outcomes = dict(zip([FRAME, *together], runner.run([FRAME, *together]), strict=True))
        self._frame = outcomes[FRAME]
        self._reference = _read(self._frame)
        self.device = self._frame.device
        for video, labels, run in zip(videos, self._labels, self._reference, strict=False):
            if labels.frames.max() >= len(run.times):
                raise KeyhopError(
                    f"{video} has {len(run.times)} frames, but its labels go on. Check that they match."
                )
        self.rows = {variant: self._row(variant, outcome) for variant, outcome in outcomes.items()}

    @property
    def labelled(self) -> bool:
        return bool(self._labels)

    @property
    def detector_seconds(self) -> float:
        """Of one run, in `frame` mode."""
        return float(np.mean(self._frame.detector_seconds or 0))

    def measure(self, variant: Variant) -> Row:
        if variant not in self.rows:
            (outcome,) = self._runner.run([variant], self._frame.results if variant.replayed else [])
            row = self.rows[variant] = self._row(variant, outcome)
            log.info("  %.2fx, AP50 %.1f, AP %.1f", row.speedup, row.ap50, row.ap)
        return self.rows[variant]

    def bytetrack_idf1(self) -> float | None:
        return self._idf1(self._reference, bytetrack_people) if importlib.util.find_spec("trackers") else None

    def _row(self, variant: Variant, outcome: Outcome) -> Row:
        runs = self._reference if variant == FRAME else _read(outcome)
        seconds, charged = outcome.seconds, None
        if variant.replayed:
            charged = float(np.dot([run.keys.sum() for run in runs], self._frame.detector_seconds))
            seconds += charged + self._frame.start_up_seconds
        frames = sum(len(run.times) for run in runs)
        ap50, ap = (
            accuracy_on_labels(runs, self._labels)
            if self._labels
            else accuracy_on_reference(runs, self._reference)
        )
        delays = np.concatenate(list(map(discovery_delays, runs, self._reference)))
        found = delays[np.isfinite(delays)]
        return Row(
            variant.name,
            variant.series,
            variant.interval,
            seconds,
            frames_per_second=frames / seconds,
            speedup=self._frame.seconds / seconds,
            peak_megabytes=outcome.megabytes,
            ap50=float(ap50),
            ap=float(ap),
            key_share=sum(int(run.keys.sum()) for run in runs) / frames,
            boxes_per_frame=sum(len(run.confident) for run in runs) / frames,
            found_share=len(found) / len(delays) if len(delays) else None,
            median_delay_frames=float(np.median(found)) if len(found) else None,
            idf1=None if variant.peer else self._idf1(runs),
            device=outcome.device or self.device,
            detector_seconds=charged,
        )

    def _idf1(self, runs: list[Run], track: Callable[[Run], Run] = lambda run: run) -> float | None:
        clips = zip(runs, self._labels, strict=False)
        scores = (people_idf1(track(run), labels) for run, labels in clips if labels.every_object)
        with_people = [score for score in scores if score is not None]
        return float(np.mean(with_people)) if with_people else None


def _read(outcome: Outcome) -> list[Run]:
    return [read_results(path)[0] for path in outcome.results]
