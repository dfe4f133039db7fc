"""The codec's motion vectors, as a dense grid."""

import av
import numpy as np

from keyhop.video.frame import side_data
from keyhop.video.geometry import Size

BLOCK = 8
"""Coded pixels to a grid cell: the smallest block for which FFmpeg exports a vector."""
MOST_PIXELS_WITH_VECTORS = 1280 * 960


def is_large(size: Size) -> bool:
    """Whether exporting and reading its vectors would cost about as much as all the rest of motion."""
    return size.width * size.height > MOST_PIXELS_WITH_VECTORS


def codec_vectors(picture: av.VideoFrame) -> np.ndarray | None:
    """[H/8, W/8, 2] offsets in coded pixels to where each block came from, or None if there are none.

    Blocks without a vector into the past are NaN. A vector may point to any earlier frame, not
    only the last one, and the codec does not say which: check it against the pixels before use.
    """
    exported = side_data(picture, "MOTION_VECTORS")
    if exported is None:
        return None
    blocks = exported.to_ndarray()
    past = blocks["source"] < 0
    x, y, width, height = (blocks[name][past].astype(np.int32) for name in ("dst_x", "dst_y", "w", "h"))
    offsets = (blocks["motion_x"] + 1j * blocks["motion_y"])[past] / blocks["motion_scale"][past]

    # Interlaced pictures are coded in whole pairs of macroblocks, so blocks can lie past the edge.
    rows, columns = -(-picture.height // BLOCK), -(-picture.width // BLOCK)
    grid = np.full((rows + 4, columns + 4), complex(np.nan, np.nan), np.complex64)
    # A block is one or two cells each way, so its four corners cover it.
    for row in ((y - height // 2) // BLOCK, (y + height // 2 - 1) // BLOCK):
        for column in ((x - width // 2) // BLOCK, (x + width // 2 - 1) // BLOCK):
            grid.put(row * (columns + 4) + column, offsets, mode="clip")
    return grid[:rows, :columns, None].view(np.float32)
