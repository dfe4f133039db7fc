"""Which rows a benchmark runs, and the figures that it draws from them."""

import logging
import os
from dataclasses import dataclass, field
from statistics import fmean

from keyhop.evaluation import cameras, variants
from keyhop.evaluation.bench import Bench, Row
from keyhop.evaluation.cameras import Capacity
from keyhop.evaluation.runner import MissingPeerError, Runner
from keyhop.evaluation.sweep import LONGER, PEERS, cheapest_match, sweep
from keyhop.evaluation.variants import FAST, FRAME, LIVE, Variant
from keyhop.options import Mode
from keyhop.video.reader import VideoReader

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    mode: Mode
    preset: bool = False
    curves: bool = False
    peers: bool = False
    ablation: bool = False
    reference: bool = False
    second_bundle: bool = False
    camera_rate: float | None = None
    """By default, the videos' own."""


@dataclass(frozen=True)
class Ratio:
    """Of two whole processes."""

    row: str
    device: str
    against: str
    against_device: str
    speedup: float
    ap50_share: float | None

    @classmethod
    def of(cls, row: Row, against: Row) -> "Ratio":
        share = row.ap50 / against.ap50 if against.ap50 else None
        return cls(row.name, row.device, against.name, against.device, against.seconds / row.seconds, share)


@dataclass(frozen=True)
class EqualAccuracy:
    """Fast mode without look-ahead, against the cheapest peer that has its AP50."""

    interval: int | None
    ap50: float
    seconds: float
    peer: str
    peer_interval: float
    peer_seconds: float
    cost_ratio: float
    at_least: bool
    """The peer still had that AP50 at the longest interval tried, and might have it for less."""

    @property
    def cost(self) -> str:
        return f"{'at least ' * self.at_least}{self.cost_ratio:.2f}"

    @classmethod
    def of(cls, ours: Row, rows: list[Row]) -> "EqualAccuracy | None":
        """The first of `rows` is `frame` mode's."""
        if not (match := cheapest_match(rows[0], rows, ours.ap50)):
            return None
        theirs = (match.peer, match.interval, match.seconds)
        ratio = ours.seconds / match.seconds
        return cls(ours.interval, ours.ap50, ours.seconds, *theirs, ratio, match.interval >= LONGER[-1])


@dataclass
class Findings:
    setting: str
    rows: list[Row] = field(default_factory=list)
    bytetrack_idf1: float | None = None
    ratios: list[Ratio] = field(default_factory=list)
    equal_accuracy: EqualAccuracy | None = None
    """At the default settings."""
    equal_accuracy_by_interval: list[EqualAccuracy] = field(default_factory=list)
    replay_errors: dict[str, dict[str, float]] = field(default_factory=dict)
    """Of each row that ran both ways: the replay's share of the whole time, and its gain in AP50."""
    cameras: list[Capacity] = field(default_factory=list)
    advice: str | None = None
    missing_peers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def compare(runner: Runner, plan: Plan) -> Findings:
    """Whole processes go first, while no other worker holds the device's memory."""
    accurate = plan.mode == "accurate"
    bench = Bench(runner, variants.accurate_ablations() if accurate and plan.ablation else [])
    truth = "labels" if bench.labelled else "frame mode's boxes"
    findings = Findings(f"{bench.device}, {os.cpu_count()} cores. Accuracy against {truth}.")
    live = _run_whole(bench, runner, plan, findings)
    if plan.mode == "fast" and not plan.preset:
        _run_replayed(bench, plan, findings)
    if plan.peers:
        _run_peers(bench, findings)
    if not plan.ablation:
        _run_cameras(bench, runner, plan, live, findings)
    findings.rows, findings.bytetrack_idf1 = list(bench.rows.values()), bench.bytetrack_idf1()
    return findings


def _run_whole(bench: Bench, runner: Runner, plan: Plan, findings: Findings) -> Row:
    """Gives the row that is most like a live camera in the chosen mode."""
    default = {"fast": FAST, "accurate": variants.ACCURATE, "frame": FRAME}[plan.mode]
    frame, row = bench.measure(FRAME), bench.measure(default)
    live = bench.measure(LIVE) if plan.mode == "fast" and not plan.preset else row
    if plan.mode == "fast":
        findings.ratios.append(Ratio.of(row, frame))
    reference = frame
    if plan.reference and runner.load_once("reference") != frame.device:
        reference = bench.measure(variants.REFERENCE)
        findings.ratios.append(Ratio.of(row, reference))
    elif plan.reference:
        findings.notes.append("The reference is what frame mode already ran on, so it ran once.")
    if plan.second_bundle:
        findings.ratios.append(Ratio.of(bench.measure(variants.SECOND), reference))
    return live


def _run_replayed(bench: Bench, plan: Plan, findings: Findings) -> None:
    speedup = min(bench.rows[variant].speedup for variant in (FAST, LIVE))
    # Rounded down, so that a baseline's detector runs alone cost at least what all of fast mode does.
    wanted = variants.baselines(interval=max(1, int(speedup)))
    wanted += variants.curves() * (plan.curves or plan.peers) + variants.baseline_curves() * plan.curves
    for variant in wanted + variants.ablations() * plan.ablation:
        bench.measure(variant)
    for variant in (FAST, LIVE):
        if replay := bench.rows.get(variants.replayed(lookahead=variant.lookahead)):
            whole = bench.rows[variant]
            errors = {"time_share": replay.seconds / whole.seconds, "ap50_gain": replay.ap50 - whole.ap50}
            findings.replay_errors[whole.name] = errors


def _run_peers(bench: Bench, findings: Findings) -> None:
    frame, ours = bench.rows[FRAME], bench.measure(variants.replayed())
    for peer in PEERS:
        try:
            findings.notes += sweep(
                lambda interval: bench.measure(variants.replayed(peer=peer, interval=interval)),  # noqa: B023
                frame,
                list(bench.rows.values()),
                ours.ap50,
            )
        except MissingPeerError as error:
            log.warning("  %s", error)
            findings.missing_peers[peer] = str(error)
    if len(findings.missing_peers) == len(PEERS):
        return
    rows = list(bench.rows.values())
    findings.equal_accuracy = EqualAccuracy.of(ours, rows)
    if not findings.equal_accuracy:
        findings.notes.append(f"No peer reaches keyhop's AP50 of {ours.ap50:.1f}, and nor does frame mode.")
    fixed = (EqualAccuracy.of(row, rows) for row in rows if row.series == ours.series and row.interval)
    findings.equal_accuracy_by_interval = list(filter(None, fixed))


def _run_cameras(bench: Bench, runner: Runner, plan: Plan, live: Row, findings: Findings) -> None:
    camera_rate = plan.camera_rate or _mean_rate(runner)
    for mode in dict.fromkeys([FRAME.mode, plan.mode]):
        # Rounded down, so that the trial has no fewer key frames than the videos had.
        interval = int(1 / live.key_share) if mode == "fast" else None
        rate = runner.concurrent_rate(Variant(mode=mode, interval=interval), cameras.LOAD_SECONDS)
        findings.cameras.append(Capacity(mode, rate, camera_rate, int(rate / camera_rate)))
    findings.advice = cameras.advice(findings.cameras, bench.detector_seconds)


def _mean_rate(runner: Runner) -> float:
    rates = []
    for video in runner.videos:
        with VideoReader(video, vectors=False, warn=False) as reader:
            rates.append(reader.rate)
    return fmean(rates)
