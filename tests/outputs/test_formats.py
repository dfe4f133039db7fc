"""Each format is read back by the reader that its users have."""

import csv
import gc
import json
import tracemalloc
from contextlib import closing
from pathlib import Path

import motrics
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyhop import Detection, FrameResult, KeyhopError
from keyhop.classes import choose_classes
from keyhop.labels.coco import read_coco
from keyhop.outputs import table
from keyhop.outputs.destinations import destinations
from keyhop.outputs.formats import SUFFIXES, open_sink
from keyhop.video.sources import Source

LABELS = ["person", "traffic light", 'Straßen"bahn", 電車']
FORMATS = ["jsonl", "mot", "coco", "csv", "parquet"]


def walk(frames):
    """Three objects that drift. Every fifth frame is empty."""
    for frame in range(frames):
        found = [
            Detection(
                tuple(round(side + 100 * n + frame % 50 * 1.1, 1) for side in (0.1, 20.2, 50.3, 90.9)),
                round(0.9 - n / 10, 4),
                LABELS[n],
                n + 1,
                n,
            )
            for n in range(3 if frame % 5 != 2 else 0)
        ]
        yield FrameResult(frame, frame / 25, frame % 10 == 0, found, size=(640, 360))


RESULTS = list(walk(12))
BOXES = [(result, found) for result in RESULTS for found in result.detections]
ROWS = [
    (
        "a.mp4",
        result.frame,
        result.time,
        result.key,
        each.track,
        each.label,
        each.class_id,
        each.score,
        *each.box,
    )
    for result, each in BOXES
]


def write(folder, kind, results=RESULTS, video="a.mp4"):
    path = folder / f"a{SUFFIXES[kind][0]}"
    with closing(open_sink(kind, path, Source.of(video), LABELS)) as sink:
        for result in results:
            sink.write(result)
    return path


def test_motchallenge_readers_load_it_and_score_it_as_perfect(tmp_path):
    path = write(tmp_path, "mot")
    loaded = motrics.load_motchallenge(path)
    assert sorted(loaded) == [result.frame + 1 for result in RESULTS if result.detections]
    for frame, (tracks, boxes) in loaded.items():
        found = RESULTS[frame - 1].detections
        assert list(tracks) == [each.track for each in found]
        np.testing.assert_allclose(boxes, [each.box for each in found])
    truth = tmp_path / "gt.txt"
    rows = ((result.frame + 1, each.track, *each.box[:2], 50.2, 70.7, 1, 1, 1) for result, each in BOXES)
    truth.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    scores = pytest.importorskip("trackers.eval").evaluate_mot_sequence(truth, path, metrics=["CLEAR"])
    assert scores.CLEAR.MOTA == 1 and pytest.approx(1) == scores.CLEAR.MOTP


def test_pycocotools_loads_it_as_labels_and_as_results(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    path = write(tmp_path, "coco")
    data = COCO(path)
    assert [(each["frame_id"], each["width"], each["height"]) for each in data.imgs.values()] == [
        (frame, 640, 360) for frame in range(12)
    ]
    assert [
        (data.imgs[each["image_id"]]["frame_id"], data.cats[each["category_id"]]["name"], each["track_id"])
        for each in data.anns.values()
    ] == [(result.frame, found.label, found.track) for result, found in BOXES]
    scoring = COCOeval(data, data.loadRes(json.loads(path.read_text())["annotations"]), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)
    (labels,) = read_coco(path)
    np.testing.assert_allclose(labels.boxes, [found.box for _, found in BOXES], atol=1e-4)


def test_csv_and_parquet_hold_the_same_table(tmp_path, monkeypatch):
    import pyarrow.csv
    import pyarrow.parquet

    monkeypatch.setattr(table, "ROW_GROUP", 10)
    path = write(tmp_path, "parquet")
    assert pyarrow.parquet.read_metadata(path).num_row_groups == 3
    for loaded in pyarrow.parquet.read_table(path), pyarrow.csv.read_csv(write(tmp_path, "csv")):
        assert loaded.column_names == list(table.COLUMNS)
        assert [tuple(row.values()) for row in loaded.to_pylist()] == ROWS


def test_a_video_with_no_boxes_still_loads(tmp_path):
    import pyarrow.parquet
    from pycocotools.coco import COCO

    empty = [RESULTS[2]]
    assert pyarrow.parquet.read_table(write(tmp_path, "parquet", empty)).shape == (0, len(table.COLUMNS))
    assert len(COCO(write(tmp_path, "coco", empty)).imgs) == 1
    assert len(write(tmp_path, "csv", empty).read_text().splitlines()) == 1


@given(st.text('=+-@\t\r\n;," a\N{FULLWIDTH EQUALS SIGN}', min_size=1, max_size=6))
def test_no_text_becomes_a_formula_whichever_separator_is_assumed(tmp_path_factory, text):
    result = FrameResult(0, 0.0, True, [Detection((0, 0, 1, 1), 0.5, text, 1, 0)])
    path = write(tmp_path_factory.mktemp("csv"), "csv", [result], video=text)
    for separator in "\t;,":
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file, delimiter=separator))
        assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for row in rows for cell in row)
    assert rows[1][0].replace("'", "") == rows[1][5].replace("'", "") == text
    assert "'" not in rows[1][0] or set(text) & set("=+-@\uff1d")


@pytest.mark.parametrize("kind", FORMATS)
def test_memory_does_not_grow_with_the_video(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(table, "ROW_GROUP", 100)
    write(tmp_path, kind)
    peaks = []
    # A full collection empties Python's spare tuples, and making those again would count as growth.
    gc.disable()
    try:
        for frames in (600, 1800):
            tracemalloc.start()
            write(tmp_path, kind, walk(frames))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    finally:
        gc.enable()
    assert peaks[1] < peaks[0] + 100_000


@pytest.mark.parametrize("kind", FORMATS)
def test_an_odd_name_is_written_and_a_full_disk_is_reported(tmp_path, kind):
    assert write(tmp_path, kind, video="caf\udce9.mp4").stat().st_size
    with (
        pytest.raises(KeyhopError, match="No space left"),
        closing(open_sink(kind, Path("/dev/full"), Source.of("a.mp4"), LABELS)) as sink,
    ):
        sink.write(RESULTS[0])


@pytest.mark.parametrize(
    ("output", "formats", "expected"),
    [
        ("a.json", [], {"jsonl": "a.json"}),
        ("a.json", ["coco"], {"coco": "a.json"}),
        ("a.coco.json", [], {"coco": "a.coco.json"}),
        ("A.CSV", [], {"csv": "A.CSV"}),
        ("a.txt", [], {"mot": "a.txt"}),
        ("out", [], {"jsonl": "out/v.jsonl"}),
        ("out", ["MOT, coco", "mot"], {"mot": "out/v.txt", "coco": "out/v.coco.json"}),
        (None, ["csv"], {"csv": None}),
    ],
)
def test_the_format_follows_the_name_or_the_option(output, formats, expected):
    places = destinations(output and Path(output), formats, None, 1)
    assert {place.kind: place.path("v") and str(place.path("v")) for place in places} == expected


@pytest.mark.parametrize(
    ("output", "formats", "inputs", "words"),
    [
        ("a.xlsx", [], 1, "cannot write .xlsx"),
        ("a.csv", ["mot"], 1, "End it in .txt"),
        ("a.csv", ["csv,mot"], 1, "--output DIR"),
        ("a.csv", [], 2, "Name a folder"),
        ("out", ["yolo"], 1, "Choose from: jsonl"),
        (None, ["parquet"], 1, "standard output"),
        (None, [], 2, "standard output"),
    ],
)
def test_what_cannot_be_written_is_refused(output, formats, inputs, words):
    with pytest.raises(KeyhopError, match=words):
        destinations(output and Path(output), formats, None, inputs)


def test_classes_are_found_as_users_type_them():
    assert choose_classes(LABELS, [" Traffic_Light, PERSON,"], None) == tuple(LABELS[:2])
    assert choose_classes(LABELS, None, [LABELS[2], "person"]) == ("traffic light",)
    assert choose_classes(LABELS, LABELS, None) is None
    with pytest.raises(KeyhopError, match=r"no class 'persons'\. It has 'person'\."):
        choose_classes(LABELS, ["persons"], None)
    with pytest.raises(KeyhopError, match="No class is left"):
        choose_classes(LABELS, ["person"], ["person"])
