import json
import subprocess
import sys

import numpy as np
import pytest

from footage import run_keyhop
from keyhop import KeyhopError
from keyhop.boxes import iou
from keyhop.cli import main
from keyhop.evaluation import pool
from keyhop.evaluation.scoring import score
from keyhop.labels import read_labels
from labelled_sets import Scene, coco, mot_rows, scene, write, write_mot, write_results, write_vid, xywh

SCENES = [scene("first", 1, frames=30, speed=1), scene("second", 2, frames=20, speed=4)]


def evaluate(results, labels, vid=False, **renames):
    return score([results], labels, renames=renames, with_vid=vid)


def noisy(frames, seed, error=3.0, name=None):
    """Detections that miss, stray, double and change their ids."""
    random = np.random.default_rng(seed)

    def moved(box):
        corners = np.add(box, random.normal(0, error, 4)).reshape(2, 2)
        return np.sort(corners, axis=0).ravel().round(1).tolist()

    return [
        [
            (
                track + 1000 * (index // 13) + 100 * copy,
                name or kind,
                moved(box),
                round(random.uniform(0.1, 1), 2),
            )
            for track, kind, box in objects
            for copy in range(random.choice(3, p=[0.1, 0.7, 0.2]))
        ]
        for index, objects in enumerate(frames)
    ]


def test_the_command_agrees_with_the_independent_scorer(shared, tmp_path):
    clips = shared / "clips/labelled"
    for path in [*clips.glob("*.gt.txt"), *clips.glob("*.box.csv")]:
        truth = read_labels(path)
        frames = [[] for _ in range(truth.frames.max() + 1)]
        for frame, track, box in zip(truth.frames, truth.tracks.tolist(), truth.boxes, strict=True):
            frames[frame].append((track, "person", box))
        write_results(tmp_path / f"{truth.name}.jsonl", noisy(frames, 0))
    expected = json.loads(subprocess.check_output([sys.executable, shared / "score.py", tmp_path, "--json"]))
    for name in ("pets09", "tud-stadtmitte"):
        finished = run_keyhop(
            "eval", tmp_path / f"{name}.jsonl", "--labels", clips / f"{name}.gt.txt", "--json"
        )
        report = json.loads(finished.stdout)
        assert [report["ap50"], report["ap"]] == pytest.approx(expected["groups"][name], abs=0.01)
    report = evaluate(tmp_path, clips)
    assert [report["ap50"], report["ap"]] == pytest.approx([expected["ap50"], expected["ap"]], abs=0.01)


def test_a_dataset_is_pooled_as_pycocotools_pools_it(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    document, found = coco(SCENES), []
    for number, annotation in enumerate(document["annotations"], 1):
        annotation.update(id=number, area=1, iscrowd=int(number % 7 == 0))
    for each in SCENES:
        write_results(tmp_path / f"results/{each.name}.jsonl", frames := noisy(each.frames, each.seed))
        found += frames
    truth = COCO(write(tmp_path / "a.json", json.dumps({"info": {}, **document})))
    rows = [
        {"image_id": image, "category_id": int(name == "dog"), "bbox": xywh(box), "score": confidence}
        for image, objects in enumerate(found)
        for _, name, box, confidence in objects
    ]
    reference = COCOeval(truth, truth.loadRes(rows), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    report = evaluate(tmp_path / "results", tmp_path / "a.json")
    assert [report["ap"], report["ap50"]] == pytest.approx(100 * reference.stats[:2])
    assert 10 < report["ap"] < 90 and report["vid"] is None


def test_tracks_agree_with_a_second_library_on_mot17_labels(tmp_path):
    from trackers.eval import evaluate_mot_sequences

    write_mot(tmp_path / "truth", SCENES, pictures=False)
    for each in SCENES:
        # The second object is a static person in one video, and unmarked in the other.
        path, tail = tmp_path / "truth" / each.name / "gt/gt.txt", "0,7,1" if each.seed == 1 else "0,1,1"
        rows = path.read_text().splitlines()
        path.write_text(
            "\n".join(row.replace("1,1,1.0", tail) if row.split(",")[1] == "2" else row for row in rows)
        )
        write_results(tmp_path / f"ours/{each.name}.jsonl", frames := noisy(each.frames, 5, name="person"))
        confident = [[found[:3] for found in objects if found[3] >= 0.5] for objects in frames]
        write(tmp_path / f"theirs/{each.name}.txt", mot_rows(Scene("", each.size, confident)))
    expected = evaluate_mot_sequences(
        tmp_path / "truth", tmp_path / "theirs", metrics=["CLEAR", "HOTA", "Identity"]
    ).aggregate
    tracks = evaluate(tmp_path / "ours", tmp_path / "truth")["tracks"]
    assert [tracks[name] / 100 for name in ("hota", "deta", "assa", "idf1", "mota")] == pytest.approx(
        [
            expected.HOTA.HOTA,
            expected.HOTA.DetA,
            expected.HOTA.AssA,
            expected.Identity.IDF1,
            expected.CLEAR.MOTA,
        ]
    )
    assert 10 < tracks["hota"] < 90


def vid_report(folder, truth, found):
    labels = write_vid(folder, "VID/val", [Scene("a", (2000, 500), truth)], pictures=False)
    return evaluate(write_results(folder / "a.jsonl", found), labels)


@pytest.mark.parametrize(("shift", "expected"), [(6, 100), (7, 0)])
def test_vid_asks_less_of_small_boxes(tmp_path, shift, expected):
    """A box of 10x10 pixels needs an IoU of 100 / 400, which a shift of 6 gives exactly."""
    report = vid_report(tmp_path, [[(0, "dog", (0, 0, 9, 9))]], [[(0, "dog", (shift, 0, 9 + shift, 9))]])
    assert (report["vid"]["map"], report["ap50"]) == (expected, 0) and "FGFA" in report["vid"]["protocol"]


def test_vid_splits_by_motion(tmp_path):
    """Three objects on two frames, with motion IoUs of 1, 90/110 and 50/150."""
    truth = [
        [(track, "car", (left, 0, left + 99, 99)) for track, left in enumerate(lefts)]
        for lefts in ((0, 300, 600), (0, 310, 650))
    ]
    found = [
        [(*truth[0][0], 0.8), (*truth[0][1], 0.7), (*truth[0][2], 0.6), (9, "car", (680, 0, 779, 99), 0.99)],
        [(*truth[1][0], 0.5), (*truth[1][1], 0.4)],
    ]
    # The stray box is nearest to the fast object, so of the splits it counts only against that one.
    vid = vid_report(tmp_path / "near", truth, found)["vid"]
    assert [vid[name] for name in ("map", "slow", "medium", "fast")] == pytest.approx(
        [2500 / 36, 100, 100, 25]
    )
    # On an empty frame it counts against each by its share of the boxes.
    vid = vid_report(tmp_path / "empty", [*truth, []], [*truth, found[0][3:]])["vid"]
    assert [vid[name] for name in ("map", "slow")] == pytest.approx([600 / 7, 200 / (2 + 1 / 3)])


def test_true_boxes_score_100_and_the_table_names_each_protocol(tmp_path, capsys):
    labels = write_vid(tmp_path, "VID/val", SCENES, pictures=False)
    for each in SCENES:
        write_results(tmp_path / f"results/{each.name}.jsonl", each.frames)
    assert main(["eval", str(tmp_path / "results"), "--labels", str(labels)]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("(COCO)", "FGFA", "HOTA")) and printed.count("100.0") >= 13
    assert evaluate(tmp_path / "results/second.jsonl", labels)["frames"] == 20


def test_no_detections_score_0(tmp_path):
    report = vid_report(tmp_path, SCENES[0].frames, [[]] * 30)
    assert report["ap"] == report["vid"]["map"] == report["tracks"]["hota"] == 0


def test_tao_scores_only_the_frames_and_classes_that_were_labelled(tmp_path):
    document = coco([scene("a", 1, frames=3, classes=("car",)), scene("b", 2, frames=3)], "tao")
    document["videos"][0]["neg_category_ids"] = []
    document["videos"][1].update(neg_category_ids=[], not_exhaustive_category_ids=[0])
    for image in document["images"]:
        image["frame_index"] *= 2
    for each, kind in ((scene("a", 1, frames=3, classes=("car",)), "dog"), (scene("b", 2, frames=3), "car")):
        stray = [(7, kind, (0, 0, 5, 5), 1.0)]
        frames = [objects for true in each.frames for objects in (true + stray, [(8, "car", (0, 0, 5, 5))])]
        write_results(tmp_path / f"results/{each.name}.jsonl", frames)
    assert evaluate(tmp_path / "results", write(tmp_path / "a.json", json.dumps(document)))["ap"] == 100


def test_a_class_under_another_name_is_pointed_out(tmp_path, caplog):
    results = write_results(tmp_path / "a.jsonl", scene("a", 1, classes=("dog",)).frames)
    labels = write(tmp_path / "gt.txt", mot_rows(scene("a", 1, classes=("dog",))))
    assert evaluate(results, labels)["ap"] == 0 and "--rename" in caplog.text
    assert evaluate(results, labels, Dog="Person")["ap"] == 100


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: lines[:-1], r"gt\.txt, line 59: .* frame 29 .*first\.jsonl has 29 frames"),
        (
            lambda lines: [*lines, lines[0].replace('"frame": 0', '"frame": 30')],
            "has 30 frames, but .* has 31",
        ),
        (lambda lines: [*lines[:-1], lines[-1][:50]], r"first\.jsonl, line 30: Invalid JSON"),
        (lambda lines: lines + lines, "line 31: frame 0 is on line 1 too"),
        (lambda lines: lines[1:], "line 1: frame 1 is here, but frame 0 is missing"),
        (lambda lines: [lines[0].replace("0.9", "90"), *lines[1:]], "line 1: detections.0.score"),
        (lambda lines: [], "holds no results"),
    ],
)
def test_results_that_do_not_match_are_named(tmp_path, edit, message):
    path = write_results(tmp_path / "first.jsonl", SCENES[0].frames)
    path.write_text("\n".join(edit(path.read_text().splitlines())))
    with pytest.raises(KeyhopError, match=message):
        evaluate(path, write_mot(tmp_path / "truth", SCENES, pictures=False))


def test_results_of_another_size_or_of_too_few_videos_are_refused(tmp_path):
    labels = write_mot(tmp_path / "truth", SCENES, pictures=False)
    path = write_results(tmp_path / "results/first.jsonl", scene("", 1, 30, (1280, 960)).frames)
    with pytest.raises(KeyhopError, match=r"first\.jsonl, line 1: .* outside the 128x96 picture"):
        evaluate(path, labels)
    with pytest.raises(KeyhopError, match=r"no results for 1 of the 2 .* second\.jsonl"):
        evaluate(path.parent, labels)


@pytest.mark.parametrize("seed", range(5))
def test_the_sweep_finds_every_pair_that_overlaps(seed, monkeypatch):
    monkeypatch.setattr(pool, "PAIRS_AT_ONCE", 50)
    random, (found, truth) = np.random.default_rng(seed), np.zeros((2, 200), pool.SHARED_COLUMNS)
    for table in (found, truth):
        corners = random.uniform(-30, 30, (len(table), 2))
        table["box"] = np.hstack([corners, corners + random.exponential(5, corners.shape)])
        table["frame"] = np.sort(random.integers(4, size=len(table)))
    expected = iou(found["box"][:, None], truth["box"]) * (found["frame"][:, None] == truth["frame"])
    ours, theirs, overlaps = pool.overlapping(found, truth)
    assert len(ours) == np.count_nonzero(expected) > 0 and np.array_equal(overlaps, expected[ours, theirs])
