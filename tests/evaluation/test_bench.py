import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from footage import encode
from keyhop import Detection, FrameResult, KeyhopError
from keyhop.cli import main
from keyhop.evaluation.accuracy import accuracy_on_labels
from keyhop.evaluation.labels import labels_beside, read_labels
from keyhop.evaluation.orders import peers_folder
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.tracking import discovery_delays
from keyhop.pipeline import find_bundle
from toy_detectors import ULTRALYTICS, crossing, toy_detector

PEOPLE = ULTRALYTICS | {"names": "{0: 'person', 1: 'person', 2: 'dog'}"}


def write_run(path, frames):
    """`frames` holds a list of (box, score, track) for each frame."""
    results = (
        FrameResult(
            index,
            index / 25,
            True,
            [Detection(box, score, "person", track, 0) for box, score, track in found],
        )
        for index, found in enumerate(frames)
    )
    path.write_text("".join(result.to_json() + "\n" for result in results))
    return read_results(path)[0]


@pytest.fixture(scope="module")
def toy_bundle(tmp_path_factory):
    model = toy_detector(tmp_path_factory.mktemp("toy") / "toy.onnx", "yolov8", batch=2, metadata=PEOPLE)
    return find_bundle(None, str(model), None, None).folder


@pytest.fixture
def bench(toy_bundle, tmp_path, capsys, monkeypatch):
    """Runs the command on two labelled blocks, with few intervals and the shortest trial of cameras."""
    truth, pictures = crossing(24)
    video = encode(tmp_path / "blocks.mp4", pictures)
    lines = [
        f"{frame + 1},{track},{x1},{y1},{x2 - x1},{y2 - y1},1\n"
        for frame, boxes in enumerate(truth)
        for track, (x1, y1, x2, y2) in enumerate(boxes, 1)
    ]
    (tmp_path / "blocks.gt.txt").write_text("".join(lines))
    monkeypatch.setattr("keyhop.evaluation.variants.CURVE_INTERVALS", (8,))
    monkeypatch.setattr("keyhop.evaluation.sweep.SHORTER", ())
    monkeypatch.setattr("keyhop.evaluation.sweep.LONGER", (12,))
    monkeypatch.setattr("keyhop.evaluation.sweep.QUICK_SECONDS", np.inf)  # No row is left out by the clock.
    monkeypatch.setattr("keyhop.evaluation.comparison.PEERS", ("Norfair", "MedianFlow"))
    monkeypatch.setattr("keyhop.evaluation.cameras.LOAD_SECONDS", 1e-3)

    def run(*options):
        status = main(
            ["bench", str(video), "--bundle", str(toy_bundle), "--backend", "cpu", *map(str, options)]
        )
        return status, capsys.readouterr().out

    return run


def test_one_run_gives_every_figure_and_a_second_resumes_it(bench, toy_bundle, tmp_path, monkeypatch):
    if not (peers_folder() / "norfair").exists():
        pytest.skip("needs the peers, which `make peers` installs")
    kept, plot = tmp_path / "kept", tmp_path / "plot.png"
    options = ["--peers", "--second-bundle", toy_bundle, "--keep", kept]
    status, text = bench(*options, "--reference", "--plot", plot)
    assert (
        status == 0 and text == (kept / "bench.md").read_text() and plot.read_bytes().startswith(b"\x89PNG")
    )
    for words in (
        "of the best peer:",
        "At fixed intervals",
        "cameras at 25 frames/s",
        "the second bundle",
        "so it ran once",
    ):
        assert words in text

    report = json.loads((kept / "bench.json").read_text())
    rows = {row["name"]: row for row in report["rows"]}
    whole = [name for name, row in rows.items() if row["detector_seconds"] is None]
    assert whole == ["frame", "fast", "fast --no-lookahead", "fast, second bundle"]
    assert all(50 < rows[name]["peak_megabytes"] < 1500 for name in whole)
    assert {"hold boxes", "shift by motion", "Norfair", "MedianFlow"} < {
        row["series"] for row in rows.values()
    }
    assert [rows["frame"][name] for name in ("ap50", "idf1", "key_share", "speedup")] == [100, 100, 1, 1]
    assert rows["fast"]["key_share"] < 0.3 and rows["fast"]["ap50"] > 50 and report["bytetrack_idf1"] > 50
    for name in ("fast", "fast --no-lookahead"):
        for field in ("key_share", "ap50", "ap"):
            assert rows[f"{name}, replayed"][field] == pytest.approx(rows[name][field], rel=0.01)
    charges = [row["detector_seconds"] / row["key_share"] for row in rows.values() if row["detector_seconds"]]
    assert charges == pytest.approx([charges[0]] * (len(rows) - len(whole)))
    assert report["equal_accuracy"]["seconds"] == rows["fast --no-lookahead, replayed"]["seconds"]
    assert [each["mode"] for each in report["cameras"]] == ["frame", "fast"]

    # As if it had been killed before its last row, and the peers had gone since.
    shutil.rmtree(kept / "MedianFlow-interval-12")
    monkeypatch.setenv("KEYHOP_PEERS", str(tmp_path / "none"))
    status, text = bench(*options, "--resume", "--fps", 0.5, "--json")
    resumed = json.loads(text)
    assert resumed["rows"] == report["rows"][:-1] and list(resumed["missing_peers"]) == ["MedianFlow"]
    assert all(each["cameras"] == int(2 * each["frames_per_second"]) > 0 for each in resumed["cameras"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--fps", "0"], "--fps is 0"),
        (["--fps", "nan"], "--fps is nan"),
        (["--resume"], "--keep"),
        (["--latency", "--peers"], "Leave out --peers"),
        (["--mode", "frame", "--reference"], "Only fast mode can be run with --reference"),
        (["--second-bundle", "nowhere"], "nowhere"),
    ],
)
def test_options_that_cannot_work_are_refused_before_anything_is_timed(bench, caplog, options, words):
    assert bench(*options) == (1, "") and words in caplog.text and "Running" not in caplog.text


def test_a_workers_refusal_is_passed_on(bench, caplog):
    assert bench("--mode", "accurate", "--ablation") == (1, "") and "Leave out --ablation" in caplog.text


def test_accuracy_agrees_with_the_independent_scorer(shared, tmp_path):
    random, videos = np.random.default_rng(0), sorted((shared / "clips/labelled").glob("*.mp4"))
    labels, runs = list(map(labels_beside, videos)), []
    for video, truth in zip(videos, labels, strict=True):
        frames = [[] for _ in range(truth.frames.max() + 1)]
        for frame, box in zip(
            truth.frames, truth.boxes + random.normal(0, 3, truth.boxes.shape), strict=True
        ):
            frames[frame].append((box.tolist(), random.uniform(0.3, 1), 1))
        runs.append(write_run(tmp_path / f"{video.stem}.jsonl", frames))
    expected = json.loads(subprocess.check_output([sys.executable, shared / "score.py", tmp_path, "--json"]))
    assert accuracy_on_labels(runs, labels) == pytest.approx([expected["ap50"], expected["ap"]], abs=0.01)


def test_delays_count_only_objects_followed_for_a_second(tmp_path):
    early, missed, brief = (((left, 0, left + 9, 9), 0.9, left) for left in (10, 30, 50))
    reference = write_run(
        tmp_path / "a.jsonl", [[early, missed] + [brief] * (index < 9) for index in range(30)]
    )
    run = write_run(tmp_path / "b.jsonl", [[early] * (index >= 3) for index in range(30)])
    assert discovery_delays(run, reference) == [3, np.inf]


@pytest.mark.parametrize(
    "text",
    [
        "0,1.5,2,30,40\n",
        "\ufeffframe,x1,y1,x2,y2\r\n0,1.5,2,30,40\r\n,,,,\r\n",
        "# a comment\n0;1,5;2;30;40",
        '"0", "1.5", "2", "30", "40"\n\n',
        "0\t1.5\t2\t30\t40\n",
        " 0  1.5 2 30 40 \n",
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "a.box.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "a.box.csv").boxes.tolist() == [[1.5, 2, 30, 40]]


@pytest.mark.parametrize("line", ["1,2,3", "#REF!,1,2,3,4", "1,nan,2,3,4", "-1,1,2,3,4", "frame,x,y,w,h"])
def test_a_wrong_label_is_named_with_its_line(tmp_path, line):
    (tmp_path / "a.box.csv").write_text(f"0,1,2,3,4\n{line}\n")
    with pytest.raises(KeyhopError, match=r"a\.box\.csv, line 2"):
        read_labels(tmp_path / "a.box.csv")
