"""Restaging an excerpt as a short new shot: frames skipped, a moving camera, pasted objects, other light."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.boxes import centres, grown, sizes
from keyhop.training.puppets import Puppet, random_post, random_puppet
from keyhop.training.teacher import Excerpt
from keyhop.video.geometry import Size

CANVAS = Size(512, 384)
LEAST_VISIBLE = 0.3
LEAST_PIXELS = 5
LEAST_SCORE = 0.4


@dataclass(frozen=True)
class Shot:
    pictures: list[np.ndarray]
    boxes: np.ndarray
    """[frames, objects, 4] in unit coordinates, NaN where an object is absent."""
    scores: np.ndarray
    """[frames, objects], 0 where an object is absent or hidden."""
    pasted: np.ndarray
    """[objects]: which are puppets."""


def stage(random: np.random.Generator, excerpt: Excerpt, frames: int, cloths: list[np.ndarray]) -> Shot:
    skip = min(random.choice([1, 1, 2, 2, 3, 4]), (len(excerpt) - 1) // (frames - 1))
    positions = random.integers(len(excerpt) - skip * (frames - 1)) + skip * np.arange(frames)
    sources = [excerpt.picture(position) for position in positions]
    source_size = Size(*sources[0].shape[1::-1])
    boxes, scores = _track_table(excerpt, positions)
    boxes = boxes * source_size.box_scale
    scales, offsets, shake = _camera(random, source_size, boxes[frames // 2], scores[frames // 2], frames)
    corners = boxes.reshape(frames, -1, 2, 2) * scales[:, None, None] + offsets[:, None, None]
    boxes = np.sort(corners, axis=2).reshape(frames, -1, 4)

    puppets, posts = _cast(random, cloths, shake, boxes[frames // 2])
    real = boxes.shape[1]
    boxes = np.concatenate([boxes, np.zeros((frames, len(puppets), 4))], axis=1)
    scores = np.concatenate([scores, np.ones((frames, len(puppets)))], axis=1)
    layers = np.maximum(0, np.arange(boxes.shape[1]) - real + 1)
    pictures = []
    for step, source in enumerate(sources):
        picture = _film(source, sources[0], scales[step], offsets[step])
        owners = np.zeros(picture.shape[:2], np.uint8)
        drawn = [puppet.draw(picture, owners, layer, step) for layer, puppet in enumerate(puppets + posts, 1)]
        boxes[step, real:] = np.reshape(drawn[: len(puppets)], (-1, 4))
        scores[step] *= [
            _is_visible(box, layer, owners) for box, layer in zip(boxes[step], layers, strict=True)
        ]
        pictures.append(picture)

    inside = boxes.clip(0, CANVAS.box_scale)
    in_view = (sizes(inside).prod(-1) >= 0.2 * sizes(boxes).prod(-1)) & (sizes(inside) >= LEAST_PIXELS).all(
        -1
    )
    inside[~in_view] = np.nan
    unit_boxes = (inside / CANVAS.box_scale).astype(np.float32)
    return Shot(_relit(random, pictures), unit_boxes, (scores * in_view).astype(np.float32), layers > 0)


def _track_table(excerpt: Excerpt, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boxes and scores of the tracks that are ever strong, one column a track."""
    frames = [excerpt.objects[position] for position in positions]
    ids = np.unique(np.concatenate([found.tracks[found.scores >= LEAST_SCORE] for found in frames]))
    boxes, scores = np.full((len(frames), len(ids), 4), np.nan), np.zeros((len(frames), len(ids)))
    for step, found in enumerate(frames):
        _, columns, members = np.intersect1d(ids, found.tracks, return_indices=True)
        boxes[step, columns], scores[step, columns] = found.boxes[members], found.scores[members]
    return boxes, scores


def _camera(
    random: np.random.Generator, source: Size, boxes: np.ndarray, scores: np.ndarray, frames: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each frame's x, y scale and offset from source to canvas, and its pan alone as x + iy."""
    steps = np.arange(frames)[:, None] - frames // 2
    moves = random.random() < 0.55
    zoom = np.exp(random.uniform(np.log(0.4), np.log(1.5)) + random.normal(0, 0.08, 2))
    mirroring = np.where(random.random(2) < (0.5, 0.15), -1, 1)
    scales = zoom * np.exp(steps * random.normal(0, 0.012) * moves) * mirroring
    drift = random.normal(0, (7, 3)) * random.choice([0.3, 1, 2])
    pan = moves * (steps * drift + np.cumsum(random.normal(0, random.uniform(0, 2), (frames, 2)), axis=0))
    focus = np.array(source) / 2
    if (weights := scores**4 * np.sqrt(np.nan_to_num(sizes(boxes)[:, 1]))).sum() > 0:
        focus = (focus + 3 * centres(boxes[random.choice(len(boxes), p=weights / weights.sum())])) / 4
    aim = np.array(CANVAS) * random.uniform(0.3, 0.7, 2)
    # Keep the source over the middle of the canvas, however near its edge the focus is.
    slack = np.abs(zoom * source - CANVAS) / 2 + 40
    middle = scales[frames // 2] * (np.array(source) / 2 - focus)
    aim = (aim + middle).clip(np.array(CANVAS) / 2 - slack, np.array(CANVAS) / 2 + slack) - middle
    return scales, aim + pan - scales * focus, pan @ [1, 1j]


def _film(source: np.ndarray, backdrop: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Past the source's edges lies a still `backdrop`, tiled, so that no moving object lacks a box."""
    if abs(scale[1]) < 0.6:
        source = cv2.blur(source, (3, 3))
    # OpenCV maps pixel centres, where boxes measure from pixel corners.
    matrix = np.column_stack([np.diag(scale), offset + (scale - 1) / 2])
    picture = cv2.warpAffine(backdrop, matrix, CANVAS, borderMode=cv2.BORDER_WRAP)
    return cv2.warpAffine(source, matrix, CANVAS, picture, borderMode=cv2.BORDER_TRANSPARENT)


def _cast(
    random: np.random.Generator, cloths: list[np.ndarray], shake: np.ndarray, real_boxes: np.ndarray
) -> tuple[list[Puppet], list[Puppet]]:
    """Puppets and posts, often aimed at one spot or at a real object so that they cross."""
    spots = [complex(*random.uniform(0, CANVAS))]
    spots += [complex(*centre) for centre in centres(real_boxes)[:2] if not np.isnan(centre).any()]
    size = np.exp(random.uniform(np.log(40), np.log(240)))

    def place() -> complex:
        if random.random() < 0.5:
            return complex(*random.uniform(0, CANVAS))
        return spots[random.integers(len(spots))] + complex(*random.normal(0, size / 4, 2))

    def cloth() -> np.ndarray:
        return cloths[random.integers(len(cloths))]

    count = random.choice([0, 0, 0, 1, 2, 4, 6])
    puppets = [
        random_puppet(random, cloth(), shake, CANVAS, place(), size * random.uniform(0.75, 1.3))
        for _ in range(count)
    ]
    return puppets, [
        random_post(random, cloth(), shake, place()) for _ in range(random.choice([0, 0, 0, 1, 2]))
    ]


def _is_visible(box: np.ndarray, layer: int, owners: np.ndarray) -> bool:
    left, top, right, bottom = np.nan_to_num(grown(box, 0.7)).clip(0).astype(int)
    patch = owners[top : bottom + 1, left : right + 1]
    return patch.size == 0 or (patch <= layer).mean() >= LEAST_VISIBLE


def _relit(random: np.random.Generator, pictures: list[np.ndarray]) -> list[np.ndarray]:
    dark = random.random() < 0.12
    gain = random.uniform(0.2, 0.5) if dark else random.uniform(0.7, 1.2)
    levels = (
        255
        * gain
        * np.linspace(0, 1, 256)[:, None] ** random.uniform(0.7, 1.4)
        * random.uniform(0.85, 1.15, 3)
    )
    table = levels.clip(0, 255).astype(np.uint8)[:, None]
    pictures = [cv2.LUT(picture, table) for picture in pictures]
    if not dark:
        return pictures
    strength = random.uniform(3, 14)
    grain = (
        strength * random.standard_normal((len(pictures), *CANVAS[::-1], 1), np.float32) + pictures
    ).clip(0, 255)
    return list(grain.astype(np.uint8))
