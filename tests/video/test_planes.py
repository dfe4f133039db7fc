import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footage import difference, texture
from keyhop.video.geometry import Size
from keyhop.video.planes import SHRINKABLE_FORMATS, shrunk_planes

SCENE = texture(40, 30)
SIZE = Size(160, 96)


def by_ffmpeg(picture):
    return picture.reformat(*SIZE, "yuv420p", interpolation="AREA", dst_color_range="MPEG").to_ndarray()


@pytest.mark.parametrize("pixels", sorted(SHRINKABLE_FORMATS))
@settings(max_examples=15, deadline=None)
@given(st.integers(100, 1500), st.integers(100, 1000), st.sampled_from(["MPEG", "JPEG"]))
def test_planes_of_any_size_shrink_as_ffmpeg_shrinks_them(pixels, width, height, colour_range):
    rgb = av.VideoFrame.from_ndarray(cv2.resize(SCENE, (width, height)), format="rgb24")
    picture = rgb.reformat(format=pixels, dst_color_range="JPEG" if pixels == "yuvj420p" else colour_range)
    assert difference(shrunk_planes(picture, SIZE), by_ffmpeg(picture)) < 2


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 3)])
def test_a_sliver_keeps_its_colour(size):
    rgb = av.VideoFrame.from_ndarray(np.full((*size, 3), (200, 90, 30), np.uint8), format="rgb24")
    picture = rgb.reformat(format="yuv420p")
    assert difference(shrunk_planes(picture, SIZE), by_ffmpeg(picture)) < 2
