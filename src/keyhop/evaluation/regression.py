"""Saved latency baselines, and telling a slowdown from a noisy machine.

Noise only ever adds time. So a run is judged by its quieter rounds, and the limit grows with how far
its rounds disagree.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from keyhop.errors import KeyhopError, first_line
from keyhop.evaluation.latency import PERCENTILES, Round
from keyhop.files import replacing
from keyhop.settings import first_problem

FORMAT_VERSION = 1
LEAST_ROUNDS = 4
TOLERANCE = 0.10
"""The slowdown that is allowed even on a silent machine."""
NOISE_FACTOR = 3
LEAST_MILLISECONDS = 0.1
"""A smaller change is never a regression."""

Times = Annotated[list[Annotated[float, Field(ge=0, allow_inf_nan=False)]], Field(min_length=1)]


class Baseline(BaseModel):
    device: str
    """The hardware, the backend and the precision, less the versions whose upgrades are to be tested."""
    footage: str
    """A fingerprint of the frames that were timed."""
    rounds: list[dict[str, Times]] = Field(min_length=LEAST_ROUNDS)


class BaselineFile(BaseModel):
    format_version: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)
    baselines: list[Baseline]

    @classmethod
    def read(cls, path: Path) -> "BaselineFile":
        remedy = "Name a file written by keyhop bench --save-baseline."
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except OSError as error:
            raise KeyhopError(f"{path}: {error.strerror}. {remedy}") from error
        except ValidationError as error:
            raise KeyhopError(
                f"{path} is not a latency baseline ({first_problem(error)}). {remedy}"
            ) from error
        except (ValueError, RecursionError) as error:
            raise KeyhopError(f"{path} is not valid JSON ({first_line(error)}). {remedy}") from error

    def find(self, device: str, footage: str) -> Baseline:
        ours = [each for each in self.baselines if each.device == device]
        for baseline in ours:
            if baseline.footage == footage:
                return baseline
        missing = "these videos and this input size" if ours else device
        raise KeyhopError(f"There is no baseline for {missing}. Save one with --save-baseline.")

    def save_with(self, new: Baseline, path: Path) -> None:
        """Those of other devices and footage are kept."""
        others = [each for each in self.baselines if (each.device, each.footage) != (new.device, new.footage)]
        with replacing(path) as draft:
            draft.write_text(
                BaselineFile(baselines=[*others, new]).model_dump_json() + "\n", encoding="utf-8"
            )


@dataclass(frozen=True)
class Comparison:
    stage: str
    percentile: int
    before: float
    after: float
    limit: float

    @property
    def regressed(self) -> bool:
        return self.after > self.limit


def compare(before: list[Round], after: list[Round]) -> list[Comparison]:
    comparisons = []
    for stage in after[0]:
        if all(stage in each for each in before):
            for rank in PERCENTILES:
                (old, old_noise), (new, new_noise) = (
                    _quiet_time(rounds, stage, rank) for rounds in (before, after)
                )
                margin = max(
                    TOLERANCE * old, NOISE_FACTOR * float(np.hypot(old_noise, new_noise)), LEAST_MILLISECONDS
                )
                comparisons.append(Comparison(stage, rank, old, new, old + margin))
    return comparisons


def _quiet_time(rounds: list[Round], stage: str, rank: int) -> tuple[float, float]:
    """The lower quartile over rounds of a percentile, and that estimate's standard error by resampling."""
    values = np.array([np.percentile(each[stage], rank) for each in rounds])
    resampled = np.random.default_rng(0).choice(values, (200, len(values)))
    return float(np.quantile(values, 0.25)), float(np.quantile(resampled, 0.25, axis=1).std())
