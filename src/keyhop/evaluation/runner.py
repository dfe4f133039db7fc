"""Running a benchmark's variants in worker processes, and keeping what they write."""

import logging
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from keyhop.bundle import read_manifest
from keyhop.errors import KeyhopError
from keyhop.evaluation.orders import Order, Receipt, Setup, Worker
from keyhop.evaluation.variants import FRAME, SetupName, Variant
from keyhop.files import fingerprint, replacing, sha256_of, writing

log = logging.getLogger(__name__)

OUTCOME_NAME = "timing.json"


class MissingPeerError(KeyhopError):
    pass


class Outcome(BaseModel):
    results: list[Path]
    device: str
    seconds: float
    start_up_seconds: float = 0
    """The part of them that does not grow with the frames."""
    megabytes: float | None = None
    detector_seconds: list[float] = []
    conditions: str = ""
    """A fingerprint of all that it must share with a run that resumes from it."""


class Runner:
    """Close it when done. Outcomes are copied to `keep`, and with `resume` are first looked for there."""

    def __init__(
        self, videos: list[Path], setups: Mapping[SetupName, Setup], keep: Path | None, *, resume: bool
    ) -> None:
        self.videos = videos
        self._setups = setups
        self._keep = keep
        self._resume = resume
        self._stack = ExitStack()
        self._scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self._lasting: dict[bool, Worker] = {}
        self._devices: dict[Setup, str] = {}

    def close(self) -> None:
        self._stack.close()

    def run(self, variants: Sequence[Variant], stored: Sequence[Path] = ()) -> list[Outcome]:
        """Several share one process and its detector. A replay needs `frame` mode's `stored` results."""
        names = "; ".join(variant.name for variant in variants)
        kept = [outcome for variant in variants if (outcome := self._kept(variant, variants))]
        if len(kept) == len(variants):
            log.info("Keeping %s", names)
            return kept
        log.info("Running %s", names)
        results = [
            [self._scratch / f"{_folder_name(variant)}-{video}.jsonl" for video in range(len(self.videos))]
            for variant in variants
        ]
        order = self._order(variants, results=results, stored=stored)
        outcomes = [self._replay(order)] if variants[0].replayed else self._run_fresh(order)
        for variant, outcome in zip(variants, outcomes, strict=True):
            self._store(variant, variants, outcome)
        return outcomes

    def concurrent_rate(self, variant: Variant, seconds: float) -> float:
        log.info("Running cameras in %s mode", variant.mode)
        return self._ask_lasting(self._order([variant], load_seconds=seconds)).rate

    def load_once(self, name: SetupName) -> str:
        """Gives the device. A first load may also test and compile the model, which no row should pay for."""
        if (setup := self._setups[name]) not in self._devices:
            with closing(Worker()) as worker:
                self._devices[setup] = worker.ask(Order(variants=[FRAME], setup=setup)).device
        return self._devices[setup]

    def _order(self, variants: Sequence[Variant], **fields: object) -> Order:
        setup = self._setups[variants[0].setup]
        return Order.model_validate({"variants": variants, "setup": setup, "videos": self.videos, **fields})

    def _run_fresh(self, order: Order) -> list[Outcome]:
        """One variant alone is timed whole, start-up and decoding included."""
        if len(order.variants) == 1:
            self.load_once(order.variants[0].setup)
        with closing(Worker()) as worker:
            receipt = worker.ask(order)
            whole = worker.finish()
        if len(order.variants) > 1:
            pairs = zip(order.results, receipt.seconds, strict=True)
            return [Outcome(results=paths, device=receipt.device, seconds=spent) for paths, spent in pairs]
        return [
            Outcome(
                results=order.results[0],
                device=receipt.device,
                seconds=whole,
                start_up_seconds=whole - receipt.seconds[0],
                megabytes=receipt.megabytes,
                detector_seconds=receipt.detector_seconds,
            )
        ]

    def _replay(self, order: Order) -> Outcome:
        receipt = self._ask_lasting(order)
        if receipt.missing:
            raise MissingPeerError(receipt.missing)
        return Outcome(results=order.results[0], device=receipt.device, seconds=receipt.seconds[0])

    def _ask_lasting(self, order: Order) -> Receipt:
        """Where start-up is not timed, one worker does all of keyhop's orders and one all the peers'."""
        peers = order.variants[0].peer is not None
        if peers not in self._lasting:
            self._lasting[peers] = self._stack.enter_context(closing(Worker(peers=peers)))
        return self._lasting[peers].ask(order)

    def _store(self, variant: Variant, together: Sequence[Variant], outcome: Outcome) -> None:
        if not self._keep:
            return
        record = self._keep / _folder_name(variant) / OUTCOME_NAME
        with writing(record):
            record.unlink(missing_ok=True)  # First, so that it never describes another run's results.
        for path, target in zip(outcome.results, self._results_beside(record), strict=True):
            with replacing(target) as draft:
                shutil.copyfile(path, draft)
        outcome.conditions = self._conditions(variant, together)
        with replacing(record) as draft:
            draft.write_text(outcome.model_copy(update={"results": []}).model_dump_json(), encoding="utf-8")

    def _kept(self, variant: Variant, together: Sequence[Variant]) -> Outcome | None:
        if self._keep and self._resume:
            record = self._keep / _folder_name(variant) / OUTCOME_NAME
            with suppress(OSError, ValidationError):
                outcome = Outcome.model_validate_json(record.read_bytes())
                outcome.results = self._results_beside(record)
                whole = all(path.is_file() for path in outcome.results)
                if whole and outcome.conditions == self._conditions(variant, together):
                    return outcome
        return None

    def _results_beside(self, record: Path) -> list[Path]:
        return [record.with_name(f"{video.stem}.jsonl") for video in self.videos]

    def _conditions(self, variant: Variant, together: Sequence[Variant]) -> str:
        setup = self._setups[variant.setup]
        manifest = read_manifest(setup.bundle).model_dump_json()
        return fingerprint(list(together), self._footage, manifest, setup.backend, setup.precision)

    @cached_property
    def _footage(self) -> list[tuple[str, str]]:
        return [(video.stem, sha256_of(video)) for video in self.videos]


def _folder_name(variant: Variant) -> str:
    return re.sub(r"\W+", "-", variant.name)
