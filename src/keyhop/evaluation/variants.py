"""The ways of running that a benchmark compares. Each runs this module as a program, to be timed whole."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel

from keyhop.evaluation.baselines import HoldCarrier, NoMotion, ShiftCarrier
from keyhop.options import BackendName, Mode, Part, Precision, RunOptions
from keyhop.outputs.json_lines import JsonLines
from keyhop.pipeline import Pipeline

MIN_SCORE = 0.05
CURVE_INTERVALS = (6, 8, 16)
ABLATION_INTERVAL = 8
PART_NAMES = {
    "residual": "the residual",
    "lstm": "the LSTM",
    "attention": "pyramidal attention",
    "memory": "the head reading the memory",
}


class Variant(BaseModel, frozen=True):
    mode: Mode = "fast"
    lookahead: bool = False
    interval: int | None = None
    carrier: Literal["memory", "shift", "hold"] = "memory"
    motion: bool = True
    without: Part | None = None

    @property
    def series(self) -> str:
        """Its name, less its interval."""
        if self.mode == "frame":
            return "frame"
        if self.carrier != "memory":
            return {"hold": "hold boxes", "shift": "shift by motion"}[
                self.carrier
            ] + ", look-ahead" * self.lookahead
        name = "fast" if self.lookahead else "fast --no-lookahead"
        missing = PART_NAMES[self.without] if self.without else None if self.motion else "motion"
        return f"{name}, without {missing}" if missing else name

    @property
    def name(self) -> str:
        return f"{self.series}, interval {self.interval}" if self.interval else self.series


FRAME, FAST, LIVE = Variant(mode="frame"), Variant(lookahead=True), Variant()


def baselines(interval: int) -> list[Variant]:
    return [
        Variant(carrier="hold", motion=False, interval=interval),
        Variant(carrier="shift", interval=interval),
    ]


def curves() -> list[Variant]:
    return [
        variant
        for interval in CURVE_INTERVALS
        for variant in (
            Variant(lookahead=True, interval=interval),
            Variant(interval=interval),
            *baselines(interval),
        )
    ]


def ablations() -> list[Variant]:
    interval = ABLATION_INTERVAL
    return [
        *baselines(interval),
        Variant(interval=interval, motion=False),
        *(Variant(interval=interval, without=part) for part in get_args(Part)),
        Variant(interval=interval),
        Variant(interval=interval, lookahead=True, carrier="shift"),
        Variant(interval=interval, lookahead=True),
    ]


class Order(BaseModel):
    variant: Variant
    bundle: Path
    backend: BackendName
    precision: Precision | None
    videos: list[Path]
    folder: Path

    def results_path(self, position: int) -> Path:
        return self.folder / f"{position}.jsonl"


def carry_out(order: Order) -> str:
    """Do what `keyhop detect` does, with the variant's parts swapped in. Return the device."""
    variant = order.variant
    pipeline = Pipeline(bundle=order.bundle, backend=order.backend, precision=order.precision)
    options = RunOptions(variant.mode, variant.lookahead, variant.interval, MIN_SCORE)
    for position, video in enumerate(order.videos):
        parts: dict[str, Any] = {} if variant.motion else {"estimator": NoMotion()}
        if variant.carrier != "memory":
            parts["start_carrier"] = HoldCarrier if variant.carrier == "hold" else ShiftCarrier
        with closing(JsonLines(order.results_path(position))) as sink:
            for result in pipeline.run(video, options, **parts):
                sink.write(result)
    return pipeline.device


if __name__ == "__main__":
    print(carry_out(Order.model_validate_json(sys.stdin.read())))
