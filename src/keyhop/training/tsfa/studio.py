"""Making many shots from a set of videos, each kept as a file so that a kill loses none."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from joblib import Parallel, delayed
from safetensors.torch import load_file, save_file
from tqdm import tqdm

from keyhop.files import replacing
from keyhop.models.detr import Detr
from keyhop.training.tsfa.degrade import degrade
from keyhop.training.tsfa.filming import Reel, film, replay
from keyhop.training.tsfa.shots import SHOT_FRAMES, Shots, gather_cutouts, make_shot
from keyhop.video.geometry import Size


@dataclass(frozen=True)
class Studio:
    detr: Detr
    videos: Sequence[Sequence[Reel]]
    canvas: Size
    span: int
    seed: int
    plain: bool = False
    """Show the videos as they are, neither filmed again nor spoiled."""

    def cutouts(self, count: int) -> list[np.ndarray]:
        random = np.random.default_rng(self.seed)
        return gather_cutouts(random, self.detr, [self._any_reel(random) for _ in range(count)])

    def shoot(self, number: int, cutouts: Sequence[np.ndarray], folder: Path) -> Path:
        """Each shot has a seed of its own, so a run that resumes makes the same ones."""
        path, random = folder / f"{number:05}.safetensors", np.random.default_rng([self.seed, number])
        if not path.exists():
            reel = self._any_reel(random)
            if self.plain:
                pictures = spoiled = [
                    cv2.resize(each, self.canvas) for each in replay(random, reel, SHOT_FRAMES)
                ]
            else:
                pictures = film(random, reel, cutouts, self.canvas, SHOT_FRAMES)
                spoiled = degrade(random, pictures)
            shot = make_shot(self.detr, pictures, spoiled, self.span)
            with replacing(path) as draft:
                save_file(shot._asdict(), draft)
        return path

    def shots(self, count: int, cutouts: Sequence[np.ndarray], folder: Path) -> Shots:
        # On a CPU the detector already takes every core.
        threads = Parallel(
            n_jobs=-1 if self.detr.mean.is_cuda else 1, prefer="threads", return_as="generator"
        )
        made = threads(delayed(self.shoot)(number, cutouts, folder) for number in range(count))
        return load_shots(
            list(tqdm(made, f"Making {folder.name} shots", count, disable=None)), self.detr.mean.device
        )

    def _any_reel(self, random: np.random.Generator) -> Reel:
        """A video's weight grows slowly with its length, so that no one video takes over."""
        weights = np.sqrt([sum(map(len, reels)) for reels in self.videos])
        reels = self.videos[random.choice(len(weights), p=weights / weights.sum())]
        return reels[int(random.integers(len(reels)))]


def load_shots(paths: Sequence[Path], device: torch.device) -> Shots:
    """On the device, if that leaves it half of its free memory."""
    if (
        device.type == "cuda"
        and 2 * sum(path.stat().st_size for path in paths) > torch.cuda.mem_get_info()[0]
    ):
        device = torch.device("cpu")
    columns = {
        name: each.new_empty((len(paths), *each.shape[1:]), device=device)
        for name, each in load_file(paths[0]).items()
    }
    for number, path in enumerate(paths):
        for name, each in load_file(path).items():
            columns[name][number] = each[0]
    return Shots(**columns)
