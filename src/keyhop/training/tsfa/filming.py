"""Filming a reel again as a new clean shot: frames skipped, a moving camera, and objects that cross it.

No boxes are kept. The detector labels whatever comes out.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from keyhop.training.jpegs import unpacked
from keyhop.video.geometry import Size

Reel = Sequence[bytes]
"""Consecutive frames of a video, as JPEG files of RGB at the detector's size."""


def cut_out(picture: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """The object in a unit box as RGBA, or None if it is small, at the edge, or cannot be told apart."""
    left, top, right, bottom = (box * (picture.shape[1::-1] * 2)).round().astype(int)
    if (
        min(left, top, picture.shape[1] - right, picture.shape[0] - bottom) < 6
        or min(right - left, bottom - top) < 20
    ):
        return None
    patch = np.ascontiguousarray(picture[top - 6 : bottom + 6, left - 6 : right + 6])
    mask = np.zeros(patch.shape[:2], np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(patch, mask, (4, 4, right - left + 4, bottom - top + 4), None, None, 2, cv2.GC_INIT_WITH_RECT)  # type: ignore[call-overload]
    alpha = cv2.blur(255 * (mask & 1), (3, 3))
    return np.dstack([patch, alpha]) if alpha.mean() > 55 else None


def replay(random: np.random.Generator, reel: Reel, frames: int, skip: int = 1) -> list[np.ndarray]:
    """Every `skip`th frame from some place on. A reel that is too short skips less, or plays back again."""
    skip = max(1, min(skip, (len(reel) - 1) // (frames - 1)))
    steps = random.integers(max(1, len(reel) - skip * (frames - 1))) + skip * np.arange(frames)
    last = len(reel) - 1
    return [unpacked(reel[position]) for position in last - np.abs(steps % (2 * last) - last)]


def film(
    random: np.random.Generator, reel: Reel, cutouts: Sequence[np.ndarray], canvas: Size, frames: int
) -> list[np.ndarray]:
    sources = replay(random, reel, frames, random.choice([1, 1, 2, 2, 3, 4]))[:: random.choice([1, -1])]
    moves = random.random() < 0.45
    zoom = np.exp(random.uniform(np.log(0.45), np.log(1.4)) + random.normal(0, 0.06, 2))
    scales = zoom * (random.choice([1, -1]), 1) * np.exp(moves * _wander(random, frames, 0.006, 1))
    pan = moves * (_wander(random, frames, random.choice([1.5, 4, 9]), 2) * (1, 0.4))
    pan += moves * random.normal(0, random.choice([0, 0.7, 2.5]), (frames, 2))
    focus = np.array(sources[0].shape[1::-1]) * random.uniform(0.35, 0.65, 2)
    pictures = []
    for source, scale, place in zip(sources, scales, np.array(canvas) / 2 + pan, strict=True):
        matrix = np.column_stack([np.diag(scale), place - scale * focus])
        smooth = cv2.blur(source, (2, 2)) if zoom.mean() < 0.65 else source
        pictures.append(cv2.warpAffine(smooth, matrix, canvas, borderMode=cv2.BORDER_WRAP))

    if cutouts:
        _send_crowd(random, pictures, cutouts, pan)
    levels = np.linspace(0, 1, 256)[:, None] ** random.uniform(0.7, 1.4) * random.uniform(0.85, 1.15, 3)
    table = (255 * random.uniform(0.75, 1.15) * levels).clip(0, 255).astype(np.uint8)[:, None]
    return [cv2.LUT(picture, table) for picture in pictures]


def _wander(random: np.random.Generator, frames: int, speed: float, axes: int) -> np.ndarray:
    """[frames, axes]: a path through 0 at its middle, which may be straight or keep turning."""
    pushes = random.normal(0, speed * random.choice([0.03, 0.1, 0.35]), (frames, axes))
    path = np.cumsum(random.normal(0, speed, axes) + np.cumsum(pushes, axis=0), axis=0)
    return path - path[frames // 2]


def _send_crowd(
    random: np.random.Generator, pictures: list[np.ndarray], cutouts: Sequence[np.ndarray], pan: np.ndarray
) -> None:
    """Cut-outs of about one size, on about one level, so that they pass in front of each other."""
    canvas = np.array(pictures[0].shape[1::-1])
    usual, level = np.exp(random.uniform(np.log(45), np.log(220))), random.uniform(0.3, 0.7)
    pace, depth = usual * random.choice([0.02, 0.05, 0.11]), random.uniform(0.03, 0.25)
    for _ in range(random.choice([0, 0, 0, 2, 4, 7, 11])):
        cutout = cutouts[int(random.integers(len(cutouts)))]
        scale = usual * random.uniform(0.75, 1.3) / max(cutout.shape[:2])
        cutout = cv2.resize(
            cutout, None, fx=max(scale, 0.1), fy=max(scale, 0.1), interpolation=cv2.INTER_AREA
        )
        start = canvas * (random.random(), random.normal(level, depth))
        path = start + pan + _wander(random, len(pictures), pace, 2) * (1, 0.3)
        # A stride makes a walker's box widen and narrow.
        gait = np.sin(random.uniform(0.2, 1.3) * np.arange(len(pictures)) + random.uniform(0, 7))
        widths = random.choice([1, -1]) * (1 + random.uniform(0, 0.15) * gait)
        for picture, centre, width in zip(pictures, path, widths, strict=True):
            _paste(picture, cutout, centre, width)


def _paste(picture: np.ndarray, cutout: np.ndarray, centre: np.ndarray, width: float) -> None:
    half = np.array(cutout.shape[1::-1]) / 2
    (left, top), (right, bottom) = (
        (centre + sign * (1.2 * half + 2)).clip(0, picture.shape[1::-1]).astype(int) for sign in (-1, 1)
    )
    if left < right and top < bottom:
        matrix = np.column_stack([np.diag([width, 1]), centre - (left, top) - half * (width, 1)])
        placed = cv2.warpAffine(cutout, matrix, (right - left, bottom - top))
        alpha, region = placed[..., 3] / np.float32(255), picture[top:bottom, left:right]
        region[:] = cv2.blendLinear(placed[..., :3], region, alpha, 1 - alpha)
