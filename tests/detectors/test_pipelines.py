import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import supervision
import torch

import keyhop
from footage import encode, records
from keyhop.backends.shared import HeavyQueue, SharedBackend
from keyhop.boxes import iou
from keyhop.bundle import Bundle
from keyhop.cli import main
from keyhop.detectors.function import FunctionDetector
from keyhop.export.build_profiles import BuildProfile
from keyhop.options import SHIPPED_TSFA_WEIGHTS
from keyhop.runtime.candidates import detect_opaque
from keyhop.runtime.objects import Objects
from keyhop.runtime.opaque import say_object_level_only
from keyhop.runtime.pictures import fit_frame
from keyhop.runtime.voting import vote
from toy_detectors import ULTRALYTICS, blocks, crossing, frame_of, toy_detector

FRAMES = 30
TRUTH, PICTURES = crossing(FRAMES)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("blocks") / "blocks.mp4", PICTURES)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return toy_detector(tmp_path_factory.mktemp("toy") / "toy.onnx", "yolov8", batch=2, metadata=ULTRALYTICS)


@pytest.fixture(scope="module")
def toy_pipeline(model):
    return keyhop.Pipeline(model, backend="cpu")


def find_red(picture):
    rows, columns = np.nonzero(picture[..., 0] - picture[..., 1].astype(int) > 128)
    return [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 0.9, "red"]] if len(rows) else []


def assert_follows(results, labels=("red", "blue"), least=0.8):
    assert len(results) == FRAMES
    for result, boxes in zip(results, TRUTH, strict=True):
        assert tuple(each.label for each in result.detections) == labels
        assert iou(np.array([each.box for each in result.detections]), boxes[: len(labels)]).min() > least
    assert len({each.track for result in results for each in result.detections}) == len(labels)


@pytest.mark.parametrize("mode", ["fast", "frame", "accurate"])
def test_every_mode_follows_the_blocks_with_no_training(toy_pipeline, video, mode, caplog):
    say_object_level_only.cache_clear()
    results = list(toy_pipeline.detect(video, mode=mode))
    assert_follows(results)
    assert (sum(each.key for each in results) < FRAMES / 3) == (mode == "fast")
    assert ("object level only" in caplog.text) == (mode == "accurate")


def test_an_exported_bundle_runs_alone_without_pytorch(toy_pipeline, model, video, tmp_path):
    assert main(["export", "--model", str(model), "-o", str(tmp_path / "bundle")]) == 0
    assert Bundle.open(tmp_path / "bundle").manifest.format_version == 3
    script = "import sys; sys.modules['torch'] = None; from keyhop.cli import main; sys.exit(main())"
    options = ["detect", video, "--bundle", tmp_path / "bundle", "-o", tmp_path / "found.jsonl"]
    subprocess.run([sys.executable, "-c", script, *options], check=True)
    boxes = [[list(each.box) for each in result.detections] for result in toy_pipeline.detect(video)]
    assert [
        [each["box"] for each in line["detections"]] for line in records(tmp_path / "found.jsonl")
    ] == boxes


def test_the_command_takes_settings_and_says_what_is_missing(video, tmp_path, caplog):
    (tmp_path / "labels.txt").write_text("red\nblue\ngreen\n")
    (tmp_path / "toy.yaml").write_text("color: rgb\nscale: 1/255\nresize: stretch\noutput: rows\n")
    command = ["detect", video, "--model", toy_detector(tmp_path / "toy.onnx", "raw rows")]
    command += ["--labels", tmp_path / "labels.txt", "--settings", tmp_path / "toy.yaml"]
    command = list(map(str, [*command, "-o", tmp_path / "found.jsonl"]))
    assert main(command) == 1
    assert "nms=0.45" in caplog.text and not (tmp_path / "found.jsonl").exists()
    assert main([*command, "--set", "nms=0.45"]) == 0
    assert {len(line["detections"]) for line in records(tmp_path / "found.jsonl")} == {2}


def test_streams_share_a_fixed_batch(toy_pipeline):
    backend, manifest = toy_pipeline.backend, toy_pipeline.bundle.manifest
    assert backend.most_batch("detector") == 2
    shared = SharedBackend(HeavyQueue(backend, manifest.heavy_graphs), batched=True)

    def left_edge(picture):
        fitted = fit_frame(frame_of(picture), manifest.reading)
        return detect_opaque(shared, manifest.reading, fitted, 0.5).boxes[0, 0] * 320

    with ThreadPoolExecutor(5) as threads:
        np.testing.assert_allclose(list(threads.map(left_edge, PICTURES)), TRUTH[:, 0, 0], atol=2)


def test_engines_are_built_within_a_fixed_batch(toy_pipeline, model, video, simulated_gpu, tmp_path):
    ranges = BuildProfile(batches=[1, 4, 8]).shape_ranges(toy_pipeline.bundle, "detector")
    assert [each["image"].most for each in ranges] == [(1, 128, 160, 3), (2, 128, 160, 3)]
    assert main(["export", "--model", str(model), "-o", str(tmp_path / "bundle")]) == 0
    assert main(["build", str(tmp_path / "bundle"), "--batch", "3", "--precision", "fp32"]) == 0
    assert_follows(list(keyhop.detect(video, bundle=tmp_path / "bundle", backend="tensorrt")))


def test_calibration_makes_an_int8_detector(toy_pipeline, model, video, tmp_path):
    (recipe := tmp_path / "quick.yaml").write_text("{least_objects: 2, budget: 20}")
    options = [video, "--model", model, "--recipe", recipe, "-o", tmp_path / "int8"]
    assert main(["calibrate", *map(str, options)]) == 0
    assert Bundle.open(tmp_path / "int8").manifest.graphs["detector"].int8_file
    assert_follows(list(keyhop.detect(video, bundle=tmp_path / "int8", precision="int8")))


def test_fit_learns_from_an_onnx_detector(toy_pipeline, model, video, tmp_path, capsys):
    options = [video, "--model", model, "--steps", "1", "-o", tmp_path / "own.safetensors"]
    assert main(["fit", *map(str, options)]) == 0
    (fitted,) = (line for line in capsys.readouterr().out.splitlines() if "fitted weights" in line)
    assert float(fitted.split()[-2]) > 90 and (tmp_path / "own.safetensors").exists()


def test_what_needs_features_or_pytorch_is_refused(toy_pipeline, model, video, tmp_path, caplog):
    for detector in (model, find_red):
        with pytest.raises(keyhop.KeyhopError, match="features of another detector"):
            keyhop.Pipeline(detector, weights=SHIPPED_TSFA_WEIGHTS)
    with pytest.raises(keyhop.KeyhopError, match="PyTorch cannot run an ONNX detector"):
        keyhop.Pipeline(model, backend="torch")
    options = [video, "--model", model, "--mode", "accurate", "-o", tmp_path / "tsfa.safetensors"]
    assert main(["fit", *map(str, options)]) == 1 and "nothing to fit" in caplog.text


def test_a_function_runs_on_key_frames_only_and_can_be_fitted(video, tmp_path):
    shapes = []
    pipeline = keyhop.Pipeline(
        lambda picture: shapes.append(picture.shape) or find_red(picture), size="320x192"
    )
    results = list(pipeline.detect(video))
    assert_follows(results, ("red",))
    assert shapes == [(180, 320, 3)] * sum(each.key for each in results) and len(shapes) < FRAMES / 3
    assert pipeline.fit([video], tmp_path / "own.safetensors", steps=1)["fitted weights"][0] > 90


def test_accurate_mode_brings_back_what_a_function_missed(toy_pipeline, video):
    calls = iter(range(FRAMES))

    def blinking(picture):
        return [] if next(calls) == 12 else find_red(picture)

    results = keyhop.detect(video, model=blinking, bundle=toy_pipeline.bundle.folder, mode="accurate")
    assert_follows(list(results), ("red",))


def test_frames_vote_on_the_label_and_outvote_a_stray():
    def frame(*rows):
        table = np.array(rows, np.float32)
        return Objects.detected(table[:, :4], table[:, 4], table[:, 5].astype(np.int32))

    box = [0.1, 0.1, 0.3, 0.3]
    frames = {0: frame([*box, 0.5, 1], [0.6, 0.6, 0.9, 0.9, 0.6, 0])}
    voted = vote(frames | {offset: frame([*box, 0.9, 0]) for offset in (-1, 1, -2, 2)})
    assert voted.labels.tolist() == [0, 0] and voted.scores[0] > 0.7 and voted.scores[1] < 0.5
    np.testing.assert_allclose(voted.boxes[0], box, atol=1e-6)


BOX = [1.0, 2.0, 30.0, 40.0]


@pytest.mark.parametrize(
    ("returned", "labels", "expected"),
    [
        (np.array([BOX]), None, (1, "object")),
        (((*BOX, 0.5),), ["cat"], (0.5, "cat")),
        (torch.tensor([[*BOX, 0.5, 1]], requires_grad=True), ["cat", "dog"], (0.5, "dog")),
        (([BOX], [0.5], [7]), None, (0.5, "7")),
        ({"boxes": torch.tensor([BOX]), "scores": [0.5], "labels": ["dog"]}, ["cat", "dog"], (0.5, "dog")),
        (supervision.Detections(np.array([BOX]), data={"class_name": np.array(["owl"])}), None, (1, "owl")),
        (supervision.Detections.empty(), None, None),
        (np.zeros((0, 6)), None, None),
        (([], [], []), None, None),
        (None, None, "Cannot read the NoneType"),
        (BOX, None, "Cannot read the list"),
        ([[*BOX, 90]], None, "scores are not from 0 to 1"),
        (([BOX], [0.5, 0.5]), None, r"scores of \(2,\)"),
        ([[*BOX, 0.5, 2]], ["cat", "dog"], "class 2"),
        ([[*BOX, 0.5, "owl"]], ["cat"], "label 'owl'"),
    ],
)
def test_what_a_function_may_return(returned, labels, expected):
    detector, image = FunctionDetector(lambda _: returned, labels), blocks([])[None]
    if isinstance(expected, str):
        with pytest.raises(keyhop.KeyhopError, match=expected):
            detector(image)
        return
    boxes, scores, indices = (each[0] for each in detector(image).values())
    assert boxes.tolist() == [BOX] * bool(expected)
    assert [(s, detector.labels[int(n)]) for s, n in zip(scores, indices, strict=True)] == [expected] * len(
        boxes
    )
