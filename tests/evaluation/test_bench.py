import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from footage import run_keyhop
from keyhop import Detection, FrameResult, KeyhopError
from keyhop.evaluation.accuracy import accuracy_on_labels
from keyhop.evaluation.labels import labels_beside, read_labels
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.tracking import discovery_delays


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


def test_the_command_compares_the_modes_and_baselines(coarse_pipeline, street, tmp_path):
    video = shutil.copy(street, tmp_path / "street.mp4")
    lines = [
        f"{result.frame + 1},{found.track},{x1},{y1},{x2 - x1},{y2 - y1},1\n"
        for result in coarse_pipeline.detect(video, mode="frame")
        for found in result.detections
        for x1, y1, x2, y2 in [found.box]
        if found.label == "person"
    ]
    (tmp_path / "street.gt.txt").write_text("".join(lines))
    options = ["--bundle", coarse_pipeline.bundle.folder, "--json", "--plot", tmp_path / "plot.png"]
    report = json.loads(run_keyhop("bench", video, *options).stdout)
    rows = {row["series"]: row for row in report["rows"]}
    assert list(rows) == ["frame", "fast", "fast --no-lookahead", "hold boxes", "shift by motion"]
    assert [rows["frame"][name] for name in ("ap", "idf1", "key_share", "speedup")] == pytest.approx(
        [100, 100, 1, 1]
    )
    assert rows["fast"]["key_share"] < 0.3 and rows["fast"]["ap50"] > 50
    assert all(200 < row["peak_megabytes"] < 1500 for row in rows.values())
    assert report["bytetrack_idf1"] > 50 and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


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
