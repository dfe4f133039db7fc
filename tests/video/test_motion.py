import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import CAMERA, encode, pan, read_frames, texture
from keyhop.runtime.carry import box_offsets
from keyhop.video.estimator import MotionEstimator
from keyhop.video.geometry import Size
from keyhop.video.motion import Motion, invert
from keyhop.video.reader import VideoReader
from keyhop.video.vectors import codec_vectors

SIZE = Size(640, 480)
INNER = np.s_[6:-6, 6:-6]
ENCODINGS = {
    "camera": ("mp4", "libx264", CAMERA),
    "b-frames and references": ("mp4", "libx264", {"bf": "3", "refs": "5", "b_strategy": "0"}),
    "references alone": ("mp4", "libx264", {"bf": "0", "refs": "8"}),
    "short GOP": ("mp4", "libx264", {**CAMERA, "g": "3"}),
    "mpeg4 b-frames": ("mp4", "mpeg4", {"bf": "2", "b": "4M"}),
    "mpeg2": ("ts", "mpeg2video", {"bf": "2", "b": "4M"}),
    "hevc": ("mp4", "libx265", {"preset": "ultrafast", "x265-params": "log-level=none"}),
    "vp9": ("webm", "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "b": "2M"}),
    "av1": ("mkv", "libsvtav1", {"preset": "12"}),
    "mjpeg": ("avi", "mjpeg", {"strict": "unofficial", "b": "8M"}),
}


def motions(path, size=SIZE, vectors=True):
    estimator = MotionEstimator()
    with VideoReader(path, vectors=vectors) as reader:
        first, *rest = (estimator.observe(frame, size).motion for frame in reader)
    assert first is None
    return rest


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_pan_is_measured_on_every_frame(tmp_path, name):
    suffix, codec, options = ENCODINGS[name]
    for motion in motions(encode(tmp_path / f"pan.{suffix}", pan(14, (8, 4), SIZE), codec, options)):
        # A glance is half the size of the picture.
        for field, truth in ((motion.behind, (4, 2)), (motion.ahead, (-4, -2))):
            errors = np.linalg.norm(field[INNER] - truth, axis=-1)
            assert np.median(errors) < 0.3 and (errors < 1).mean() > 0.97
        unwarped = np.abs(motion.after.astype(int) - motion.before).mean()
        assert np.abs(motion.residual[16:-16, 16:-16].astype(int) - 128).mean() < unwarped / 4


def test_raw_vectors_are_right_from_a_camera_and_wrong_with_b_frames(tmp_path):
    def right_share(options):
        frames = read_frames(encode(tmp_path / "pan.mp4", pan(12), options=options))
        assert codec_vectors(frames[0].picture) is None
        grids = np.array([codec_vectors(frame.picture)[2:-2, 2:-2] for frame in frames[1:]])
        return (np.abs(grids - (4, 2)) < 0.5).all(-1).mean()

    assert right_share(CAMERA) > 0.95
    assert right_share(ENCODINGS["b-frames and references"][2]) < 0.8


@pytest.mark.parametrize(("degrees", "truth"), [(90, (2, -4)), (180, (-4, -2)), (270, (-2, 4))])
def test_vectors_turn_with_the_picture(tmp_path, degrees, truth):
    path = encode(tmp_path / "pan.mp4", pan(3), prepare=lambda stream: stream.set_display_rotation(degrees))
    frame = read_frames(path)[2]
    vectors = frame.view.upright_vectors(codec_vectors(frame.picture), frame.view.displayed)
    assert np.nanmedian(vectors, axis=(0, 1)) == pytest.approx(truth, abs=0.1)


def test_a_small_object_moves_against_its_background_both_ways(tmp_path):
    pictures, sprite = [texture(*SIZE) for _ in range(6)], texture(32, 80, seed=1)
    for step, picture in enumerate(pictures):
        picture[200:280, 100 + 10 * step : 132 + 10 * step] = sprite
    for step, motion in enumerate(motions(encode(tmp_path / "walk.mp4", pictures))):
        for offset, field, truth in (
            (10 * step, motion.ahead, 10),
            (10 * step + 10, motion.reversed().ahead, -10),
        ):
            box = np.array([[100 + offset, 200, 132 + offset, 280]]) / SIZE.box_scale
            assert box_offsets(box, field)[0] * SIZE == pytest.approx([truth, 0], abs=1.5)


@pytest.mark.parametrize(("seconds", "step"), [(0.04, 4), (0.2, 10)])
def test_pixels_alone_show_a_small_object_moving(tmp_path, monkeypatch, seconds, step):
    monkeypatch.setattr("keyhop.video.vectors.MOST_PIXELS_WITH_VECTORS", 0)  # As for a large picture.
    pictures, sprite = [texture(*SIZE) for _ in range(4)], texture(48, 96, seed=1)
    for index, picture in enumerate(pictures):
        picture[200:296, 100 + step * index : 148 + step * index] = sprite
    path = encode(tmp_path / "walk.mp4", pictures, times=[seconds * index for index in range(4)])
    for index, motion in enumerate(motions(path, vectors=False)):
        box = np.array([[100 + step * index, 200, 148 + step * index, 296]]) / SIZE.box_scale
        assert box_offsets(box, motion.ahead)[0] * SIZE == pytest.approx([step, 0], abs=1.5)


def test_a_running_flow_keeps_up_with_a_pan_that_stops_and_turns(tmp_path, monkeypatch):
    monkeypatch.setattr("keyhop.video.vectors.MOST_PIXELS_WITH_VECTORS", 0)
    steps = [6] * 8 + [0, 0, -14, -14, 2, 20]
    ground = texture(SIZE.width + 100, SIZE.height)
    pictures = [ground[:, left : left + SIZE.width].copy() for left in np.cumsum([0, *steps])]
    for step, motion in zip(steps, motions(encode(tmp_path / "pan.mp4", pictures)), strict=True):
        assert (np.linalg.norm(motion.behind[INNER] - (step / 2, 0), axis=-1) < 0.6).mean() > 0.95


def test_a_still_picture_has_no_motion_at_all(tmp_path):
    for motion in motions(encode(tmp_path / "still.mp4", pan(1, size=SIZE) * 3)):
        assert not motion.behind.any() and not motion.ahead.any()
        assert np.abs(motion.residual.astype(int) - 128).mean() < 1


def test_a_large_picture_is_measured_without_vectors(tmp_path):
    pictures = [cv2.resize(each, (1920, 1080)) for each in pan(3, (4, 2), (640, 360))]
    path = encode(tmp_path / "large.mp4", pictures, options=CAMERA | {"preset": "ultrafast"})
    assert all(codec_vectors(frame.picture) is None for frame in read_frames(path))
    for motion in motions(path, Size(800, 448)):
        assert np.median(motion.behind, axis=(0, 1)) == pytest.approx([2.5, 1.25], abs=0.15)


@given(st.integers(0, 2**32 - 1), st.integers(0, 20))
def test_a_box_moves_by_the_median_of_the_field_in_its_middle(seed, count):
    random = np.random.default_rng(seed)
    field = random.normal(0, 5, (12, 16, 2)).astype(np.float32)
    boxes = np.sort(random.uniform(-0.2, 1.2, (count, 2, 2)), axis=1).reshape(-1, 4)
    offsets = box_offsets(boxes, field)
    assert offsets.shape == (count, 2)
    for (x1, y1, x2, y2), offset in zip(boxes, offsets, strict=True):
        x, y = (
            ((low + (high - low) * np.linspace(0.25, 0.75, 5)) * cells).astype(int).clip(0, cells - 1)
            for low, high, cells in ((x1, x2, 16), (y1, y2, 12))
        )
        assert offset * (64, 48) == pytest.approx(np.median(field[np.ix_(y, x)], axis=(0, 1)), abs=1e-4)


def test_motion_composes_across_a_skipped_frame(tmp_path):
    first, second = motions(encode(tmp_path / "pan.mp4", pan(3, (8, 4), SIZE)))
    both = first.then(second)
    assert np.median(both.behind[INNER], axis=(0, 1)) == pytest.approx([8, 4], abs=0.2)
    assert np.abs(both.residual[24:-24, 24:-24].astype(int) - 128).mean() < 3


@given(st.floats(-500, 500, width=32), st.floats(-500, 500, width=32))
def test_a_uniform_field_inverts_to_its_negative(x, y):
    field = np.full((6, 8, 2), (x, y), np.float32)
    assert np.array_equal(invert(field), -field)


def test_the_residual_is_the_frame_minus_the_warped_one():
    before = np.full((16, 16), 100, np.uint8)
    motion = Motion.still(before, before + 7)
    assert (motion.residual == 135).all() and (motion.reversed().residual == 121).all()
