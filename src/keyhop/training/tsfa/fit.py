"""`keyhop fit --mode accurate`: make shots, train, and settle the stride table. Every stage resumes."""

import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from tqdm import tqdm

from keyhop.errors import KeyhopError
from keyhop.export.recipe import Recipe
from keyhop.files import cache_folder, fingerprint, sha256_of
from keyhop.models.families.processing import load_own_detr
from keyhop.models.families.whole import runs_whole
from keyhop.models.tsfa import GAP, LONGEST_STRIDE, save_tsfa, tsfa_for, untrained_tsfa
from keyhop.options import DEFAULT_REACH, FitOptions
from keyhop.runtime.objects import CONFIDENT
from keyhop.training.descent import Descent
from keyhop.training.jpegs import packed
from keyhop.training.teacher import held_back_start, require_enough_frames
from keyhop.training.tsfa.loop import BATCHES, train
from keyhop.training.tsfa.review import Review, fair_bias
from keyhop.training.tsfa.studio import Studio
from keyhop.video.excerpts import choose_excerpts
from keyhop.video.geometry import Size
from keyhop.video.reader import VideoReader

WINDOWS_PER_SHOT = 120
MOST_SHOTS = 1500
MOST_CUTOUTS = 340
CHECKPOINT_STEPS = 25
SCRATCH_RATE = 2e-3
TUNING_RATE = 5e-4


def fit_tsfa(
    recipe: Recipe, videos: list[Path], output: Path, options: FitOptions
) -> dict[str, tuple[float, float]]:
    """Write the weights. Return `f1_scores` on held-back shots for each contender, the fitted one last."""
    if recipe.onnx or runs_whole(recipe.model):
        raise KeyhopError(
            f"The features of {recipe.model} cannot be read, so its accurate mode works on boxes alone and "
            "has nothing to fit. Leave out --mode accurate."
        )
    reels, shapes = zip(*(_read_reels(video, recipe.sizes, options.frames) for video in videos), strict=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    detr = load_own_detr(recipe.model).requires_grad_(False).to(device)
    start = None if options.from_scratch else tsfa_for(detr, recipe.tsfa_weights)
    if start and options.reach not in (None, start.sampling.reach):
        raise KeyhopError(f"The starting weights have a reach of {start.sampling.reach}. Add --from-scratch.")
    network = start or untrained_tsfa(
        detr.identity, detr.channels, options.reach or DEFAULT_REACH, options.seed
    )
    # Attention leaves many weights too small for a CPU to multiply at full speed.
    torch.set_flush_denormal(True)
    torch.backends.cuda.matmul.allow_tf32 = True

    work = (
        cache_folder()
        / "fits"
        / fingerprint(list(map(sha256_of, videos)), recipe.tsfa_key, recipe.sizes, options)
    )
    canvas, span = max(shapes, key=shapes.count), max(network.sampling.reach * LONGEST_STRIDE, GAP)
    early = [[reel[: held_back_start(len(reel))] for reel in video] for video in reels]
    late = [[reel[held_back_start(len(reel)) :] for reel in video] for video in reels]
    studio = Studio(detr, early, canvas, span, options.seed)
    count = min(MOST_SHOTS, 1 + options.steps * BATCHES[device] // WINDOWS_PER_SHOT)
    cutouts = studio.cutouts(min(MOST_CUTOUTS, 2 * count))
    judging = replace(studio, videos=late, seed=options.seed + 1)
    plain = replace(judging, plain=True).shots(1 + count // 8, cutouts, work / "plain")
    if not (plain.target_scores >= CONFIDENT).any():
        raise KeyhopError(
            "The detector finds no objects in the last fifth of these videos, which is held back. "
            "Give video that shows some throughout."
        )
    held_back = judging.shots(1 + count // 8, cutouts, work / "held-back")
    shots = studio.shots(count, cutouts, work / "training")

    before = {"starting weights": Review(start, detr, held_back).agreement()} if start else {}
    rate = TUNING_RATE if start else SCRATCH_RATE
    descent = Descent(work / "checkpoint.safetensors", CHECKPOINT_STEPS, options.steps, rate, options.seed)
    train(network, detr, shots, descent)
    network.score_bias.fill_(fair_bias(network, detr, plain))
    review = Review(network, detr, held_back)
    review.refit_strides()
    save_tsfa(network, output)
    shutil.rmtree(work)
    return {"detector alone": review.detector_agreement(), **before, "fitted weights": review.agreement()}


def _read_reels(video: Path, sizes: tuple[Size, ...], most_frames: int) -> tuple[list[list[bytes]], Size]:
    """A reel for each excerpt, and the size that the detector takes this video at."""
    spans = choose_excerpts(video, most_frames)
    require_enough_frames(video, len(spans[0]))
    reels: list[list[bytes]] = [[] for _ in spans]
    with VideoReader(video, vectors=False, warn=False) as reader:
        for frame in tqdm(
            islice(reader, spans[-1].stop), video.name, spans[-1].stop, leave=False, disable=None
        ):
            size = frame.view.closest_shape(list(sizes))
            for reel in (reel for reel, span in zip(reels, spans, strict=True) if frame.index in span):
                reel.append(packed(frame.rgb(size)))
    return reels, size
