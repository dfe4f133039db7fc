"""Spoiling a shot in bursts: motion blur, defocus, occlusion, noise and low light."""

from collections.abc import Callable

import cv2
import numpy as np

Spoiler = Callable[[np.ndarray, float], np.ndarray]
"""Takes a picture and a strength from 0 to 1."""

CLEAN_SHARE = 0.25
LASTING_SHARE = 0.05
LONGEST_BURST = 7


def degrade(random: np.random.Generator, pictures: list[np.ndarray]) -> list[np.ndarray]:
    """A picture that is left alone is given back as the same object."""
    spoiled, fate = list(pictures), random.random()
    if fate < CLEAN_SHARE:
        return spoiled
    if fate > 1 - LASTING_SHARE:
        spoil, strength = _any_spoiler(random, pictures[0]), random.uniform(0, 0.5)
        return [spoil(picture, strength) for picture in pictures]
    start = int(random.integers(-3, 6))
    while start < len(pictures):
        spoil, strength = _any_spoiler(random, pictures[0]), random.uniform(0.15, 1)
        least, end = random.choice([1, 0.4]), start + int(random.integers(1, LONGEST_BURST + 1))
        for index in range(max(start, 0), min(end, len(pictures))):
            spoiled[index] = spoil(pictures[index], strength * random.uniform(least, 1))
        start = end + int(random.integers(1, 9))
    return spoiled


def _any_spoiler(random: np.random.Generator, picture: np.ndarray) -> Spoiler:
    kinds = [_shake, _defocus, _occlusion, _noise, _darkness]
    spoil = kinds[random.choice(len(kinds), p=[0.42, 0.26, 0.14, 0.09, 0.09])](random, picture)
    share = _patches(random, picture) if random.random() < 0.15 else None
    quality = int(random.integers(55, 100))

    def compressed(picture: np.ndarray, strength: float) -> np.ndarray:
        spoiled = spoil(picture, strength)
        if share is not None:
            spoiled = cv2.blendLinear(spoiled, picture, share, 1 - share)
        jpeg = cv2.imencode(".jpg", spoiled, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))

    return compressed


def _shake(random: np.random.Generator, _: np.ndarray) -> Spoiler:
    """The trail of a hand-held camera, which always bends and changes speed."""
    steps = np.linspace(-1, 1, 200)
    bend, hurry = random.choice([-1, 1]) * random.uniform(0.15, 1), random.uniform(-0.8, 0.8)
    trail = np.cumsum(np.exp(hurry * steps + 1j * (random.uniform(0, np.pi) + bend * steps)))
    trail = (trail - trail.mean()) / np.abs(np.diff(trail)).sum()

    def spoil(picture: np.ndarray, strength: float) -> np.ndarray:
        points = trail * (4 + 44 * strength)
        reach = int(np.abs(points).max()) + 1
        edges = np.arange(-reach - 0.5, reach + 1)
        return _filtered(picture, np.histogram2d(points.imag, points.real, [edges, edges])[0])

    return spoil


def _defocus(random: np.random.Generator, _: np.ndarray) -> Spoiler:
    """A lens spreads a point over a disc, which may be brighter in the middle."""
    falloff = random.uniform(0, 1)

    def spoil(picture: np.ndarray, strength: float) -> np.ndarray:
        radius = 1.5 + 15 * strength
        steps = np.arange(-int(radius) - 1, int(radius) + 2)
        distance = np.hypot(steps, steps[:, None])
        return _filtered(picture, (radius - distance).clip(0, 1) * (1 - falloff * distance / radius))

    return spoil


def _occlusion(random: np.random.Generator, first: np.ndarray) -> Spoiler:
    """Smeared blots that drift past, close to the lens."""
    height, width = first.shape[:2]
    texture = cv2.resize(random.integers(0, 255, (*random.integers(2, 24, 2), 3), np.uint8), (width, height))
    texture = cv2.addWeighted(texture, 0.4, cv2.blur(first[::-1], (15, 15)), 0.6, 0)
    count = int(random.integers(2, 9))
    places = random.uniform(0, (width, height), (count, 2))
    drift, axes = random.normal(0, 25, (count, 2)), random.uniform(20, 220, (count, 2))
    angles = random.uniform(0, 180, count)

    def spoil(picture: np.ndarray, strength: float) -> np.ndarray:
        places[:] += drift
        cover = np.zeros((height, width), np.float32)
        for blot in zip(places.tolist(), (axes * (0.5 + strength)).tolist(), angles.tolist(), strict=True):
            cv2.ellipse(cover, blot, (1,), -1)
        cover = cv2.blur(cover, (5, 5)).astype(np.float32)
        return cv2.blendLinear(texture, picture, cover, 1 - cover)

    return spoil


def _noise(random: np.random.Generator, _: np.ndarray) -> Spoiler:
    return lambda picture, strength: _grainy(random, picture, 8 + 55 * strength)


def _darkness(random: np.random.Generator, _: np.ndarray) -> Spoiler:
    grain = random.uniform(1, 9)
    return lambda picture, strength: _grainy(random, picture * np.float32(0.5 * 0.1**strength), grain)


def _grainy(random: np.random.Generator, picture: np.ndarray, deviation: float) -> np.ndarray:
    grain = random.standard_normal((*picture.shape[:2], random.choice([1, 3])), np.float32)
    return (picture + np.float32(deviation) * grain).clip(0, 255).astype(np.uint8)


def _filtered(picture: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.filter2D(picture, -1, (kernel / kernel.sum()).astype(np.float32))


def _patches(random: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Where the picture is spoiled, when only part of it is."""
    coarse = cv2.resize(random.normal(0.5, 3, (4, 5)), picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return coarse.clip(0, 1).astype(np.float32)
