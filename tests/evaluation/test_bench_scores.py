"""The figures of a benchmark's row, from results that are made up."""

import json
import tracemalloc
from types import SimpleNamespace

import pytest

from keyhop.evaluation.bench import Bench
from keyhop.evaluation.runner import Outcome
from keyhop.evaluation.scoring import score
from keyhop.evaluation.variants import FRAME, replayed

OTHER = replayed(interval=8)


def found(left, track, label="person", score=0.9):
    return {"box": [left, 0, left + 20, 40], "score": score, "label": label, "track": track}


def true(frame, left, track, kind=1):
    return f"{frame + 1},{track},{left},0,20,40,1,{kind}\n"


@pytest.fixture
def bench(tmp_path):
    def make(results, labels=()):
        """`results` holds each variant's detections, as a list for each frame."""
        outcomes = {}
        for number, (variant, frames) in enumerate(results.items()):
            records = ({"frame": n, "time": n / 25, "detections": each} for n, each in enumerate(frames))
            (path := tmp_path / f"{number}.jsonl").write_text("\n".join(map(json.dumps, records)))
            outcomes[variant] = Outcome(results=[path], device="CPU", seconds=1, detector_seconds=[0.1])
        if labels:
            (tmp_path / "clip.gt.txt").write_text("".join(labels))
        runner = SimpleNamespace(
            videos=[tmp_path / "clip.mp4"], run=lambda variants, *_: [outcomes[each] for each in variants]
        )
        return Bench(runner)

    return make


def test_a_box_after_the_last_object_has_left_is_an_error_like_any_other(bench):
    seen, ghost = [found(0, 1)], [found(0, 1, score=0.95)]
    late = bench({FRAME: [seen, [], []], OTHER: [seen, [], ghost]}).measure(OTHER)
    early = bench({FRAME: [[], [], seen], OTHER: [ghost, [], seen]}).measure(OTHER)
    assert late.ap50 == early.ap50 == pytest.approx(50)


@pytest.mark.parametrize(
    ("label", "other"),
    [("person", 7), ("Person", 1)],
    ids=["a distractor may be followed", "a class is spelt another way"],
)
def test_idf1_is_that_of_keyhop_eval(bench, tmp_path, label, other):
    labels = [row for n in range(4) for row in (true(n, 0, 1), true(n, 50, 2, other))]
    made = bench({FRAME: [[found(0, 1, label), found(50, 2, label)]] * 4}, labels)
    report = score([tmp_path / "0.jsonl"], tmp_path / "clip.gt.txt", renames={}, with_vid=False)
    assert made.rows[FRAME].idf1 == report["tracks"]["idf1"] == 100


def test_labels_with_no_person_give_no_idf1(bench):
    made = bench({FRAME: [[found(0, 1, "car")]] * 2}, [true(n, 0, 1, kind=3) for n in range(2)])
    assert (made.rows[FRAME].ap50, made.rows[FRAME].idf1) == (100, None)


def test_memory_does_not_grow_with_frames_times_boxes(bench):
    frames = 6000
    results, labels = {FRAME: [[found(0, 1)]] * frames}, [true(n, 0, 1) for n in range(frames)]
    tracemalloc.start()
    try:
        assert bench(results, labels).rows[FRAME].idf1 == 100
        assert tracemalloc.get_traced_memory()[1] < frames**2 / 2
    finally:
        tracemalloc.stop()


def test_bytetrack_takes_a_video_of_one_frame(bench):
    pytest.importorskip("trackers")
    assert 0 <= bench({FRAME: [[found(0, 1)]]}, [true(0, 0, 1)]).bytetrack_idf1() <= 100
