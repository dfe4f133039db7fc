"""A part of a video has the very frames, numbers and times that it has in the whole."""

from fractions import Fraction
from functools import cache

import av
import pytest

from footage import CAMERA, encode, pan, read_frames
from keyhop import KeyhopError
from keyhop.video.decoder import Decoder
from keyhop.video.sources import one_source

PLAIN = {**CAMERA, "g": "6"}
OPEN_GOP = {"x264-params": "open-gop=1:keyint=6:min-keyint=6:bframes=3:b-adapt=0:scenecut=0"}
KINDS = {
    "plain.mp4": ("libx264", PLAIN),
    "open.mp4": ("libx264", OPEN_GOP),
    "open.mkv": ("libx264", OPEN_GOP),
    "open.ts": ("libx264", OPEN_GOP),
    "refresh.mp4": ("libx264", {"bf": "0", "x264-params": "intra-refresh=1:keyint=6"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=6:log-level=error", "preset": "ultrafast"}),
    "mpeg2.mpg": ("mpeg2video", {"g": "6", "bf": "2"}),
    "vp9.webm": ("libvpx-vp9", {"g": "6", "deadline": "realtime"}),
    "plain.avi": ("mpeg4", {"g": "6"}),
    "plain.h264": ("libx264", PLAIN),
}


@cache
def pictures():
    return pan(72, step=(2, 0), size=(96, 64))


def summary(path, **span):
    return [
        (each.index, round(each.time, 6), each.rgb().sum()) for each in read_frames(one_source(path, **span))
    ]


def assert_parts_match(path, starts):
    whole = summary(path)
    for first in starts:
        assert summary(path, start=whole[first][1], end=whole[first + 4][1]) == whole[first : first + 4]


@pytest.mark.parametrize("name", KINDS)
def test_a_late_start_decodes_little_and_changes_nothing(tmp_path, monkeypatch, caplog, name):
    path = encode(tmp_path / name, pictures(), *KINDS[name])
    assert_parts_match(path, [1, 12, 23, 35, 36, 37, 66])
    decoded, decode = [], Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda self, packet: decoded.append(1) or decode(self, packet))
    frames = read_frames(one_source(path, start=2.6))
    assert len(decoded) < 30 and [each.continues for each in frames[:2]] == [False, True]
    assert not caplog.text


@pytest.mark.parametrize("name", ["b.avi", "b.h264"])
def test_frames_whose_order_only_decoding_tells_are_still_right(tmp_path, name):
    assert_parts_match(encode(tmp_path / name, pictures(), options=OPEN_GOP), [37])


def test_numbers_count_frames_where_the_rate_varies(tmp_path):
    times = [(number + number // 7 * 3) / 25 for number in range(72)]
    assert_parts_match(encode(tmp_path / "clip.mp4", pictures(), options=OPEN_GOP, times=times), [30, 49, 60])


def test_a_missing_start_and_a_restarted_clock_are_counted_through(tmp_path):
    clip = encode(tmp_path / "clip.ts", pictures(), options=OPEN_GOP).read_bytes()
    (path := tmp_path / "joined.ts").write_bytes(clip[len(clip) // 188 // 5 * 188 :] + clip)
    assert_parts_match(path, [3, 10, 40, 62, 70, 110])


def test_frames_that_an_edit_hides_are_not_counted(tmp_path):
    path = tmp_path / "trimmed.mp4"
    with (
        av.open(encode(tmp_path / "clip.mp4", pictures(), options=PLAIN)) as whole,
        av.open(path, "w") as trimmed,
    ):
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in (packet for packet in whole.demux() if packet.size):
            hidden = int(Fraction(3, 25) / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - hidden, packet.dts - hidden, stream
            trimmed.mux(packet)
    assert len(summary(path)) == 69
    assert_parts_match(path, [10, 16, 50])


def test_a_start_past_the_end_says_how_long_the_video_is(tmp_path):
    with pytest.raises(KeyhopError, match=r"last frame is at 2\.84 s"):
        summary(encode(tmp_path / "clip.mp4", pictures(), options=PLAIN), start="1:00")


def test_a_raw_stream_takes_the_rate_that_it_is_given(tmp_path):
    path = encode(tmp_path / "clip.h264", pictures(), options=PLAIN)
    assert [each[:2] for each in summary(path, fps=10, start=5, end=5.2)] == [(50, 5), (51, 5.1)]
