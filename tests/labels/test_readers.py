import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyhop import KeyhopError
from keyhop.classes import class_key
from keyhop.labels import read_dataset, read_labels
from labelled_sets import coco, mot_rows, scene, write, write_det, write_mot, write_vid, xml

SCENES = [scene("first", 1), scene("second", 2, frames=4)]


def content(labels):
    return sorted(zip(labels.frames.tolist(), labels.classes, map(tuple, labels.boxes.tolist()), strict=True))


def expected(scene, name=None):
    frames = enumerate(scene.frames)
    return sorted((frame, name or kind, box) for frame, objects in frames for _, kind, box in objects)


@pytest.mark.parametrize("layout", ["vid", "mot", "coco-vid", "tao", "youtube-vis", "coco from 1"])
def test_every_layout_gives_the_same_boxes(tmp_path, layout):
    if layout == "vid":
        path = write_vid(tmp_path, "VID/val", SCENES, pictures=False)
    elif layout == "mot":
        path = write_mot(tmp_path, SCENES, pictures=False)
    else:
        path = write(tmp_path / "a.json", json.dumps(coco(SCENES, layout.replace("coco from 1", "mot"))))
    for labels, truth in zip(read_dataset(path), SCENES, strict=True):
        assert content(labels) == expected(truth, "person" if layout == "mot" else None)
        assert (labels.name, len(labels.labelled), len(set(labels.tracks))) == (
            truth.name,
            len(truth.frames),
            2,
        )
        assert labels.tracked and (labels.sizes == truth.size).all()


def test_det_folders_are_still_pictures(tmp_path):
    scenes = [scene(f"ILSVRC2014_train_{number:08d}", number, classes=("dog", "sofa")) for number in (1, 2)]
    [labels] = read_dataset(write_det(tmp_path, "DET/train", scenes))
    assert labels.stills and set(labels.classes) == {"dog", "n04256520"}
    assert labels.pictures[1].endswith("ILSVRC2014_train_00000002.JPEG")


@pytest.mark.parametrize(
    "text",
    [
        "2,7,1.5,2,30,40",
        "2.0,7.0,1.5,2,30,40,1,4.48,5.5,0\r\r",
        "2,7,\uff11.5,2,30,40,1,4.48,5.5,\n---\n",
        "2.000000e+00 7 1.5 2 30 40 1 1 0.3",
        "Gate camera\n\nframe;id;bb_left;bb_top;bb_width;bb_height;conf;x;y;z\n2;7;1,5;2;30;40;1;0;0;0\n;;;",
        "# frame, id, left, top, width, height\n2, 7, 1.5, 2, 30, 40,\n",
        ",Track ID,Frame,w,h,x,y\n0,7,2,30,40,1.5,2\n",
        'sep=,\n"2","7","1,5","2","30","40"',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_are_read_as_people_save_them(tmp_path, text, encoding):
    labels = read_labels(write(tmp_path / "a.txt", text.encode(encoding)))
    assert content(labels) == [(1, "person", (1.5, 2, 31.5, 42))]
    assert labels.tracks.tolist() == [7] and not labels.ignored.any()


@pytest.mark.parametrize(
    ("cells", "left"),
    [
        ('"1,296.5",2,3000,40', 1296.5),
        ("1.296,5;2;3000;40", 1296.5),
        ("1,296;2,5;3000;40", 1.296),
        ("1.296;2.000;30.000;40.000", 1.296),
        ("1.296,2,30,40", 1.296),
        ("1.296;2;1.965;40", None),
        ("1,296\t2\t1,965\t40", None),
    ],
)
def test_thousands_marks_are_read_only_where_they_are_sure(tmp_path, cells, left):
    separator = next(mark for mark in ";\t," if mark in cells)
    path = write(tmp_path / "a.box.csv", f"0{separator}{cells}")
    if left:
        assert read_labels(path).boxes[0, 0] == left
    else:
        with pytest.raises(KeyhopError, match=r"line 1: .* decimals or thousands"):
            read_labels(path)


def test_a_first_row_that_has_lost_its_frame_is_not_taken_for_a_title(tmp_path):
    with pytest.raises(KeyhopError, match=r"line 1: .*frame is missing"):
        read_labels(write(tmp_path / "a.box.csv", ",5,5,9,9\n1,5,5,9,9"))


def test_what_cannot_be_seen_does_not_part_two_class_names():
    assert class_key("Red\u200b_panda\0") == class_key("red panda")


@pytest.mark.parametrize(("line", "cause"), [("```json", "code fence"), ("// labels", "no comments")])
def test_what_was_pasted_along_with_json_is_named(tmp_path, line, cause):
    with pytest.raises(KeyhopError, match=f"line 1: .*{cause}"):
        read_dataset(write(tmp_path / "a.json", f"{line}\n{json.dumps(coco(SCENES))}"))


def test_mot17_classes_and_flags(tmp_path):
    tails = ["1,1,0.5", "0,1,1", "0,7,1", "0,3,1", "0,9,1", "0,6,1"]
    text = "".join(f"1,{track},0,0,9,9,{tail}\n" for track, tail in enumerate(tails))
    older, newer = (
        read_labels(write(tmp_path / f"{name}-01/gt/gt.txt", text)) for name in ("MOT17", "MOT20")
    )
    assert older.ignored.tolist() == [False, *[True] * 5]
    assert older.classes[:5].tolist() == ["person", "person", "person", "car", "occluder"]
    assert np.flatnonzero(older.distractors).tolist() == [2]
    assert np.flatnonzero(newer.distractors).tolist() == [2, 5]


def test_a_lost_cell_does_not_shift_the_others_in_silence(tmp_path):
    rows = "1,1,5,5,9,9,1,-1,-1,-1\n2,1,5,5,9,9,1\n3,1,5,5,9,9,1,,,\n4,1,5,9,9,1,-1,-1,-1\n"
    with pytest.raises(KeyhopError, match="line 4 has 9 cells, but line 1 has 10"):
        read_labels(write(tmp_path / "a.txt", rows))


def test_cvat_names_its_own_classes(tmp_path):
    write(tmp_path / "gt/labels.txt", "forklift\npallet\n")
    labels = read_labels(write(tmp_path / "gt/gt.txt", "1,1,0,0,9,9,1,2,1"))
    assert labels.classes.tolist() == ["pallet"] and not labels.ignored.any()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2,1,5,5,9", "height is missing"),
        ("2,1,5,five,9,9,1,1,1", "top is 'five'"),
        ("2.5,1,5,5,9,9,1,1,1", "frame is '2.5'"),
        ("0,1,5,5,9,9,1,1,1", "Count frames from 1"),
        ("2,1,5,5,-9,9,1,1,1", "negative width"),
        ("1,1,5,5,9,9,1,1,1", "already has a box"),
        ("2,1,5,5,9,9,1,40,1", "class 40 has no name"),
        ('2,1,"1,005",5,9,9,1,1,1', "decimals or thousands"),
        ("7,1,5,5,9,9,1,1,1", "seqinfo.ini has 6 frames"),
        ("2,1,500,5,9,9,1,1,1", "outside the 128x96 picture"),
    ],
)
def test_a_wrong_row_is_named_with_its_line_and_cause(tmp_path, line, cause):
    write_mot(tmp_path, SCENES[:1], pictures=False)
    write(tmp_path / "first/gt/gt.txt", f"1,1,5,5,9,9,1,1,1\n\n{line}\n")
    with pytest.raises(KeyhopError, match=rf"gt\.txt, line 3: .*{cause}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("text", ["[Sequence]\nseqLength=many", "[Sequence]\nnonsense", "\nseqLength=6"])
def test_a_wrong_seqinfo_is_named_with_its_line(tmp_path, text):
    write_mot(tmp_path, SCENES[:1], pictures=False)
    write(tmp_path / "first/seqinfo.ini", text)
    with pytest.raises(KeyhopError, match=r"seqinfo\.ini, line 2"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmin>50<", "<xmin>fifty<", "line 6: <xmin> is 'fifty'"),
        ("<xmin>50</xmin>", "", "line 6: <bndbox> has no <xmin>"),
        ("<xmin>50<", "<xmin>70<", "line 5: .*negative width"),
        ("<xmin>50</xmin>", "<xmin>50", "line 6: mismatched tag"),
        ("<name>n02084071</name>", "", "line 5: the object has no <name>"),
        ("annotation>", "annotations>", "line 1: it holds <annotations>"),
    ],
)
def test_wrong_xml_is_named_with_its_line_and_cause(tmp_path, old, new, message):
    folder = write_vid(tmp_path, "VID/val", SCENES, pictures=False)
    text = xml((128, 96), [(0, "car", (1, 1, 9, 9)), (1, "dog", (50, 5, 60, 20))])
    write(folder / "second/000002.xml", text.replace(old, new))
    with pytest.raises(KeyhopError, match=rf"second/000002\.xml, {message}"):
        read_dataset(folder)


@pytest.mark.parametrize(
    ("section", "change", "cause"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "bbox: List should have at least 4"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "negative width"),
        ("annotations", {"image_id": 99}, "99, is not among the images"),
        ("annotations", {"category_id": "cat"}, "'cat', is not among the categories"),
        ("images", {"video_id": 9}, "9, is not among the videos"),
        ("images", {"frame_id": 0}, "the same frame"),
        ("images", {"id": 0}, "used twice"),
    ],
)
def test_wrong_json_is_named_with_its_line_and_cause(tmp_path, section, change, cause):
    document = coco(SCENES)
    document[section][3] = {"here": True, **document[section][3], **change}
    text = json.dumps(document, indent=1)
    line = text[: text.index('"here"')].count("\n")
    with pytest.raises(KeyhopError, match=rf"a\.json, line {line} \({section}\[3\]\): .*{cause}"):
        read_dataset(write(tmp_path / "a.json", text))


def test_ids_may_be_floats_or_text(tmp_path):
    document = coco(SCENES)
    for annotation in document["annotations"]:
        annotation.update(image_id=float(annotation["image_id"]), category_id=str(annotation["category_id"]))
    labels = read_dataset(write(tmp_path / "a.json", json.dumps(document).encode("utf-16")))
    assert content(labels[1]) == expected(SCENES[1])


def test_plain_coco_is_a_video_only_if_it_has_tracks(tmp_path):
    document = coco([scene("a", 3, frames=11)])
    del document["videos"]
    document["images"] = [{"id": index, "file_name": f"frame{index}.png"} for index in reversed(range(11))]
    [labels] = read_dataset(write(tmp_path / "a.json", json.dumps(document)))
    assert not labels.stills and content(labels) == expected(scene("a", 3, frames=11))
    [labels] = read_dataset(write(tmp_path / "a.json", json.dumps(document).replace("instance_id", "x")))
    assert labels.stills


CLEAN = {
    "a.txt": mot_rows(SCENES[1], "1,1,1"),
    "a.box.csv": "frame,x1,y1,x2,y2\n0,1,2,30,40\n1,2,3,30,40\n",
    "000000.xml": xml((128, 96), SCENES[0].frames[0]),
    "a.json": json.dumps(coco(SCENES[1:])),
    "b.json": json.dumps(coco(SCENES[1:], "youtube-vis")),
}


@pytest.mark.parametrize("name", CLEAN)
@given(st.floats(0, 1), st.integers(0, 9), st.text('0123456789-.,;e"<>[]{}\n\0 n\xe9', max_size=4))
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path_factory, name, where, cut, insert):
    at = int(where * len(CLEAN[name]))
    path = write(tmp_path_factory.getbasetemp() / name, CLEAN[name][:at] + insert + CLEAN[name][at + cut :])
    try:
        dataset = read_dataset(path)
    except KeyhopError as error:
        assert name in str(error) and "\n" not in str(error)
    else:
        for labels in dataset:
            assert np.isin(labels.frames, labels.labelled).all()
            assert (labels.boxes[:, 2:] >= labels.boxes[:, :2]).all()
