"""The CPU's share of a frame in fast mode, outside the networks, against the bare decoding of that frame.

    python benchmarks/frame_cost.py camera-h264.mp4 camera-hevc.mp4 --bundle BUNDLE

Each network runs once, and from then on its answer is replayed, so what is left is what a GPU box's CPU
does. Times are the CPU time of all threads. Only the scaling of key frames for the detector is left out
of the total: their other work, such as linking tracks, is shared among all frames. Bare decoding
is a PyAV loop with as many threads as keyhop gives that decoder. Use clips of 500 frames or more.
"""

import argparse
import copy
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import numpy as np

from keyhop import Pipeline
from keyhop.backends import Backend
from keyhop.daemon.backlog import Arrival
from keyhop.daemon.camera import Camera
from keyhop.daemon.config import CameraConfig, ModelConfig
from keyhop.daemon.model import Model
from keyhop.daemon.scene import Scene
from keyhop.daemon.sinks import Sinks
from keyhop.daemon.store import Store
from keyhop.daemon.view import ViewWatch
from keyhop.options import RunOptions
from keyhop.runtime import streams
from keyhop.runtime.memory import MemoryCarrier
from keyhop.runtime.report import Reporter
from keyhop.runtime.scheduler import AdaptiveScheduler
from keyhop.runtime.tracks import Tracks
from keyhop.video.decoder import Decoder
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.motion import Motion
from keyhop.video.opening import open_file

KEY_SCALING = "(key frames)"
STAGES = {
    "glance": [(Frame, "glance")],
    "motion": [(MotionEstimator, "measure"), (Motion, "reversed"), (AdaptiveScheduler, "is_cut")],
    "carry": [(MemoryCarrier, "__init__"), (MemoryCarrier, "step")],
    "tracks": [(Tracks, "link"), (streams, "blend"), (streams, "path_overlaps")],
    "report": [(Reporter, "report")],
    "events": [(ViewWatch, "is_moving"), (Scene, "update")],
    KEY_SCALING: [(Frame, "rgb")],
}

Job = Callable[[], int]
"""Goes through a video, and gives its number of frames."""


class Replay:
    """A backend that answers each graph as it did the first time that it had inputs of that size."""

    def __init__(self, real: Backend, objects: int | None) -> None:
        self.device, self.most_batch = "replay", lambda graph: 1
        self.upload = self.fetch = np.array
        self._real = real
        self._objects = objects
        self._answers: dict[object, dict[str, np.ndarray]] = {}

    def run(self, graph: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        kind = (graph, inputs.get("mask", next(iter(inputs.values()))).shape)
        if kind not in self._answers:
            self._answers[kind] = self._record(graph, inputs)
        # Boxes follow the motion, and do not jump back to where they were recorded.
        return self._answers[kind] | ({"boxes": inputs["proposals"]} if graph == "refine" else {})

    def wait(self) -> None:
        """Nothing runs."""

    def _record(self, graph: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if graph == "detector" and self._objects is not None:
            return _grid_of_objects(self._objects)
        return {name: self._real.fetch(tensor) for name, tensor in self._real.run(graph, **inputs).items()}


def _grid_of_objects(count: int) -> dict[str, np.ndarray]:
    side = math.isqrt(count) + 1
    corners = np.column_stack(np.divmod(np.arange(count), side))
    return {
        "boxes": (np.hstack([corners + 0.1, corners + 0.9]) / side).astype(np.float32)[None],
        "scores": np.full((1, count), 0.95, np.float32),
        "labels": np.ones((1, count), np.int32),
    }


def decode(video: Path, *, threads: bool) -> int:
    with av.open(str(video)) as container:
        codec = container.streams.video[0].codec_context
        codec.thread_type, codec.thread_count = "AUTO", 0 if threads else 1
        return sum(1 for _ in container.decode(video=0))


def _is_threaded(video: Path) -> bool:
    with open_file(video) as container:
        return Decoder(container, lambda *_: None, vectors=True).stream.codec_context.thread_count != 1


def detect(pipeline: Pipeline, video: Path, *, lookahead: bool) -> int:
    return sum(bool(result.to_json()) for result in pipeline.run(video, RunOptions("fast", lookahead)))


def watch(model: Model, store: Store, video: Path) -> int:
    """A daemon's camera, which is handed its packets as fast as it takes them."""
    camera = Camera(video.stem, CameraConfig(url="rtsp://unused"), model, store, Sinks(store))
    with open_file(video) as container:
        decoder = Decoder(container, lambda *_: None, vectors=True, live=True)
        # Stamped as if they came at the video's rate, since some of a camera's work goes by the clock.
        arrived_at = 0.0
        for packet in container.demux(decoder.stream):
            arrived_at = max(arrived_at + 1 / decoder.rate, time.monotonic())
            camera._decode(Arrival(decoder, packet if packet.size else None, arrived_at, time.time()))
    return camera.status.results


@contextmanager
def timed_stages(stages: Iterable[str]) -> Iterator[Counter[str]]:
    seconds: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            started = time.thread_time()
            outcome = function(*arguments, **named)
            seconds[stage] += time.thread_time() - started
            return outcome

        return call

    with ExitStack() as stack:
        for stage in stages:
            for owner, name in STAGES[stage]:
                stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        yield seconds


def cost(job: Job, stages: Iterable[str] = (KEY_SCALING,)) -> dict[str, float]:
    """Milliseconds a frame."""
    with timed_stages(stages) as seconds:
        started = time.process_time()
        frames = job()
        total = time.process_time() - started - seconds[KEY_SCALING]
    return {"total": 1000 * total / frames} | {stage: 1000 * seconds[stage] / frames for stage in STAGES}


def print_costs(jobs: dict[str, tuple[Job, Job]], rounds: int) -> None:
    """Each round decodes beside each job, so that a change of the machine's pace cancels in the ratio."""
    print(f"{'ms a frame':22}", *(f"{name:>7}" for name in ("ratio", "bare", "total", *STAGES)))
    for name, (bare, job) in jobs.items():
        job()
        pairs = [(cost(bare)["total"], cost(job)["total"]) for _ in range(rounds)]
        medians = np.median([(total / decoding, decoding, total) for decoding, total in pairs], axis=0)
        _, *stages = cost(job, STAGES).values()  # Apart, since timing each stage has its own cost.
        print(f"{name:22}", *(f"{value:7.2f}" for value in (*medians, *stages)))


def print_scaling(jobs: dict[str, Job], most_streams: int) -> None:
    counts = sorted({most_streams, *(2**power for power in range(most_streams.bit_length()))})
    print(f"{'frames a second (cores)':23}", *(f"{f'{count} at once':>12}" for count in counts))
    for name, job in jobs.items():
        print(f"{name:23}", *(_throughput(job, count) for count in counts))


def _throughput(job: Job, count: int) -> str:
    with ThreadPoolExecutor(count) as pool:
        started, computed = time.perf_counter(), time.process_time()
        frames = sum(future.result() for future in [pool.submit(job) for _ in range(count)])
        seconds = time.perf_counter() - started
    return f"{frames / seconds:6.0f} ({(time.process_time() - computed) / seconds:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("videos", nargs="+", type=Path)
    add("--bundle", type=Path, help="default: the default model's")
    add("--objects", type=int, help="this many confident boxes (default: the detector's, in the first frame)")
    add("--rounds", type=int, default=5, help="the median is printed (default %(default)s)")
    add("--streams", type=int, default=2 * (os.cpu_count() or 1), help="the most at once; 0 for no scaling")
    parsed = parser.parse_args()

    real = Pipeline(bundle=parsed.bundle)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder), capacity=1000)
        for video in parsed.videos:
            pipeline = copy.copy(real)
            pipeline.backend = Replay(real.backend, parsed.objects)
            as_file = partial(decode, video, threads=_is_threaded(video))
            as_camera = partial(decode, video, threads=False)
            jobs = {
                "detect": (as_file, partial(detect, pipeline, video, lookahead=True)),
                "detect --no-lookahead": (as_file, partial(detect, pipeline, video, lookahead=False)),
                "a daemon's camera": (
                    as_camera,
                    partial(watch, Model(pipeline, ModelConfig()), store, video),
                ),
            }
            print(f"\n{video.name}")
            print_costs(jobs, parsed.rounds)
            if parsed.streams:
                whole = {name: job for name, (_, job) in jobs.items()}
                print_scaling({"bare, on one thread": as_camera, **whole}, parsed.streams)


if __name__ == "__main__":
    main()
