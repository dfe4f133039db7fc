"""`keyhop fit`: detect, stage scenes, train, and measure on held-back frames. Every stage resumes."""

import copy
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from keyhop.backends.pytorch import TorchBackend
from keyhop.errors import KeyhopError
from keyhop.evaluation.agreement import f1_scores, match_counts
from keyhop.evaluation.baselines import ShiftCarrier
from keyhop.files import cache_folder, fingerprint, sha256_of
from keyhop.layout import is_preset
from keyhop.models.mmnet import MMNet, load_mmnet, save_mmnet, untrained_mmnet
from keyhop.models.sources import temporal_sources
from keyhop.options import FitOptions
from keyhop.pipeline import Pipeline
from keyhop.runtime.memory import MemoryCarrier, StartCarrier
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.runtime.scheduler import FixedScheduler
from keyhop.runtime.streams import FastStream
from keyhop.training.checks import NOT_FOR_PRESETS
from keyhop.training.loop import train
from keyhop.training.scenes import make_scenes
from keyhop.training.teacher import Excerpt, label_video, replayed, require_enough_frames, teacher_key
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size

MOST_SCENES = 4000
SCRATCH_RATE = 2e-3
TUNING_RATE = 5e-4
HELD_BACK_INTERVAL = 8


def fit(
    pipeline: Pipeline, weights: Path, videos: list[Path], output: Path, options: FitOptions
) -> dict[str, tuple[float, float]]:
    """Train on from `weights`. Return `f1_scores` on held-back frames for each contender, ours last."""
    if is_preset(pipeline.bundle.manifest.architecture):
        raise KeyhopError(NOT_FOR_PRESETS)
    start = untrained_mmnet(options.seed) if options.from_scratch else load_mmnet(weights)
    videos = list(dict.fromkeys(videos))
    excerpts = [excerpt for video in videos for excerpt in label_video(pipeline, video, options.frames)]
    for excerpt in excerpts:
        require_enough_frames(excerpt.video, len(excerpt))
    training, held_back = zip(*(excerpt.split() for excerpt in excerpts), strict=True)
    if not any((found.scores >= CONFIDENT).any() for excerpt in training for found in excerpt.objects):
        raise KeyhopError("The detector finds no objects in these videos. Give video that shows some.")

    origin = None if options.from_scratch else sha256_of(weights)
    teachers = [teacher_key(pipeline, video) for video in videos]
    work = (
        cache_folder() / "fits" / fingerprint(teachers, origin, options.steps, options.frames, options.seed)
    )
    scenes = make_scenes(list(training), work / "scenes", min(MOST_SCENES, options.steps), options.seed)
    network = copy.deepcopy(start)
    rate = SCRATCH_RATE if options.from_scratch else TUNING_RATE
    train(
        network,
        scenes,
        work / "checkpoint.safetensors",
        steps=options.steps,
        peak_rate=rate,
        seed=options.seed,
    )
    save_mmnet(network, output)

    contenders: dict[str, StartCarrier] = {"motion alone": ShiftCarrier}
    if not options.from_scratch:
        contenders["starting weights"] = _memory_carrier(start, pipeline)
    contenders["fitted weights"] = _memory_carrier(network, pipeline)
    counts = [
        _agreement(excerpt, frames, pipeline.bundle.sizes, list(contenders.values()))
        for excerpt, frames in tqdm(
            replayed(held_back), "Measuring", len(held_back), leave=False, disable=None
        )
    ]
    shutil.rmtree(work)
    return dict(zip(contenders, map(f1_scores, np.sum(counts, axis=0)), strict=True))


def _memory_carrier(network: MMNet, pipeline: Pipeline) -> StartCarrier:
    return partial(MemoryCarrier, TorchBackend(temporal_sources(network)), pipeline.bundle.manifest.slots)


def _agreement(
    excerpt: Excerpt, frames: Iterable[Frame], sizes: list[Size], carriers: list[StartCarrier]
) -> np.ndarray:
    """Each carrier's `match_counts` over the frames between key frames, with no look-ahead."""

    def teacher(frame: Frame) -> Objects:
        found = excerpt.objects[frame.index - excerpt.indices.start]
        return Objects.detected(found.boxes, found.scores, found.labels)

    streams = [
        FastStream(
            teacher, sizes, carrier, FixedScheduler(HELD_BACK_INTERVAL), MotionEstimator(), lookahead=False
        )
        for carrier in carriers
    ]
    counts = np.array([match_counts(Objects.none(), Objects.none()) for _ in streams])
    for frame in frames:
        for stream, total in zip(streams, counts, strict=True):
            for answer in stream.push(frame, stream.prepare(frame)):
                if not answer.key:
                    total += match_counts(answer.objects, teacher(answer.frame))
    return counts
