"""Telling a cut from motion."""

import cv2
import numpy as np

from keyhop.video.motion import Motion, halved, warp_picture

CUT_MISFIT = 0.35
LEAST_CONTRAST = 8
SAME_SCENE_CORRELATION = 0.7


def is_cut(motion: Motion) -> bool:
    """By the residual as a share of the picture's contrast, on blocks in which sensor noise cancels."""
    residual = _blocks(motion.residual)
    contrast_of_a_cut = _spread(residual) / CUT_MISFIT - LEAST_CONTRAST
    if contrast_of_a_cut <= 0:
        return False
    picture = _blocks(motion.after)
    return _spread(picture) < contrast_of_a_cut and _spread(picture - residual) < contrast_of_a_cut


def is_new_scene(motion: Motion) -> bool:
    """A cut that is more than a change of light, which accurate mode is there to see through."""
    if not is_cut(motion):
        return False
    pair = _blocks(motion.after), _blocks(warp_picture(motion.before, motion.behind))
    seen, foreseen = (blocks - blocks.mean() for blocks in pair)
    return bool((seen * foreseen).mean() <= SAME_SCENE_CORRELATION * seen.std() * foreseen.std())


def _blocks(pixels: np.ndarray) -> np.ndarray:
    return halved(halved(halved(pixels))).astype(np.float32)


def _spread(values: np.ndarray) -> float:
    return cv2.norm(values - cv2.mean(values)[0], cv2.NORM_L1) / values.size
