import json
import logging
import os
import shutil
import signal
import subprocess
import time
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from transformers import DetrForObjectDetection

import keyhop
from footage import KEYHOP, encode, pan
from keyhop.bundle import Bundle
from keyhop.cli import main
from keyhop.export.graphs import check_graph, export_graph
from keyhop.input_sizes import input_sizes
from keyhop.models.detr import IMAGENET_MEAN, IMAGENET_STD, load_detr
from keyhop.models.mmnet import load_mmnet, untrained_mmnet
from keyhop.models.sources import temporal_sources
from keyhop.options import SHIPPED_WEIGHTS
from keyhop.video.geometry import Size
from stand_ins import copy_kept_graphs


def test_the_detector_graph_agrees_with_transformers(small_detr):
    image = torch.from_numpy(np.stack(pan(2, (40, 40))))
    boxes, scores, *_ = load_detr(str(small_detr))(image)
    pixels = ((image / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(0, 3, 1, 2)
    expected = DetrForObjectDetection.from_pretrained(small_detr).eval()(pixels)
    torch.testing.assert_close(scores, expected.logits.softmax(-1)[..., :-1].amax(-1))
    torch.testing.assert_close(boxes[..., 2:] - boxes[..., :2], expected.pred_boxes[..., 2:])


def test_every_graph_follows_the_rules(pipeline):
    for name in pipeline.bundle.manifest.graphs:
        model = onnx.load(pipeline.bundle.graph_path(name))
        onnx.checker.check_model(model)
        assert {(each.domain, each.version) for each in model.opset_import} - {("keyhop", 1)} == {("", 19)}
        assert not {node.op_type for node in model.graph.node} & {
            "NonMaxSuppression",
            "NonZero",
            "RoiAlign",
            "If",
        }
        for tensor in model.graph.input:
            assert tensor.type.tensor_type.shape.dim[0].dim_param == "batch"
        # TensorRT accepts uint8 only as the input of a cast.
        raw = {
            each.name
            for each in model.graph.input
            if each.type.tensor_type.elem_type == onnx.TensorProto.UINT8
        }
        assert {node.op_type for node in model.graph.node if raw & set(node.input)} <= {"Cast"}
        assert b"site-packages" not in model.SerializeToString()


def test_a_graph_that_differs_from_pytorch_is_refused(pipeline):
    other_weights = temporal_sources(untrained_mmnet(0))[-1]
    with pytest.raises(keyhop.KeyhopError, match=r"refine\.boxes differs from PyTorch"):
        check_graph(other_weights, pipeline.bundle.graph_path("refine"), Size(640, 480), batch=1, slots=4)


@pytest.mark.parametrize(
    ("without", "graph"),
    [("residual", "advance"), ("lstm", "advance"), ("attention", "remember"), ("memory", "refine")],
)
def test_an_ablated_graph_exports_and_differs_from_the_whole(without, graph, tmp_path):
    network = load_mmnet(SHIPPED_WEIGHTS)
    source = next(each for each in temporal_sources(network) if each.name == graph)
    network.without = without
    logging.disable(logging.DEBUG)  # pytest would collect the exporter's trace.
    try:
        export_graph(source, tmp_path)
    finally:
        logging.disable(logging.NOTSET)
    check = partial(check_graph, source, tmp_path / f"{graph}.onnx", Size(800, 448), batch=1, slots=4)
    check()
    network.without = None
    with pytest.raises(keyhop.KeyhopError, match="differs from PyTorch"):
        check()


def test_a_killed_build_leaves_no_bundle_and_two_at_once_make_one(
    small_detr, small_bundle, tmp_path, monkeypatch, caplog
):
    copy_kept_graphs(small_detr, tmp_path / "cache", "detector_key", "mmnet_key")
    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path / "cache"))
    bundles = tmp_path / "cache" / "bundles"
    export = [*KEYHOP, "export", "--model", small_detr, "--size", "256x192"]
    with subprocess.Popen(export, start_new_session=True) as killed:
        while killed.poll() is None and not list(bundles.glob(".*")):
            time.sleep(0.05)
        os.killpg(killed.pid, signal.SIGKILL)
    assert not list(bundles.glob("[!.]*"))

    both = [
        subprocess.Popen([*export, "-o", tmp_path / name], stderr=subprocess.PIPE, text=True) for name in "ab"
    ]
    messages = "".join(each.communicate()[1] for each in both)
    assert [each.returncode for each in both] == [0, 0]
    assert messages.count("Building") == 1 and len(list(bundles.iterdir())) == 1
    results = list(keyhop.detect(encode(tmp_path / "pan.mp4", pan(12)), bundle=tmp_path / "b", min_score=0))
    assert len(results) == 12 and {found.label for found in results[5].detections} <= {"cat", "dog"}

    (tmp_path / "a" / "notes.txt").write_text("mine")
    again = [*map(str, export[3:]), "-o"]
    assert main([*again, str(tmp_path / "a")]) == 1 and "notes.txt" in caplog.text
    assert (tmp_path / "a" / "notes.txt").read_text() == "mine"
    assert main([*again, str(tmp_path / "b")]) == 0


@pytest.fixture
def bundle_copy(small_bundle, tmp_path):
    return shutil.copytree(small_bundle.folder, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("refine.onnx", b"spoiled", "refine.onnx is missing or changed"),
        ("manifest.json", b"{", "not valid JSON"),
        ("manifest.json", b'{"name": "a web app"}', "not a keyhop manifest"),
        ("manifest.json", b'{"format_version": 4}', "too new"),
    ],
)
def test_a_spoiled_bundle_is_named(bundle_copy, file, content, cause):
    (bundle_copy / file).write_bytes(content)
    with pytest.raises(keyhop.KeyhopError, match=cause):
        Bundle.open(bundle_copy)


def test_a_manifest_saved_on_windows_opens(small_bundle, bundle_copy):
    manifest = bundle_copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=4), "utf-8-sig", newline="\r\n")
    assert Bundle.open(bundle_copy).manifest == small_bundle.manifest


def test_sizes():
    assert input_sizes(640)[:2] == ((640, 480), (800, 448))
    assert input_sizes("1280")[:2] == ((1280, 960), (1600, 896))
    assert input_sizes("1333 X 800") == ((1344, 800),)
    for wrong in ("big", "12", "640x", "9999x480", "640x480x3"):
        with pytest.raises(keyhop.KeyhopError, match="Give a width"):
            input_sizes(wrong)


def test_the_reference_keeps_its_objects_in_view_at_every_size(small_bundle):
    """The head's box for a lost object is chaotic, so a sound FP16 engine would be refused for it."""
    with np.load(small_bundle.folder / "reference.npz") as reference:
        for size in small_bundle.sizes:
            presence = reference[f"{size}/confidence"][:, : len(reference["key_boxes"])]
            assert presence.min() > 0.75
