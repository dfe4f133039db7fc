import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import keyhop
from footage import KEYHOP, read_frames, records, run_keyhop
from keyhop.boxes import iou
from keyhop.cli import main


def assert_refused(finished, *words):
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 1
    assert all(str(word) in line for word in words)


def test_results_go_to_standard_output_and_the_device_is_named(pipeline, street):
    finished = run_keyhop("detect", street, "--interval", 10, "--backend", "cpu")
    results = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [result["frame"] for result in results if result["key"]] == [0, 10, 20]
    assert finished.returncode == 0 and "on CPU" in finished.stderr


def test_a_folder_gets_a_file_for_each_input_and_a_bad_one_stops_nothing(coarse_bundle, street, tmp_path):
    twin = shutil.copy(street, tmp_path / "twin.v2.mp4")
    videos = street, tmp_path / "absent.mp4", twin
    finished = run_keyhop("detect", *videos, "--bundle", coarse_bundle.folder, "-o", tmp_path / "out")
    assert finished.returncode == 1 and "absent.mp4" in finished.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["street.jsonl", "twin.v2.jsonl"]
    assert records(tmp_path / "out/street.jsonl") == records(tmp_path / "out/twin.v2.jsonl")


def test_a_bad_input_leaves_earlier_results_alone(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "old.jsonl").write_text("kept")
    assert_refused(
        run_keyhop("detect", tmp_path / "empty.mp4", "-o", tmp_path / "old.jsonl"), "empty.mp4", "is empty"
    )
    assert (tmp_path / "old.jsonl").read_text() == "kept"


@pytest.mark.parametrize("command", [["detect"], ["fit"], ["bench"], ["export", "--model"], []])
def test_the_password_in_a_url_is_never_repeated(command):
    finished = run_keyhop(*command, "rtsp://admin:s3cret@127.0.0.1/gate")
    assert_refused(finished, "rtsp://", "Save the video")
    assert "s3cret" not in finished.stdout + finished.stderr


def test_nor_does_the_python_api_repeat_it():
    with pytest.raises(keyhop.KeyhopError, match="rtsp://") as refusal:
        keyhop.detect("rtsp://admin:s3cret@127.0.0.1/gate")
    assert "s3cret" not in str(refusal.value) and refusal.value.__context__ is None


def test_an_unwritable_output_is_refused(street):
    assert_refused(run_keyhop("detect", street, "-o", street / "under-a-file.jsonl"), "Cannot write")


def test_a_full_disk_is_reported_in_a_line(coarse_bundle, street):
    for option in ("--output", "--annotate"):
        finished = run_keyhop("detect", street, "--bundle", coarse_bundle.folder, option, "/dev/full")
        assert finished.returncode == 1 and "Traceback" not in finished.stderr
        assert "No space left" in finished.stderr.splitlines()[-1]


@pytest.mark.parametrize("alias", ["symlink_to", "hardlink_to", None])
@pytest.mark.parametrize(("option", "name"), [("--annotate", "alias.mp4"), ("--output", "alias.jsonl")])
def test_no_output_overwrites_an_input(street, tmp_path, caplog, alias, option, name):
    video = target = shutil.copy(street, tmp_path / "video.mp4")
    if alias:
        getattr(target := tmp_path / name, alias)(video)
    assert main(["detect", str(video), option, str(target)]) == 1
    assert "would overwrite the input" in caplog.text and video.read_bytes() == street.read_bytes()


def test_inputs_with_one_name_do_not_overwrite_each_other(street, tmp_path):
    assert_refused(
        run_keyhop("detect", street, shutil.copy(street, tmp_path), "-o", tmp_path / "out"), "street.jsonl"
    )


def test_a_model_that_cannot_be_downloaded_gets_one_line(street, tmp_path, monkeypatch):
    for name, value in {"KEYHOP_CACHE": tmp_path, "HF_HOME": tmp_path, "HF_HUB_OFFLINE": 1}.items():
        monkeypatch.setenv(name, str(value))
    finished = run_keyhop("detect", street, "-o", tmp_path / "out.jsonl")
    assert_refused(finished, "facebook/detr-resnet-50", "connection", "--bundle")
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_whole_lines_and_a_playable_video(pipeline, bikes, tmp_path, number):
    results, video = tmp_path / "out.jsonl", tmp_path / "out.mp4"
    command = [*KEYHOP, "detect", bikes, "-o", results, "--annotate", video]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        while running.poll() is None and not (results.exists() and results.stat().st_size > 2000):
            time.sleep(0.02)
        running.send_signal(number)
        assert "Traceback" not in running.communicate()[1]
    assert running.returncode == 130
    assert 0 < len(records(results)) == len(read_frames(video)) < 250


def test_a_reader_that_leaves_causes_no_traceback(pipeline, bikes):
    with subprocess.Popen(
        [*KEYHOP, "detect", bikes], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as running:
        assert json.loads(running.stdout.readline())["frame"] == 0
        running.stdout.close()
        assert b"Error" not in running.stderr.read()


def test_every_form_of_a_video_gives_its_right_result(coarse_pipeline, shared, program, tmp_path):
    program("ffmpeg")
    source = shared / "clips/train/sam2_juggle.mp4"
    small = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        source,
        "-frames:v",
        "60",
        "-vf",
        "scale=640:-2",
        tmp_path / "small.mp4",
    ]
    subprocess.run(small, check=True)
    subprocess.run([shared / "make_videos.sh", "forms", tmp_path / "small.mp4", tmp_path], check=True)

    def person(video):
        results = list(coarse_pipeline.detect(video))
        assert (np.diff([result.time for result in results]) > 0).all()
        return np.array(
            [next(each.box for each in result.detections if each.label == "person") for result in results]
        )

    clean = person(tmp_path / "clean.mp4")
    for video in (tmp_path / "same").iterdir():
        assert iou(person(video), clean).mean() > 0.85, video.name
    for video in (tmp_path / "damaged").iterdir():
        finished = run_keyhop("detect", video, "--bundle", coarse_pipeline.bundle.folder)
        assert finished.returncode == 0 and len(finished.stdout.splitlines()) >= 30
        assert len(finished.stderr.splitlines()) > 2, video.name
    for video in (tmp_path / "refused").iterdir():
        assert_refused(run_keyhop("detect", video, "-o", tmp_path / "never.jsonl"), video.name)
    assert not (tmp_path / "never.jsonl").exists()
