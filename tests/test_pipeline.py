"""The Python API, on the real detector."""

import json
import subprocess
import sys
import threading

import numpy as np
import pytest

import keyhop
from footage import encode, pan
from keyhop.boxes import iou


@pytest.fixture(scope="module")
def per_frame(pipeline, street):
    return list(pipeline.detect(street, mode="frame"))


def boxes(result):
    return result.to_supervision().xyxy


def test_frame_mode_finds_what_is_there(per_frame):
    assert all(result.key for result in per_frame)
    assert {"person", "car"} <= {found.label for result in per_frame for found in result.detections}
    record = json.loads(per_frame[3].to_json())
    assert list(record) == ["frame", "time", "key", "detections"] and record["time"] == 0.12
    assert list(record["detections"][0]) == ["box", "score", "label", "track"]


@pytest.mark.parametrize("lookahead", [False, True])
def test_fast_mode_agrees_with_frame_mode_on_few_key_frames(pipeline, street, per_frame, lookahead):
    results = list(pipeline.detect(street, lookahead=lookahead))
    assert [(each.frame, each.time) for each in results] == [(each.frame, each.time) for each in per_frame]
    assert sum(result.key for result in results) <= len(results) / 4
    overlaps = []
    for fast, slow in zip(results, per_frame, strict=True):
        overlaps.append(iou(boxes(fast), boxes(slow)[0]).max(initial=0))
        if fast.key:
            assert np.array_equal(boxes(fast), boxes(slow))
    assert np.mean(overlaps) > 0.7


def test_the_minimum_score_only_filters(coarse_pipeline, street):
    low, high = (list(coarse_pipeline.detect(street, min_score=score)) for score in (0.1, 0.8))
    for loose, strict in zip(low, high, strict=True):
        assert [each.box for each in loose.detections if each.score >= 0.8] == [
            each.box for each in strict.detections
        ]


def test_to_supervision_keeps_everything_even_when_there_is_nothing(per_frame):
    result = per_frame[0]
    detections = result.to_supervision()
    assert detections.tracker_id.tolist() == [found.track for found in result.detections]
    assert detections["class_name"].tolist() == [found.label for found in result.detections]
    assert len(keyhop.FrameResult(0, 0.0, True, []).to_supervision()) == 0


@pytest.mark.parametrize(("frames", "size"), [(1, (320, 240)), (6, (16, 16)), (6, (120, 600))])
def test_odd_videos_get_a_result_for_each_frame(pipeline, tmp_path, frames, size):
    results = list(pipeline.detect(encode(tmp_path / "odd.mp4", pan(frames, size=size)), images=True))
    assert [result.frame for result in results] == list(range(frames))
    assert results[0].image.shape == (*size[::-1], 3)


def test_leaving_early_stops_the_decoder(pipeline, bikes):
    earlier = set(threading.enumerate())
    for _ in pipeline.detect(bikes):
        break
    assert not [thread for thread in {*threading.enumerate()} - earlier if thread.name.startswith("keyhop")]


@pytest.mark.parametrize("wrong", [{"mode": "quick"}, {"interval": 0}, {"min_score": 50}, {"backend": "tpu"}])
def test_wrong_options_are_refused_at_the_call(street, wrong):
    with pytest.raises(keyhop.KeyhopError, match=repr(*wrong.values())):
        keyhop.detect(street, **wrong)


def test_running_a_bundle_imports_no_torch(pipeline, street):
    script = "import sys, keyhop; print(len([*keyhop.detect(sys.argv[1])]), {'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script, street], text=True).strip() == "24 set()"


def test_memory_is_flat_and_bounded_at_1080p(pipeline, tmp_path):
    script = (
        "import sys, keyhop\n"
        "for result in keyhop.detect(sys.argv[1]):\n"
        "    if result.frame in (150, 449):\n"
        "        print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    there = pan(15, size=(1920, 1080))
    video = encode(tmp_path / "long.mp4", (there + there[::-1]) * 15, options={"preset": "ultrafast"})
    early, late = map(int, subprocess.check_output([sys.executable, "-c", script, video]).split())
    assert late < 1.5e6 and late - early < 60e3
