"""How many live cameras a mode holds, and whether fast mode is worth having."""

import copy
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import joblib

from keyhop.backends.shared import DEFAULT_BATCH, DEFAULT_DEADLINE, HeavyQueue, batch_seconds_within
from keyhop.evaluation.variants import Variant
from keyhop.options import Mode, RunOptions
from keyhop.pipeline import Pipeline

LOAD_SECONDS = 3.0
WORTHWHILE_GAIN = 1.25
"""What fast mode must multiply the cameras by, to be worth any accuracy."""


@dataclass(frozen=True)
class Capacity:
    mode: Mode
    frames_per_second: float
    """Of all cameras together."""
    camera_rate: float
    cameras: int


def stream_count(device: str) -> int:
    """Enough to keep every core busy while others wait for the detector, which on a GPU takes batches."""
    return joblib.cpu_count() + (2 if device.startswith("CPU") else 2 * DEFAULT_BATCH)


def concurrent_rate(pipeline: Pipeline, videos: list[Path], variant: Variant, seconds: float) -> float:
    """Frames a second of several streams that share the model as the daemon's cameras do.

    Each stream runs whole intervals, so that even a short trial has the right share of key frames.
    The first interval loads graphs and is not timed.
    """
    heavy = pipeline.bundle.manifest.heavy_graphs
    queue = HeavyQueue(pipeline.backend, heavy, batch_seconds=batch_seconds_within(DEFAULT_DEADLINE))
    shared = copy.copy(pipeline)
    shared.backend = queue.backend_for(variant.mode)
    options = RunOptions(variant.mode, lookahead=False, interval=variant.interval)
    streams = stream_count(pipeline.device)

    def camera(first: int) -> Generator[object, None, None]:
        for number in count(first):
            yield from shared.run(videos[number % len(videos)], options)

    def watch(frames: Generator[object, None, None], until: float) -> int:
        seen = 0
        while not seen or time.perf_counter() < until:
            seen += len(list(islice(frames, variant.interval or 1)))
        return seen

    with ExitStack() as stack:
        cameras = [stack.enter_context(closing(camera(first))) for first in range(streams)]
        threads = stack.enter_context(ThreadPoolExecutor(streams))
        list(threads.map(watch, cameras, [0] * streams))
        started = time.perf_counter()
        frames = sum(threads.map(watch, cameras, [started + seconds] * streams))
        return frames / (time.perf_counter() - started)


def advice(capacities: Sequence[Capacity], detector_seconds: float) -> str | None:
    """A warning, if fast mode gains too little. Rates decide, as counts of cameras are rounded."""
    rates = {each.mode: each.frames_per_second for each in capacities}
    if not {"fast", "frame"} <= rates.keys() or (gain := rates["fast"] / rates["frame"]) >= WORTHWHILE_GAIN:
        return None
    outcome = "is no faster" if gain < 1.005 else f"is only {gain - 1:.0%} faster"
    return (
        f"Your detector is so cheap ({1000 * detector_seconds:.1f} ms a frame) that fast mode {outcome} "
        "than running it on every frame. Frame mode is the better choice: use --mode frame."
    )
