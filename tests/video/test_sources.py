"""Folders, patterns, images and pipes."""

import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from footage import CAMERA, difference, encode, pan, read_frames
from keyhop import KeyhopError, detect, find_sources
from keyhop.video.reader import probe
from keyhop.video.sources import one_source, parse_time


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "cam10.MP4 cam2.mp4 cam2.jpg notes.txt ._cam2.mp4 day[1]/a.ts day[1]/b.bin .trash/old.mp4"
    for name in [*names.split(), *(f"walk/img1/f{number}.png" for number in (10, 9, 1, "1 copy"))]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("empty").mkdir()


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        (["."], ["cam2.mp4", "cam10.MP4", "day[1]/a.ts", "walk/img1/*.png"]),
        (["**"], ["cam2.mp4", "cam10.MP4", "day[1]/a.ts", "walk/img1/*.png"]),
        (["cam*", "./cam2.mp4"], ["cam2.mp4", "cam10.MP4"]),
        (["**/*.ts", "day[1]/*.bin"], ["day[1]/a.ts", "day[1]/b.bin"]),
        (
            ["walk/img1/f9.png", "-", "walk/img1/f1.png", "cam2.jpg"],
            ["walk/img1/*.png", "standard input", "cam2.jpg"],
        ),
    ],
)
def test_inputs_expand_to_each_video_once(archive, inputs, names):
    sources = find_sources(inputs, start="1:00", end=90)
    assert [str(source) for source in sources] == names
    assert pickle.loads(pickle.dumps(sources)) == sources and sources[0].start == 60


def test_images_come_in_natural_order_under_their_sequences_name(archive):
    source = one_source("walk/img1/f%d.png")
    assert ([path.stem for path in source.paths], source.stem) == (["f1", "f9", "f10"], "walk")


@pytest.mark.parametrize(
    ("name", "cause"), [("empty", "no video was found"), ("*.avi", "no video matches"), ("walk", "is empty")]
)
def test_an_input_that_names_no_video_fails_only_when_opened(archive, name, cause):
    source = one_source(name)
    with pytest.raises(KeyhopError, match=cause):
        probe(source)


def test_times_are_seconds_or_clock_times():
    assert [*map(parse_time, ("90", " 1.5s", "1:30", "90:00", "01:02:03.5"))] == [90, 1.5, 90, 5400, 3723.5]
    for wrong in ("", "-1", "nan", "1:75", "1:75:00", "1,5", "1:2:3:4"):
        with pytest.raises(KeyhopError, match="is not a time"):
            parse_time(wrong)
    with pytest.raises(KeyhopError, match="not after the start"):
        find_sources(["a.mp4"], start=5, end=5)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_images_are_turned_as_their_exif_says(tmp_path, suffix):
    shown = []
    for orientation in range(1, 9):
        image = Image.fromarray(pan(1, size=(64, 48))[0])
        (exif := image.getexif())[0x0112] = orientation
        image.save(
            tmp_path / f"{orientation}%d.{suffix}", exif=exif, **{"quality": 98} if suffix != "tiff" else {}
        )
        shown.append(np.array(ImageOps.exif_transpose(image)))
    frames = read_frames(one_source(tmp_path))
    assert max(difference(frame.rgb(), image) for frame, image in zip(frames, shown, strict=True)) < 6


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("RGBA", "png"), ("1", "png"), ("RGB", "bmp")],
)
def test_images_of_any_colour_kind_are_read_whatever_their_suffix(tmp_path, mode, suffix):
    Image.fromarray(pan(1, size=(65, 49))[0]).convert(mode).save(path := tmp_path / f"a.{suffix}", quality=98)
    [frame] = read_frames(one_source(path.rename(path := tmp_path / "a.jpeg")))
    assert difference(frame.rgb(), np.array(Image.open(path).convert("RGB"))) < 6
    assert frame.glance(frame.view.displayed._replace(width=32, height=24))[1].shape == (24, 32)


def test_a_bad_image_or_a_new_size_breaks_the_sequence_but_not_its_numbering(tmp_path, caplog):
    for number, width in enumerate([64, 64, 64, 64, 64, 96, 96]):
        Image.fromarray(pan(1, size=(width, 48))[0]).save(tmp_path / f"{number}.jpg")
    (tmp_path / "2.jpg").write_text("<html>")
    frames = read_frames(one_source(tmp_path, start=0.5, end=3, fps=2))
    found = [(frame.index, frame.time, frame.continues) for frame in frames]
    assert found == [(1, 0.5, False), (3, 1.5, False), (4, 2, True), (5, 2.5, False)]
    assert "2.jpg is left out" in caplog.text and "changes size to 96x48 at 5.jpg" in caplog.text
    caplog.clear()
    assert len(read_frames(one_source(tmp_path, end=1.5, fps=2))) == 2 and "2.jpg is left out" in caplog.text


@pytest.mark.parametrize("kind", ["mp4", "ts", "mkv", "avi", "h264"])
def test_a_pipe_reads_as_its_file_does(tmp_path, kind):
    clip = encode(tmp_path / f"clip.{kind}", pan(20), options={**CAMERA, "crf": "5", "preset": "ultrafast"})
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[clip.read_bytes()], daemon=True).start()
    source = one_source(pipe)
    assert probe(source) is None and not source.rereadable
    piped, stored = (
        [(each.time, each.rgb().sum()) for each in read_frames(video)] for video in (source, clip)
    )
    assert piped == stored


def test_leaving_early_does_not_wait_for_a_pipe_that_has_stalled(tmp_path, small_bundle):
    earlier = set(threading.enumerate())
    os.mkfifo(pipe := tmp_path / "pipe")
    with pipe.open("r+b", buffering=0) as writer:
        writer.write(encode(tmp_path / "clip.mkv", pan(1, size=(64, 48)) * 58).read_bytes())
        results = detect(pipe, bundle=small_bundle.folder, mode="frame")
        while next(results).frame < 50:
            pass
        results.close()
    assert not [thread for thread in {*threading.enumerate()} - earlier if thread.name.startswith("keyhop")]


def test_the_python_api_reads_standard_input(tmp_path, small_bundle):
    script = "import sys, keyhop; print([r.frame for r in keyhop.detect('-', bundle=sys.argv[1], start=0.1)])"
    clip = encode(tmp_path / "clip.mp4", pan(6)).read_bytes()
    assert (
        subprocess.check_output([sys.executable, "-c", script, small_bundle.folder], input=clip)
        == b"[3, 4, 5]\n"
    )
