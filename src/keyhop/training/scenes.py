"""Scenes: staged shots, encoded and decoded again, so that training sees the motion that the runtime will."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from joblib import Parallel, delayed
from safetensors.numpy import load_file, save_file
from tqdm import tqdm

from keyhop.boxes import grown
from keyhop.files import replacing
from keyhop.training.staging import CANVAS, stage
from keyhop.training.teacher import Excerpt
from keyhop.video.estimator import MotionEstimator
from keyhop.video.motion import Motion
from keyhop.video.reader import VideoReader

SCENE_FRAMES = 11
# As a camera sends it (twice as often), with B-frames and several references, and with no vectors.
_CAMERA = {"preset": "veryfast", "bf": "0", "refs": "1"}
ENCODINGS = (
    _CAMERA,
    _CAMERA,
    {"preset": "veryfast", "bf": "3", "refs": "3"},
    {"preset": "ultrafast", "g": "1"},
)


@dataclass(frozen=True)
class Scene:
    """The frames of a `Shot`, as the memory network sees them. `motions[n]` leads from frame n to n + 1."""

    glances: np.ndarray
    motions: list[Motion]
    boxes: np.ndarray
    scores: np.ndarray
    pasted: np.ndarray

    @classmethod
    def load(cls, path: Path, *, backwards: bool) -> "Scene":
        stored = load_file(path)
        order = slice(None, None, -1 if backwards else 1)
        fields = stored["fields"].astype(np.float32)[order, order]
        steps = zip(pairwise(stored["greys"][order]), fields, strict=True)
        motions = [Motion.along(*greys, *both_ways) for greys, both_ways in steps]
        glances, boxes, scores = (stored[name][order] for name in ("glances", "boxes", "scores"))
        return cls(glances, motions, boxes, scores, stored["pasted"])


def make_scenes(excerpts: list[Excerpt], folder: Path, count: int, seed: int) -> list[Path]:
    """Each scene has a seed of its own, so a run that resumes makes the same ones."""
    paths = [folder / f"{number:05}.safetensors" for number in range(count)]
    cloths = _cloths(np.random.default_rng(seed), excerpts)
    # A video's weight grows slowly with its length and its objects, so that no one video takes over.
    parts = Counter(excerpt.video for excerpt in excerpts)
    weights = np.array([_richness(excerpt) / parts[excerpt.video] for excerpt in excerpts])

    def make(number: int) -> None:
        random = np.random.default_rng([seed, number])
        _make_scene(
            random, excerpts[random.choice(len(excerpts), p=weights / weights.sum())], cloths, paths[number]
        )

    missing = [number for number, path in enumerate(paths) if not path.exists()]
    made = Parallel(n_jobs=-1, prefer="threads", return_as="generator")(map(delayed(make), missing))
    for _ in tqdm(made, "Making scenes", count, initial=count - len(missing), disable=None):
        pass
    return paths


def _richness(excerpt: Excerpt) -> float:
    sure_objects = np.mean([(found.scores > 0.9).sum() for found in excerpt.objects])
    return float(np.sqrt(len(excerpt) * (0.2 + min(sure_objects, 5))))


def _cloths(random: np.random.Generator, excerpts: list[Excerpt], count: int = 200) -> list[np.ndarray]:
    """Patches for puppets to wear: the middles of real objects, or of the picture where there are none."""
    cloths = []
    for choice in random.integers(len(excerpts), size=count):
        position = int(random.integers(len(excerpts[choice])))
        picture = excerpts[choice].picture(position)
        boxes = [*excerpts[choice].objects[position].boxes[:3], np.array([0.2, 0.2, 0.8, 0.8])]
        box = grown(boxes[random.integers(len(boxes))], 0.7).clip(0, 0.98)
        left, top, right, bottom = (box * (picture.shape[1::-1] * 2)).astype(int)
        cloths.append(picture[top : bottom + 2, left : right + 2].copy())
    return cloths


def _make_scene(random: np.random.Generator, excerpt: Excerpt, cloths: list[np.ndarray], path: Path) -> None:
    shot = stage(random, excerpt, SCENE_FRAMES, cloths)
    options = {**ENCODINGS[random.integers(len(ENCODINGS))], "crf": str(random.integers(18, 30))}
    estimator = MotionEstimator()
    with tempfile.TemporaryDirectory() as scratch:
        clip = Path(scratch) / "shot.mp4"
        _encode(shot.pictures, clip, options)
        with VideoReader(clip) as reader:
            observations = [estimator.observe(frame, CANVAS) for frame in reader]
    motions = [observation.motion for observation in observations if observation.motion]
    arrays = {
        "glances": np.stack([observation.glance for observation in observations]),
        "greys": np.stack([motions[0].before, *(motion.after for motion in motions)]),
        "fields": np.array([(motion.behind, motion.ahead) for motion in motions], np.float16),
        "boxes": shot.boxes,
        "scores": shot.scores,
        "pasted": shot.pasted,
    }
    with replacing(path) as draft:
        save_file(arrays, draft)


def _encode(pictures: list[np.ndarray], clip: Path, options: dict[str, str]) -> None:
    with av.open(clip, "w") as container:
        stream = container.add_stream("libx264", 25, options, width=CANVAS.width, height=CANVAS.height)
        stream.codec_context.thread_count = 1
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
