import gc
import subprocess
import sys
import weakref
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import CAMERA, difference, encode, give_latin1_tags, pan, read_frames
from keyhop import KeyhopError
from keyhop.video.decoder import Clock
from keyhop.video.geometry import Size
from keyhop.video.prefetch import prefetch
from keyhop.video.reader import probe


@pytest.mark.parametrize(
    "name", ["clip.mp4", "clip.mkv", "clip.ts", "clip.avi", "clip.h264", "50%: 東口 #1.mp4"]
)
def test_b_frames_come_in_display_order_with_even_times(tmp_path, name):
    pictures = pan(20)
    frames = read_frames(encode(tmp_path / name, pictures, options={"bf": "3", "crf": "15"}))
    assert [frame.index for frame in frames] == list(range(20))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 25, abs=1e-3)
    assert [frame.continues for frame in frames] == [False] + [True] * 19
    assert max(difference(frame.rgb(), picture) for frame, picture in zip(frames, pictures, strict=True)) < 6


@pytest.mark.parametrize("name", ["clip.mp4", "clip.avi"])
def test_tags_that_are_not_utf8_do_no_harm(tmp_path, name):
    give_latin1_tags(clip := encode(tmp_path / name, pan(3)))
    assert len(read_frames(clip)) == 3


def test_uneven_times_are_kept_and_only_a_long_gap_breaks_the_stream(tmp_path, caplog):
    times = [0, 0.04, 0.16, 0.2, 0.23, 5.0, 5.04]
    frames = read_frames(encode(tmp_path / "clip.mkv", pan(7), times=times))
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert [frame.index for frame in frames if not frame.continues] == [0, 5]
    assert "gap in time at frame 5" in caplog.text


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_pictures_come_upright(tmp_path, degrees, mirrored):
    pictures = pan(2)
    turn = lambda stream: stream.set_display_rotation(degrees, hflip=mirrored)  # noqa: E731
    frame = read_frames(encode(tmp_path / "clip.mp4", pictures, prepare=turn))[1]
    shown = np.rot90(pictures[1], degrees // 90)[:, :: -1 if mirrored else 1]
    assert frame.view.displayed == shown.shape[1::-1]
    assert difference(frame.rgb(), shown) < 6
    assert difference(frame.glance(frame.view.displayed)[0], shown) < 6


def test_a_turn_that_is_no_right_angle_is_shown_as_players_show_it(tmp_path):
    pictures = pan(2)
    turn = lambda stream: stream.set_display_rotation(30)  # noqa: E731
    frame = read_frames(encode(tmp_path / "clip.mp4", pictures, prepare=turn))[1]
    shown = cv2.warpAffine(pictures[1], cv2.getRotationMatrix2D((159.5, 119.5), 30, 1), (320, 240))
    assert difference(frame.rgb(), shown) < 6
    assert difference(frame.rgb(Size(160, 240)), cv2.resize(shown, (160, 240))) < 6


@pytest.mark.parametrize(
    "colours",
    [
        "scale=out_range=pc -color_range pc",
        "scale=out_color_matrix=bt709 -colorspace bt709",
        "scale=out_color_matrix=bt2020 -colorspace bt2020c",
        "format=gray",
    ],
)
def test_every_range_and_matrix_gives_the_same_pixels(tmp_path, program, colours):
    pictures, path = pan(1), tmp_path / "other.mkv"
    if "gray" in colours:
        pictures = [picture[..., [1, 1, 1]] for picture in pictures]
    clean = encode(tmp_path / "clean.mp4", pictures)
    subprocess.run(
        [program("ffmpeg"), "-i", clean, "-vf", *colours.split(), "-c:v", "ffv1", path], check=True
    )
    [expected], [frame] = read_frames(clean), read_frames(path)
    assert difference(frame.rgb(), expected.rgb()) < 3
    if "matrix" not in colours:
        assert difference(frame.glance(Size(160, 120))[1], expected.glance(Size(160, 120))[1]) < 1.5


def test_a_colour_matrix_that_cannot_be_converted_is_named(tmp_path):
    with pytest.raises(KeyhopError, match="colour matrix, number 8"):
        probe(
            encode(
                tmp_path / "clip.mp4",
                pan(1),
                prepare=lambda each: setattr(each.codec_context, "colorspace", 8),
            )
        )


@pytest.mark.parametrize("marked", ["attached_pic", "0"])
@pytest.mark.parametrize("kind", ["mp4", "mkv"])
def test_cover_art_is_not_taken_for_the_video(tmp_path, program, kind, marked):
    cv2.imwrite(cover := tmp_path / "cover.jpg", pan(1)[0])
    inputs = [
        "-i",
        cover,
        "-i",
        encode(tmp_path / "clip.mp4", pan(3)),
        "-map",
        "0",
        "-map",
        "1",
        "-c",
        "copy",
    ]
    subprocess.run(
        [program("ffmpeg"), *inputs, "-disposition:v:0", marked, path := tmp_path / f"a.{kind}"], check=True
    )
    assert len(read_frames(path)) == 3


def test_nothing_continues_across_a_frame_that_was_lost(tmp_path):
    path = encode(tmp_path / "clip.ts", pan(20))
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux()]
    whole = path.read_bytes()
    path.write_bytes(whole[: starts[9] + 188] + whole[starts[11] :])
    after_the_gap = next(frame for frame in read_frames(path) if frame.time > 0.42)
    assert (after_the_gap.index, after_the_gap.continues) == (10, False)


def test_wide_pixels_widen_the_displayed_picture(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    view = read_frames(encode(tmp_path / "clip.mp4", pan(2), prepare=widen))[0].view
    assert view.displayed == (427, 240)
    assert view.closest_shape([Size(640, 480), Size(800, 448)]) == (800, 448)


def test_a_new_size_and_clock_break_the_stream_but_times_still_rise(tmp_path, caplog):
    parts = [
        encode(tmp_path / f"{width}.ts", pan(25, size=(width, 240))).read_bytes() for width in (320, 160)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    frames = read_frames(tmp_path / "joined.ts")
    assert len(frames) == 50 and not frames[25].continues
    assert frames[25].view.displayed == (160, 240)
    assert np.diff([frame.time for frame in frames]) == pytest.approx(0.04)
    assert "changes size" in caplog.text and "clock restarts" in caplog.text


def test_a_file_cut_short_gives_its_first_frames_and_a_warning(tmp_path, caplog):
    path = encode(tmp_path / "clip.ts", pan(30), options={**CAMERA, "g": "1"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 11 // 20])
    assert 10 < len(read_frames(path)) < 20
    assert str(path) in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.mp4", None, "No such file"),
        ("empty.mp4", b"", "empty"),
        ("page.mp4", b"<html>Please sign in</html>", "not a video"),
        ("notes.txt", b"A shopping list\n" * 500, "no video stream"),
    ],
)
def test_what_is_not_a_video_is_refused_in_one_line(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(KeyhopError, match=f"{name}.*{cause}") as refusal:
        probe(tmp_path / name)
    assert "\n" not in str(refusal.value)


def test_a_picture_over_the_size_limit_is_refused(tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 Ip C420jpeg\nFRAME\n")
    with pytest.raises(KeyhopError, match="12000x12000 is over the limit"):
        probe(tmp_path / "huge.y4m")


def test_an_oversized_picture_is_never_allocated(tmp_path):
    """A small stream whose header claims 200 MB a frame."""
    bits = "1" + "1" + "011" + "010" + "0" + f"{750:019b}" * 2 + "1100" + "1"  # 750 macroblocks each way.
    header = b"\x67\x42\x00\x3e" + int(bits.ljust(56, "0"), 2).to_bytes(7, "big").rstrip(b"\0")
    raw = encode(tmp_path / "clip.h264", pan(2), options={"profile": "baseline"})
    units = raw.read_bytes().split(b"\0\0\0\1")
    raw.write_bytes(b"\0\0\0\1".join(header if unit[:1] == b"\x67" else unit for unit in units))
    script = (
        "import pathlib, sys, keyhop.video.reader as reader\n"
        "try: reader.probe(pathlib.Path(sys.argv[1]))\n"
        "except Exception as error: print(error)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    said = subprocess.check_output([sys.executable, "-c", script, raw], text=True)
    assert "12000x12000 is over the limit" in said and int(said.split()[-1]) < 220e3


def test_pictures_are_freed_without_the_garbage_collector(tmp_path):
    def pictures_alive():
        # isinstance would ask every object for its class, and a dead proxy from another test would raise.
        return sum(type(each) is av.VideoFrame for each in gc.get_objects())

    path = encode(tmp_path / "clip.mp4", pan(20))
    gc.collect()
    gc.disable()
    try:
        before = pictures_alive()
        last = weakref.ref(read_frames(path)[-1])
        assert last() is None and pictures_alive() <= before + 1
    finally:
        gc.enable()


@given(st.lists(st.none() | st.floats(-1e5, 1e5), min_size=2, max_size=40))
def test_times_rise_whatever_the_timestamps(stamps):
    clock = Clock(period=0.04, origin=0)
    times = [clock.read(stamp)[0] for stamp in stamps]
    assert times[0] >= 0 and (np.diff(times) > 0).all()


def test_prefetch_is_ordered_bounded_and_passes_errors_on():
    made = []

    def numbers():
        for number in range(100):
            made.append(number)
            yield number
        raise KeyhopError("the end")

    ahead = prefetch(numbers(), depth=4)
    for number in range(100):
        assert next(ahead) == number and len(made) <= number + 5
    with pytest.raises(KeyhopError, match="the end"):
        next(ahead)
