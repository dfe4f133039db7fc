"""The ways of running that a benchmark compares."""

from functools import partial
from typing import Literal, get_args

from pydantic import BaseModel

from keyhop.options import Mode, Part

Peer = Literal["Norfair", "ByteTrack", "MedianFlow", "Norfair, camera motion", "MOSSE", "KCF", "CSRT"]
"""The quick and promising first, so that a sweep knows what the rest have to beat."""
SetupName = Literal["own", "reference", "second"] | Part
"""The model that was asked for, it in ONNX Runtime's FP32, a second bundle, or one that lacks a part."""

CURVE_INTERVALS = (4, 6, 8, 12, 16, 24)
BASELINE_INTERVALS = (6, 8, 16)
ABLATION_INTERVAL = 8
ABLATION_STRIDE = 2
PART_NAMES = {
    "residual": "the residual",
    "lstm": "the LSTM",
    "attention": "pyramidal attention",
    "memory": "the head reading the memory",
}
SETUP_NAMES = {"reference": "reference", "second": "second bundle"}


class Variant(BaseModel, frozen=True):
    mode: Mode = "fast"
    lookahead: bool = False
    interval: int | None = None
    carrier: Literal["memory", "shift", "hold"] = "memory"
    motion: bool = True
    setup: SetupName = "own"
    peer: Peer | None = None
    replayed: bool = False
    """Takes `frame` mode's stored boxes on its key frames, and is charged the detector's time for them."""
    averaged: bool = False
    level: Literal["pixel", "object"] | None = None
    """The only one at which accurate mode aggregates."""
    stride: int | None = None

    @property
    def series(self) -> str:
        """Its name, less its interval."""
        if self.peer:
            return self.peer
        if self.setup in SETUP_NAMES:
            return f"{self.mode}, {SETUP_NAMES[self.setup]}"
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
        missing = PART_NAMES.get(self.setup, None if self.motion else "motion")
        return f"{name}, without {missing}" if missing else name

    @property
    def name(self) -> str:
        if self.interval:
            return f"{self.series}, interval {self.interval}"
        return self.series + ", replayed" * self.replayed


FRAME, FAST, LIVE = Variant(mode="frame"), Variant(lookahead=True), Variant()
ACCURATE = Variant(mode="accurate", lookahead=True)
REFERENCE, SECOND = Variant(mode="frame", setup="reference"), Variant(lookahead=True, setup="second")
replayed = partial(Variant, replayed=True)


def baselines(interval: int) -> list[Variant]:
    return [
        replayed(carrier="hold", motion=False, interval=interval),
        replayed(carrier="shift", interval=interval),
    ]


def curves() -> list[Variant]:
    """The defaults are replayed too, which shows how well replaying agrees with a whole process."""
    return [
        replayed(lookahead=lookahead, interval=interval)
        for lookahead in (False, True)
        for interval in (None, *CURVE_INTERVALS)
    ]


def baseline_curves() -> list[Variant]:
    return [variant for interval in BASELINE_INTERVALS for variant in baselines(interval)]


def ablations() -> list[Variant]:
    at_interval = partial(replayed, interval=ABLATION_INTERVAL)
    return [
        *baselines(ABLATION_INTERVAL),
        at_interval(motion=False),
        *(at_interval(setup=part) for part in get_args(Part)),
        at_interval(),
        at_interval(lookahead=True, carrier="shift"),
        at_interval(lookahead=True),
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
