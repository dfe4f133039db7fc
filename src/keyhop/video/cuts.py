"""Telling a cut from motion."""

import cv2
import numpy as np

from keyhop.video.motion import Motion, warp_picture

CUT_MISFIT = 0.35
SAME_SCENE_CORRELATION = 0.7


def is_cut(motion: Motion) -> bool:
    """By the residual as a share of the picture's contrast, on blocks in which sensor noise cancels."""
    picture, residual = _blocks(motion.after), _blocks(motion.residual)
    contrast = max(_spread(picture), _spread(picture - residual))
    return _spread(residual) / (contrast + 8) > CUT_MISFIT


def is_new_scene(motion: Motion) -> bool:
    """A cut that is more than a change of light, which accurate mode is there to see through."""
    if not is_cut(motion):
        return False
    pair = _blocks(motion.after), _blocks(warp_picture(motion.before, motion.behind))
    seen, foreseen = (blocks - blocks.mean() for blocks in pair)
    return bool((seen * foreseen).mean() <= SAME_SCENE_CORRELATION * seen.std() * foreseen.std())


def _blocks(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape
    return cv2.resize(pixels, (width // 8, height // 8), interpolation=cv2.INTER_AREA).astype(np.float32)


def _spread(values: np.ndarray) -> float:
    return float(np.abs(values - values.mean()).mean())
