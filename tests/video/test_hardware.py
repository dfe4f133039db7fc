"""Only the last test needs a GPU. The rest see what happens without one, and NVDEC's pixel formats."""

import logging
from dataclasses import replace

import av
import numpy as np
import pytest

import keyhop
from footage import difference, encode, pan, read_frames
from keyhop.cli import main
from keyhop.options import RunOptions
from keyhop.video import hardware
from keyhop.video.estimator import MotionEstimator
from keyhop.video.geometry import Size
from keyhop.video.hardware import DecoderChoice, decoder_of
from keyhop.video.reader import VideoReader


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("hardware") / "pan.mp4", pan(4, (8, 4), (640, 480)))


@pytest.fixture
def no_gpu(monkeypatch):
    """So that FFmpeg's own refusal is met on any machine."""
    real = hardware.HWAccel
    monkeypatch.setattr(hardware, "HWAccel", lambda kind, **settings: real(kind, "99", **settings))


def test_without_a_gpu_the_cpu_decodes_and_one_warning_says_so(small_bundle, clip, no_gpu, caplog):
    pipeline = keyhop.Pipeline(bundle=small_bundle.folder)
    plain = list(pipeline.detect(clip, min_score=0))
    assert "decoded" not in caplog.text
    asked = list(pipeline.detect(clip, min_score=0, decoder="nvdec"))
    assert asked == plain and {result.decoder for result in asked} == {"cpu"}
    assert caplog.text.count("pan.mp4: decoded on the CPU") == 1


def test_the_command_says_which_decoder_it_got(small_bundle, clip, no_gpu, caplog, capsys):
    assert main(["detect", str(clip), "--bundle", str(small_bundle.folder), "--decoder", "nvdec"]) == 0
    printed = capsys.readouterr()
    assert "pan.mp4: decoded on the CPU" in caplog.text + printed.err and len(printed.out.splitlines()) == 4


def test_an_unknown_decoder_is_refused(clip):
    with pytest.raises(keyhop.KeyhopError, match="no decoder 'vaapi'"):
        keyhop.detect(clip, decoder="vaapi")


def test_a_change_of_decoder_does_not_redo_finished_inputs():
    assert repr(RunOptions(decoder="nvdec")) == repr(RunOptions())


def test_a_silent_fall_back_inside_ffmpeg_is_seen(clip):
    with av.open(str(clip)) as container:
        codec = container.streams.video[0].codec_context
        codec.pix_fmt = "cuda"  # As PyAV leaves it when it is given a device.
        assert decoder_of(codec) == "nvdec"
        next(container.decode(video=0))
        assert decoder_of(codec) == "cpu"


def test_each_change_of_decoder_is_logged_once(caplog):
    choice = DecoderChoice("nvdec", "gate")
    with caplog.at_level(logging.INFO, "keyhop"):
        for got in ("nvdec", "nvdec", "cpu", "cpu", "nvdec"):
            choice.note(got)
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING", "INFO"]


@pytest.mark.parametrize("pixels", ["nv12", "p010le", "p016le", "nv16", "yuv444p", "yuv444p16le"])
def test_nvdec_pictures_give_the_same_pixels_and_motion(clip, pixels):
    estimator, size = MotionEstimator(), Size(640, 480)
    with VideoReader(clip, vectors=False) as reader:
        for frame in reader:
            copied = replace(frame, picture=frame.picture.reformat(format=pixels))
            seen = estimator.observe(copied, size)
            assert difference(copied.rgb(size), frame.rgb(size)) < 6
            assert difference(seen.glance, frame.glance(size.shrunk(2))[0]) < 6
    assert np.median(seen.motion.behind, axis=(0, 1)) == pytest.approx([4, 2], abs=0.3)


@pytest.mark.gpu
def test_nvdec_gives_the_cpus_pictures(clip):
    if DecoderChoice("nvdec", "").device() is None:
        pytest.skip("needs an NVIDIA GPU")
    with VideoReader(clip, decoder="nvdec") as reader:
        for frame, expected in zip(reader, read_frames(clip), strict=True):
            assert (frame.decoder, frame.time) == ("nvdec", expected.time)
            assert difference(frame.rgb(), expected.rgb()) < 6
