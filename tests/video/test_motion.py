import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import CAMERA, encode, pan, read_frames, texture
from keyhop.runtime.carry import box_offsets
from keyhop.video.estimator import MotionEstimator
from keyhop.video.geometry import Size
from keyhop.video.motion import Motion, invert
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


def motions(path, size=SIZE):
    estimator = MotionEstimator()
    first, *rest = (estimator.observe(frame, size).motion for frame in read_frames(path))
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
