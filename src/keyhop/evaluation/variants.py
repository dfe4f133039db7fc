"""The ways of running that a benchmark compares."""

from typing import Literal, get_args

from pydantic import BaseModel

from keyhop.options import Mode, Part

CURVE_INTERVALS = (6, 8, 16)
ABLATION_INTERVAL = 8
ABLATION_STRIDE = 2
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
    averaged: bool = False
    level: Literal["pixel", "object"] | None = None
    """The only one at which accurate mode aggregates."""
    stride: int | None = None

    @property
    def series(self) -> str:
        """Its name, less its interval."""
        if self.mode == "frame":
            return "frame, averaged over 7" if self.averaged else "frame"
        if self.mode == "accurate":
            name = "accurate" if self.lookahead else "accurate --no-lookahead"
            return (
                name
                + f", {self.level} level only" * bool(self.level)
                + f", stride {self.stride}" * bool(self.stride)
            )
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
ACCURATE = Variant(mode="accurate", lookahead=True)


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


def accurate_ablations() -> list[Variant]:
    """As in the TSFA paper's Table 2."""
    dense = ACCURATE.model_copy(update={"stride": 1})
    return [
        Variant(mode="frame", averaged=True),
        *(dense.model_copy(update={"level": level}) for level in ("pixel", "object")),
        dense,
        dense.model_copy(update={"stride": ABLATION_STRIDE}),
        ACCURATE,
        Variant(mode="accurate"),
    ]
