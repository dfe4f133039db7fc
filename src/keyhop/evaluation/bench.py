"""Speed, accuracy and peak memory of several variants over the same videos, in one run."""

import importlib.util
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keyhop.errors import KeyhopError
from keyhop.evaluation.accuracy import accuracy_on_labels, accuracy_on_reference
from keyhop.evaluation.labels import labels_beside
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.runs import Run
from keyhop.evaluation.tracking import bytetrack_people, discovery_delays, idf1, reported_people
from keyhop.evaluation.variants import FRAME, Variant
from keyhop.evaluation.worker import Order, Receipt
from keyhop.files import replacing
from keyhop.options import BackendName, Part, Precision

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


class _Outcome(NamedTuple):
    runs: list[Run]
    seconds: float
    megabytes: float | None = None


class Bench:
    """`frame` mode runs first, as the baseline of every ratio."""

    def __init__(
        self,
        videos: list[Path],
        bundles: Mapping[Part | None, Path],
        backend: BackendName,
        precision: Precision | None,
        together: Sequence[Variant] = (),
        keep: Path | None = None,
    ) -> None:
        """`together` share `frame` mode's runs of the detector. Results are copied to `keep`."""
        self._keep = keep
        self._videos = videos
        self._bundles = bundles
        self._backend = backend
        self._precision = precision
        found = [labels_beside(video) for video in videos]
        self._labels = [labels for labels in found if labels]
        if self._labels and None in found:
            raise KeyhopError(
                f"{videos[found.index(None)]} has no labels but others do. Bench the two kinds apart."
            )
        outcomes = dict(zip([FRAME, *together], self._run([FRAME, *together]), strict=True))
        self._reference, self._frame_seconds, _ = outcomes[FRAME]
        for video, labels, run in zip(videos, self._labels, self._reference, strict=False):
            if labels.frames.max() >= len(run.times):
                raise KeyhopError(
                    f"{video} has {len(run.times)} frames, but its labels go on. Check that they match."
                )
        self.rows = {variant: self._row(variant, *outcome) for variant, outcome in outcomes.items()}

    @property
    def labelled(self) -> bool:
        return bool(self._labels)

    def measure(self, variant: Variant) -> Row:
        if variant not in self.rows:
            row = self.rows[variant] = self._row(variant, *self._run([variant])[0])
            log.info("  %.2fx, AP50 %.1f, AP %.1f", row.speedup, row.ap50, row.ap)
        return self.rows[variant]

    def bytetrack_idf1(self) -> float | None:
        return self._idf1(self._reference, bytetrack_people) if importlib.util.find_spec("trackers") else None

    def _run(self, variants: Sequence[Variant]) -> list[_Outcome]:
        """In a fresh process. One variant alone is timed whole, start-up and decoding included."""
        log.info("Running %s", "; ".join(variant.name for variant in variants))
        with tempfile.TemporaryDirectory() as folder:
            order = Order(
                variants=list(variants),
                bundle=self._bundles[variants[0].without],
                backend=self._backend,
                precision=self._precision,
                videos=self._videos,
                folder=Path(folder),
            )
            command = [sys.executable, "-m", "keyhop.evaluation.worker"]
            started = time.perf_counter()
            pipe = subprocess.PIPE
            with subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, encoding="utf-8"
            ) as worker:
                assert worker.stdin and worker.stdout
                with worker.stdin:
                    worker.stdin.write(order.model_dump_json())
                last_line = (worker.stdout.read().splitlines() or ["it was killed"])[-1]
                _, failed, usage = os.wait4(worker.pid, 0)
            seconds = time.perf_counter() - started
            if failed:
                raise KeyhopError(f"{variants[-1].name} failed: {last_line}")
            receipt = Receipt.model_validate_json(last_line)
            self.device = receipt.device
            runs = [self._collect(order, variant) for variant in variants]
        if receipt.seconds:
            return list(map(_Outcome, runs, receipt.seconds))
        return [_Outcome(runs[0], seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)]

    def _collect(self, order: Order, variant: Variant) -> list[Run]:
        paths = [order.results_path(variant, video) for video in range(len(self._videos))]
        for path, video in zip(paths, self._videos, strict=True):
            if self._keep:
                with replacing(
                    self._keep / re.sub(r"\W+", "-", variant.name) / f"{video.stem}.jsonl"
                ) as draft:
                    shutil.copyfile(path, draft)
        return [read_results(path)[0] for path in paths]

    def _row(self, variant: Variant, runs: list[Run], seconds: float, megabytes: float | None) -> Row:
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
            speedup=self._frame_seconds / seconds,
            peak_megabytes=megabytes,
            ap50=float(ap50),
            ap=float(ap),
            key_share=sum(int(run.keys.sum()) for run in runs) / frames,
            boxes_per_frame=sum(len(run.confident) for run in runs) / frames,
            found_share=len(found) / len(delays) if len(delays) else None,
            median_delay_frames=float(np.median(found)) if len(found) else None,
            idf1=self._idf1(runs, reported_people),
        )

    def _idf1(self, runs: list[Run], people: Callable[[Run], list[np.ndarray]]) -> float | None:
        clips = [(run, labels) for run, labels in zip(runs, self._labels, strict=False) if labels.all_people]
        if not clips:
            return None
        return float(np.mean([idf1(people(run), labels) for run, labels in clips]))
