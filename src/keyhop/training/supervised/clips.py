"""Training clips. Each follows from the seed and its number alone, so any process can make any of them."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch.utils.data import Dataset

from keyhop.boxes import iou
from keyhop.errors import KeyhopError
from keyhop.input_sizes import preset_sizes
from keyhop.models.presets import PresetConfig, TrainingClip
from keyhop.training.supervised.recipe import Stage
from keyhop.training.supervised.reels import Library, Reel, clip_starts
from keyhop.video.estimator import MotionEstimator
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size
from keyhop.video.motion import Motion

SUPPORT_RANGE = 9
"""TSFA trains on support frames from up to this far either side."""
LEAST_SIDE = 1.0


class Clips(Dataset):
    """One stage's. It is indexed by the numbers of the clips that go through the network together."""

    def __init__(self, library: Library, stage: Stage, config: PresetConfig, seed: tuple[int, int]) -> None:
        self._sizes, self._flip, self._seed = preset_sizes(config), stage.flip, seed
        self._frames = stage.clip_frames(config)
        self._has_motion = config.architecture == "mmnet" and self._frames > 1
        self._reels: list[Reel] = []
        starts = []
        for source in stage.data:
            reels = library.reels(source, config.labels)
            own = clip_starts(reels, source, spacing=self._frames if self._has_motion else 1)
            starts.append(own + np.array([len(self._reels), 0]))
            self._reels += reels
        self._starts = np.concatenate(starts)
        self.steps = stage.steps or math.ceil((stage.epochs or 0) * len(self) / stage.batch)

    def __len__(self) -> int:
        """The clips of an epoch."""
        return len(self._starts)

    def __getitem__(self, numbers: range) -> TrainingClip | KeyhopError:
        try:
            return self.batch(numbers)
        except KeyhopError as error:
            return error  # Raised in a worker, it would reach the user wrapped in a traceback.

    def batch(self, numbers: range) -> TrainingClip:
        drawn = [self._draw(number) for number in numbers]
        size = drawn[0][0][0].view.closest_shape(self._sizes)
        tables = [[_scaled(*each, size) for each in zip(*clip, strict=True)] for clip in drawn]
        boxes, labels = (
            [[torch.from_numpy(table[column].copy()) for table in frames] for frames in tables]
            for column in ("box", "class")
        )
        images = np.array([[frame.rgb(size) for frame in frames] for frames, _ in drawn])
        clip = TrainingClip(torch.from_numpy(images), boxes, labels)
        if self._has_motion:
            motions = [_motions(frames, size) for frames, _ in drawn]
            fields = np.array([[motion.behind.transpose(2, 0, 1) for motion in each] for each in motions])
            residuals = np.array([[motion.residual[None] for motion in each] for each in motions])
            return clip._replace(fields=torch.from_numpy(fields), residuals=torch.from_numpy(residuals))
        if self._frames > 1:
            return clip._replace(motion_iou=torch.tensor([_motion_iou(*frames[:2]) for frames in tables]))
        return clip

    def _draw(self, number: int) -> tuple[list[Frame], list[np.ndarray]]:
        """A clip's frames, and each one's boxes in displayed pixels."""
        epoch, place = divmod(number, len(self))
        which, start = self._starts[_shuffled(len(self), (*self._seed, 0, epoch))[place]].tolist()
        reel, random = self._reels[which], np.random.default_rng([*self._seed, 1, number])
        positions = self._positions(reel, start, random)
        frames, tables = reel.footage.read(positions), [reel.boxes_at(each).copy() for each in positions]
        for table in tables if reel.stills else ():
            table["track"] = -1
        if self._flip and random.random() < 0.5:
            frames = [
                replace(each, view=replace(each.view, mirror_x=not each.view.mirror_x)) for each in frames
            ]
            for frame, table in zip(frames, tables, strict=True):
                table["box"][:, [0, 2]] = frame.view.displayed.width - table["box"][:, [2, 0]]
        return frames, tables

    def _positions(self, reel: Reel, start: int, random: np.random.Generator) -> list[int]:
        if reel.stills or self._frames == 1:
            return [start] * self._frames
        if self._has_motion:
            # Shifted, so that any frame can be a key frame. A video that is too short repeats its last.
            start = max(
                0,
                min(
                    start - int(random.integers(self._frames)) + self._frames // 2, reel.length - self._frames
                ),
            )
            return [min(start + step, reel.length - 1) for step in range(self._frames)]
        near = range(max(0, start - SUPPORT_RANGE), min(reel.length, start + SUPPORT_RANGE + 1))
        return [start, *random.choice(near, self._frames - 1).tolist()]


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def _scaled(frame: Frame, table: np.ndarray, size: Size) -> np.ndarray:
    table["box"] = (table["box"] / frame.view.displayed.box_scale).clip(0, 1) * size.box_scale
    return table[(table["box"][:, 2:] - table["box"][:, :2] >= LEAST_SIDE).all(1)]


def _motions(frames: list[Frame], size: Size) -> list[Motion]:
    """Measured just as when the model runs."""
    estimator = MotionEstimator()
    observed = [estimator.observe(replace(frame, continues=True), size).motion for frame in frames]
    return [motion for motion in observed if motion]


def _motion_iou(first: np.ndarray, second: np.ndarray) -> float:
    """The mean IoU of the objects that are on both frames."""
    same = (first["track"][:, None] == second["track"]) & (second["track"] >= 0)
    same &= first["class"][:, None] == second["class"]
    return float(iou(first["box"][:, None], second["box"])[same].mean()) if same.any() else math.nan
