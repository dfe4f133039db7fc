import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyhop import KeyhopError
from keyhop.backends.onnx_runtime import open_session
from keyhop.detectors.label_files import read_names
from keyhop.detectors.onnx_file import digest_of
from keyhop.detectors.settings import gather_settings
from toy_detectors import LABELS, PLAIN, ULTRALYTICS, adapted, blocks, found_by, toy_detector

BOXES = np.array([[40, 30, 120, 90], [200, 80, 280, 170]])
NVINFER = """\
[property]
# As DeepStream-Yolo's are written.
gpu-id=0
net-scale-factor=0.0039215697906911373
model-color-format=0
onnx-file=toy.onnx
labelfile-path=labels.txt
  maintain-aspect-ratio=1
symmetric-padding=0
cluster-mode=2  # NMS
parse-bbox-func-name=NvDsInferParseYolo

[class-attrs-all]
nms-iou-threshold=0.45
"""


@pytest.fixture
def toy(tmp_path):
    return lambda head, **options: toy_detector(tmp_path / "toy.onnx", head, **options)


def assert_finds_both(detector):
    boxes, labels = found_by(detector, blocks(BOXES))
    assert labels == ["red", "blue"]
    np.testing.assert_allclose(boxes, BOXES, atol=2.5)


@pytest.mark.parametrize(
    ("head", "options", "stated"),
    [
        ("yolov8", {}, {}),
        ("yolov8", {"pixels": "float16", "batch": 1}, {"resize": "letterbox", "pad": 114}),
        ("yolov8", {"size": None}, {"size": "200x120", "resize": "letterbox-corner", "pad": 0}),
        ("yolov8", {"size": None}, {"size": 192}),
        ("yolov5", {"batch": 4}, {"output": "yolov5"}),
        ("rtdetr", {"pixels": "uint8"}, {"output": "rtdetr", "scale": None}),
        ("rows", {}, {"output": "rows", "nms": False}),
        ("raw rows", {}, {"output": "rows", "nms": "0.5"}),
        (
            "detr",
            {"pixels": "caffe"},
            {"scores": "sigmoid", "color": "bgr", "scale": 1, "mean": "104,117,123"},
        ),
        ("softmax", {}, {"scores": "softmax", "resize": "letterbox", "pad": [1, 2, 3]}),
        ("targets", {"batch": 2}, {}),
        ("nms", {"batch": 1}, {"box": "xyxy", "units": "pixels", "nms": "off"}),
    ],
)
def test_each_format_gives_the_true_boxes(toy, head, options, stated):
    detector = adapted(toy(head, **options), PLAIN | stated)
    assert_finds_both(detector)
    assert found_by(detector, blocks([]))[1] == []


@pytest.mark.parametrize(
    ("head", "metadata"),
    [
        ("yolov8", ULTRALYTICS),
        ("yolov5", {"stride": "32", "names": ULTRALYTICS["names"]}),
        ("rtdetr", ULTRALYTICS),
        ("rows", ULTRALYTICS | {"args": "{'batch': 1, 'half': False, 'nms': True}"}),
        ("rows", ULTRALYTICS | {"end2end": "True"}),
        ("raw rows", {"keyhop": PLAIN | {"output": "rows", "nms": 0.5}}),
    ],
)
def test_metadata_is_enough(toy, head, metadata):
    detector = adapted(toy(head, metadata=metadata, size=None if head == "yolov8" else (160, 128)))
    assert_finds_both(detector)
    assert (detector.reading.resize == "letterbox") == ("stride" in metadata and head != "rtdetr")


def test_without_nms_the_doubles_stay(toy):
    detector = adapted(toy("raw rows"), PLAIN | {"output": "rows", "nms": "off"})
    assert len(found_by(detector, blocks(BOXES))[1]) == 10


@pytest.mark.parametrize(("batch", "most"), [(1, 1), (4, 4), ("batch", None)])
def test_a_graph_takes_every_batch_up_to_its_most(toy, batch, most):
    detector = adapted(toy("rows", batch=batch), PLAIN | {"output": "rows", "nms": "off"})
    assert detector.graph.most_batch == most
    session = open_session(detector.model, cuda=False, all_cores=False)
    for count in range(1, (most or 3) + 1):
        pictures = np.stack([blocks([(left, 0, 50, 50)], (160, 128)) for left in range(count)])
        assert session.run(None, {"image": pictures})[0][:, 0, 0].tolist() == list(range(count))


def test_a_batch_axis_that_only_claims_to_be_free_is_found_out(toy):
    stated = PLAIN | {"box": "xyxy", "units": "pixels", "nms": "off"}
    assert adapted(toy("nms"), stated).graph.most_batch == 1


@pytest.mark.parametrize(
    ("head", "options", "stated", "message"),
    [
        ("rows", {}, PLAIN, r"\[1, 2, 6\].*output=rows.*nms=off if"),
        ("rows", {}, PLAIN | {"output": "rows"}, r"file: nms=off if .* nms=0.45\.$"),
        ("rows", {"metadata": ULTRALYTICS}, {}, "output=rows.*nms=off"),
        ("rows", {}, PLAIN | {"labels": ["a"]}, "output=yolov5.* or output=rows"),
        ("yolov8", {}, {}, "labels=FILE.*color=.*scale=.*resize="),
        ("yolov8", {}, PLAIN | {"resize": "letterbox"}, "pad=114"),
        ("yolov8", {"size": None}, PLAIN, "size=WIDTHxHEIGHT"),
        ("yolov8", {}, PLAIN | {"size": "640x640"}, "takes 160x128 alone"),
        ("yolov8", {}, PLAIN | {"labels": ["a", "b"]}, r"\[1, 7, 10\], which with 2 labels is not a format"),
        ("yolov8", {}, PLAIN | {"units": "fractions"}, "Give units=pixels"),
        ("yolov8", {}, PLAIN | {"nms": True}, "nms: give an IoU"),
        ("yolov8", {}, PLAIN | {"colour": "rgb"}, "colour: .*The settings are: .*color"),
        ("yolov8", {}, PLAIN | {"names": {"candidates": "out"}}, "no output 'out'. Choose from: output0"),
        ("yolov8", {"metadata": ULTRALYTICS | {"task": "pose"}}, {}, "task 'pose'"),
        ("yolov8", {"pixels": "uint8"}, PLAIN, "takes uint8 pixels"),
        ("detr", {}, PLAIN, "scores=sigmoid, softmax or probabilities"),
        ("detr", {}, PLAIN | {"scores": "softmax"}, "3 scores a box, where softmax with 3 labels needs 4"),
        ("detr", {}, PLAIN | {"scores": "probabilities"}, "scores of -5 to 4"),
        ("nms", {}, PLAIN, "box=xyxy.*units=pixels.*nms=off"),
    ],
)
def test_what_is_open_or_wrong_is_refused_with_the_setting_to_give(toy, head, options, stated, message):
    with pytest.raises(KeyhopError, match=message) as refusal:
        adapted(toy(head, **options), stated)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", None])
def test_a_file_that_is_no_model_is_named(toy, content):
    path = toy("yolov8")
    path.write_bytes(path.read_bytes()[:-900] if content is None else content)
    with pytest.raises(KeyhopError, match=r"toy\.onnx.*Export or copy it again"):
        adapted(path, PLAIN)


def test_weights_in_a_second_file_are_read_and_count_in_the_digest(toy, tmp_path):
    path = toy("yolov8")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="toy.data")
    assert_finds_both(adapted(path, PLAIN))
    before, weights = digest_of(path), tmp_path / "toy.data"
    weights.write_bytes(weights.read_bytes()[::-1])
    assert digest_of(path) != before
    weights.unlink()
    with pytest.raises(KeyhopError, match=r"toy\.data, which is missing"):
        digest_of(path)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_an_nvinfer_config_names_the_model_and_all_its_settings(toy, tmp_path, encoding, newline):
    toy("raw rows")
    (tmp_path / "labels.txt").write_text("red\nblue \ngreen\n\n", encoding, newline=newline)
    (config := tmp_path / "config_infer.txt").write_text(NVINFER, encoding, newline=newline)
    detector = adapted(config)
    assert_finds_both(detector)
    assert (detector.reading.resize, detector.reading.nms) == ("letterbox-corner", 0.45)
    assert adapted(config, {"nms": "off"}).reading.nms is None


def test_nvinfer_subtracts_before_it_scales_and_may_be_yaml(toy, tmp_path):
    (config := tmp_path / "infer.yml").write_text(
        "property:\n  offsets: 104;117;123\n  model-color-format: 1\n  labelfile-path: /gone/labels.txt\n"
    )
    assert_finds_both(adapted(toy("yolov8", pixels="caffe"), [config, {"labels": LABELS}]))
    config.write_text("property:\n  offsets: 255;255;255\n  net-scale-factor: 0.5\n")
    model = adapted(toy("yolov8"), [config, {"labels": LABELS}]).model
    constants = [onnx.numpy_helper.to_array(each) for each in onnx.load_from_string(model).graph.initializer]
    assert [each.flat[0] for each in constants if each.shape == (3, 1, 1)] == [255, 0.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cluster-mode=2", "cluster-mode=1", "cannot follow cluster-mode=1. Give 2 or 4"),
        ("cluster-mode=2", "#", "nms=off if"),
        ("format=0", "format=2", "model-color-format=2"),
        ("=0.0039215697906911373", "=0,0039", "net-scale-factor is '0,0039'"),
        ("gpu-id=0", "gpu-id", r"line +3"),
        ("onnx-file", "model-engine-file", "name no ONNX file"),
    ],
)
def test_an_nvinfer_config_that_cannot_be_followed_is_refused(toy, tmp_path, old, new, message):
    toy("raw rows")
    (tmp_path / "labels.txt").write_text("red;blue;green")
    (config := tmp_path / "config.txt").write_text(NVINFER.replace(old, new))
    with pytest.raises(KeyhopError, match=message):
        adapted(config)


def test_a_settings_file_keeps_its_labels_as_text(toy, tmp_path):
    toy("yolov8")
    (file := tmp_path / "toy.yaml").write_text(
        "model: toy.onnx\nlabels: [no, 007, 1.50]\ncolor: RGB\nscale: 1/255\nresize: stretch\nnms: off\n"
    )
    detector = adapted(file)
    assert detector.labels == ["no", "007", "1.50"] and detector.reading.nms is None


def test_a_settings_file_may_be_a_pipe_and_holds_numbers_truth_values_and_nulls():
    reader, writer = os.pipe()
    os.write(
        writer, b"model: ~toy.onnx\nantialias: no\npad: [1, 02, 3]\nnms: null\nbox: ~\nunits:\nsize: 640\n"
    )
    os.close(writer)
    stated = gather_settings(None, f"/dev/fd/{reader}").settings.model_dump(exclude_none=True)
    os.close(reader)
    assert stated == {"model": Path("/dev/fd/~toy.onnx"), "antialias": False, "pad": (1, 2, 3), "size": "640"}


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("data.yaml", "path: x\nnames:\n  0: yes\n  2: null\n", ["yes", "1", "null"]),
        ("config.json", '{"id2label": {"1": "b", "0": "é"}}', ["é", "b"]),
        ("coco.names", "traffic light\n#1\n", ["traffic light", "#1"]),
        ("labels.txt", "a\n\nb\n", "label 2 is blank"),
        ("labels.json", '{"999999999999": "a"}', "not labels"),
        ("labels.json", "[" * 100_000, "Correct the JSON"),
    ],
    ids=range(6),
)
def test_label_files(tmp_path, name, text, labels):
    (path := tmp_path / name).write_text(text, "utf-8")
    if isinstance(labels, list):
        assert read_names(path) == labels
    else:
        with pytest.raises(KeyhopError, match=labels):
            read_names(path)


@pytest.fixture(scope="module")
def fitters(tmp_path_factory):
    path = toy_detector(tmp_path_factory.mktemp("toy") / "toy.onnx", "rtdetr")
    stated = PLAIN | {"output": "rtdetr", "pad": 114}
    return [
        adapted(path, stated | {"resize": resize, "antialias": antialias})
        for resize in ("stretch", "letterbox", "letterbox-corner")
        for antialias in (True, False)
    ]


@settings(max_examples=30)
@given(st.integers(64, 500), st.integers(64, 500), st.integers(0, 5), st.floats(0, 0.5), st.floats(0, 0.5))
def test_boxes_come_back_in_displayed_pixels_from_any_shape(fitters, width, height, which, x, y):
    box = (np.array([x, y, x + 0.4, y + 0.4]) * [width, height, width, height]).astype(int)
    (found,), _ = found_by(fitters[which], blocks([box], (width, height)))
    np.testing.assert_allclose(found, box, atol=1 + 1.5 * max(width / 160, height / 128))
