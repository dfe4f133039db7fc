import csv
import json
import shutil
import signal
import socket
import subprocess
import threading
import traceback
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

import keyhop
from footage import KEYHOP, encode, pan, read_frames, records, run_interrupted, run_keyhop
from keyhop.boxes import iou
from keyhop.cli import main
from stand_ins import toy_bundle
from toy_detectors import crossing


def assert_refused(finished, *words):
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 1
    assert all(str(word) in line for word in words)


def test_results_go_to_standard_output_and_the_device_is_named(pipeline, street):
    finished = run_keyhop("detect", street, "--interval", 10, "--backend", "cpu")
    results = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [result["frame"] for result in results if result["key"]] == [0, 10, 20]
    assert finished.returncode == 0 and "on CPU" in finished.stderr


def test_a_bad_input_leaves_earlier_results_alone(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "old.jsonl").write_text("kept")
    assert_refused(
        run_keyhop("detect", tmp_path / "empty.mp4", "-o", tmp_path / "old.jsonl"), "empty.mp4", "is empty"
    )
    assert (tmp_path / "old.jsonl").read_text() == "kept"


@pytest.fixture
def unanswered_url():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        yield f"rtsp://admin:s3cret@127.0.0.1:{silent.getsockname()[1]}/gate"


@pytest.mark.parametrize("command", [["detect"], ["fit", "-o", "w"], ["bench"], ["export", "--model"], []])
def test_the_password_in_a_url_is_never_repeated(command, unanswered_url):
    finished = run_keyhop(*command, unanswered_url)
    assert finished.returncode and "Traceback" not in finished.stderr
    assert "s3cret" not in finished.stdout + finished.stderr


@pytest.mark.parametrize("command", [["detect"], ["fit", "-o", "w"], ["detect", "a.mp4", "--mode"], []])
@pytest.mark.parametrize(
    "address",
    [
        "admin:s3cret@127.0.0.1:554/gate",
        " admin:s3/cret@s3cret@localhost ",
        "rtsp//admin:s3cret@127.0.0.1/gate",
        "127.0.0.1:8080/video.cgi?user=admin&pwd=s3cret",
    ],
)
def test_nor_is_it_when_the_scheme_is_forgotten(command, address, caplog, capsys):
    with suppress(SystemExit):
        assert main([*command, address])
    said = caplog.text + "".join(capsys.readouterr())
    assert "s3cret" not in said and "url" in said.lower()


@pytest.mark.parametrize("name", ["gate@2x.mp4", "gate/12:30@2x.mp4", "12:30@*.mp4", "by/cam?day=1/*.mp4"])
def test_a_missing_file_that_looks_a_little_like_an_address_is_still_named(name, caplog):
    assert main(["detect", name]) == 1 and name in caplog.text


def test_the_python_api_never_repeats_a_password(unanswered_url):
    with pytest.raises(keyhop.KeyhopError, match="rtsp://") as refusal:
        keyhop.detect(unanswered_url)
    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


@pytest.fixture(scope="module")
def toy(small_bundle, tmp_path_factory):
    return toy_bundle(tmp_path_factory.mktemp("toy")).folder


@pytest.fixture
def small(small_bundle):
    return ["--bundle", str(small_bundle.folder), "--min-score", "0"]


def test_a_part_of_standard_input_goes_to_standard_output_as_a_table(small, tmp_path):
    with encode(tmp_path / "a.mkv", pan(10, size=(96, 64))).open("rb") as video:
        finished = run_keyhop(
            "detect", "-", *small, "--start", 0.08, "--end", "0:00.2", "--format", "csv", stdin=video
        )
    rows = list(csv.DictReader(finished.stdout.splitlines()))
    assert {row["time"] for row in rows} == {"0.08", "0.12", "0.16"} and rows[0]["video"] == "standard input"


def test_a_pattern_of_images_keeps_its_names_in_coco(small, tmp_path):
    for number, picture in zip((9, 10, 11), pan(3, size=(96, 64)), strict=True):
        cv2.imwrite(str(tmp_path / f"f{number}.png"), picture)
    output = tmp_path / "out.coco.json"
    assert main(["detect", str(tmp_path / "f*.png"), *small, "--fps", "2", "-o", str(output)]) == 0
    assert [
        (each["file_name"], each["time"], each["width"]) for each in json.loads(output.read_text())["images"]
    ] == [("f9.png", 0, 96), ("f10.png", 0.5, 96), ("f11.png", 1, 96)]


def test_urls_get_names_of_their_own_that_hold_no_secret_and_are_never_skipped(small, tmp_path, caplog):
    for seed in (1, 2):
        encode(tmp_path / f"s3cret{seed}.mkv", pan(3, size=(96, 64), seed=seed))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        urls = [f"http://me:s3cret@127.0.0.1:{server.server_port}/s3cret{seed}.mkv" for seed in (1, 2)]
        try:
            codes = [
                main(["detect", *urls, *small, "--format", "csv", "-o", str(tmp_path / "out")]) for _ in "12"
            ]
        finally:
            server.shutdown()
    assert codes == [0, 0] and caplog.text.count("2 done") == 2
    assert len({path.read_bytes() for path in tmp_path.glob("out/*.csv")}) == 2
    written = [f"{path.name} {path.read_text()}" for path in tmp_path.glob("out/**/*") if path.is_file()]
    assert not any("s3cret" in text for text in [caplog.text, *written])


def test_classes_leave_the_other_boxes_as_they_are(coarse_pipeline, street, tmp_path, caplog):
    def boxes(classes):
        results = coarse_pipeline.detect(street, end=0.1, classes=classes)
        return [(each.label, list(each.box)) for result in results for each in result.detections]

    every, people = boxes(None), boxes(["Person"])
    assert people == [box for box in every if box[0] == "person"] and 0 < len(people) < len(every)
    output = tmp_path / "out.jsonl"
    command = [
        *map(str, ["detect", street, "--end", 0.1, "--bundle", coarse_pipeline.bundle.folder, "-o", output])
    ]
    assert main([*command, "--exclude-classes", "person"]) == 0
    others = [(each["label"], each["box"]) for record in records(output) for each in record["detections"]]
    assert others == [box for box in every if box[0] != "person"]
    assert main([*command, "--classes", "car,persn"]) == 1 and "It has 'person'" in caplog.text
    with pytest.raises(keyhop.KeyhopError, match="no class 'persn'"):
        coarse_pipeline.detect(street, classes="persn")


def test_an_unwritable_output_is_refused(street):
    assert_refused(run_keyhop("detect", street, "-o", street / "under-a-file.jsonl"), "Cannot write")


def test_a_full_disk_is_reported_in_a_line(small, street):
    for option in ("--output", "--annotate"):
        finished = run_keyhop("detect", street, *small, option, "/dev/full")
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


def test_a_model_that_cannot_be_downloaded_gets_one_line(street, tmp_path, monkeypatch):
    for name, value in {"KEYHOP_CACHE": tmp_path, "HF_HOME": tmp_path, "HF_HUB_OFFLINE": 1}.items():
        monkeypatch.setenv(name, str(value))
    finished = run_keyhop("detect", street, "-o", tmp_path / "out.jsonl")
    assert_refused(finished, "facebook/detr-resnet-50", "connection", "--bundle")
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_whole_lines_and_a_playable_video(small, bikes, tmp_path, number):
    results, video = tmp_path / "out.jsonl", tmp_path / "out.mp4"
    finished = run_interrupted(number, 4, "detect", bikes, *small, "-o", results, "--annotate", video)
    assert finished.returncode == 130 and "Traceback" not in finished.stderr
    assert len(records(results)) == len(read_frames(video)) == 5


def test_a_reader_that_leaves_causes_no_traceback(small, bikes):
    with subprocess.Popen(
        [*KEYHOP, "detect", bikes, *small], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as running:
        assert json.loads(running.stdout.readline())["frame"] == 0
        running.stdout.close()
        assert b"Error" not in running.stderr.read()


def test_every_form_of_a_video_gives_its_right_result(toy, shared, program, tmp_path, caplog, capsys):
    program("ffmpeg")
    truth, pictures = crossing(60)
    # Grain makes each frame many packets long, so that the damage falls within one.
    grain = np.random.default_rng(0).integers(-16, 17, (*np.shape(pictures)[:3], 1))
    encode(tmp_path / "source.mp4", (pictures + grain).clip(0, 255).astype(np.uint8))
    subprocess.run([shared / "make_videos.sh", "forms", tmp_path / "source.mp4", tmp_path], check=True)
    pipeline = keyhop.Pipeline(bundle=toy)
    for video in (tmp_path / "same").iterdir():
        results = list(pipeline.detect(video, classes=["person"]))
        assert (np.diff([result.time for result in results]) > 0).all(), video.name
        person = np.array([result.detections[0].box for result in results])
        assert iou(person, truth[:, 0]).mean() > 0.85, video.name
    for video in (tmp_path / "damaged").iterdir():
        caplog.clear()
        assert main(["detect", str(video), "--bundle", str(toy)]) == 0
        assert len(capsys.readouterr().out.splitlines()) >= 30
        assert any(each.levelname == "WARNING" and video.name in each.message for each in caplog.records)
    for video in (tmp_path / "refused").iterdir():
        caplog.clear()
        assert main(["detect", str(video), "-o", str(tmp_path / "never.jsonl")]) == 1
        (line,) = caplog.text.splitlines()
        assert video.name in line
    assert not (tmp_path / "never.jsonl").exists()
