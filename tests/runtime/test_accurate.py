"""Accurate mode with the real detector and the shipped weights."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest

import keyhop
from footage import encode, read_frames, records, run_keyhop
from keyhop.backends.batched import Batched
from keyhop.bundle import MANIFEST_NAME
from keyhop.export.functions import plugin_nodes
from keyhop.export.install import reference_excess


@pytest.fixture(scope="module")
def blurred(coarse_pipeline, street, tmp_path_factory):
    """Twelve frames, five out of focus. The labels are the people that the detector finds when sharp."""
    folder, pictures = tmp_path_factory.mktemp("blurred"), [frame.rgb() for frame in read_frames(street)[:12]]
    lines = [
        f"{result.frame + 1},{found.track},{x1},{y1},{x2 - x1},{y2 - y1},1\n"
        for result in coarse_pipeline.detect(
            encode(folder / "sharp.mp4", pictures), mode="frame", min_score=0.9
        )
        for found in result.detections
        for x1, y1, x2, y2 in [found.box]
        if found.label == "person"
    ]
    (folder / "clip.gt.txt").write_text("".join(lines))
    spoiled = [
        cv2.GaussianBlur(each, (0, 0), 9) if n in (2, 3, 6, 8, 9) else each for n, each in enumerate(pictures)
    ]
    return encode(folder / "clip.mp4", spoiled)


def test_each_level_recovers_what_blur_costs_the_detector(coarse_bundle, blurred, tmp_path):
    options = [
        "--bundle",
        coarse_bundle.folder,
        "--mode",
        "accurate",
        "--ablation",
        "--json",
        "--keep",
        tmp_path,
    ]
    finished = run_keyhop("bench", blurred, *options)
    assert finished.returncode == 0, finished.stderr
    ap50 = {row["name"]: row["ap50"] for row in json.loads(finished.stdout)["rows"]}
    assert len(ap50) == 8
    for name in ("accurate", "accurate, pixel level only, stride 1", "accurate, object level only, stride 1"):
        assert ap50[name] > ap50["frame"] + 5, ap50
    kept = records(tmp_path / "accurate" / "clip.jsonl")
    assert [record["frame"] for record in kept] == list(range(12)) and all(record["key"] for record in kept)


def test_a_threshold_changes_no_other_result_even_in_a_one_frame_video(coarse_pipeline, street, tmp_path):
    still = encode(tmp_path / "one.mp4", [read_frames(street)[0].rgb()])
    ((loose,), (strict,)) = (
        coarse_pipeline.detect(still, mode="accurate", min_score=each) for each in (0.05, 0.8)
    )
    assert strict.detections and strict.detections == [each for each in loose.detections if each.score >= 0.8]


def test_a_frame_with_nothing_in_it_gives_nothing(coarse_pipeline, tmp_path):
    black = encode(tmp_path / "black.mp4", [np.zeros((240, 320, 3), np.uint8)] * 2)
    assert [each.detections for each in coarse_pipeline.detect(black, mode="accurate")] == [[], []]


def test_the_graphs_use_the_plugin_and_keep_a_batchs_streams_apart(coarse_pipeline):
    bundle = coarse_pipeline.bundle
    assert plugin_nodes(onnx.load(bundle.graph_path("fuse"))) == ["KeyhopDeformConv"] * 2
    one_size = bundle.manifest.model_copy(deep=True)
    del one_size.preprocessing.sizes[1:]
    assert not reference_excess(
        Batched(coarse_pipeline.backend, 2), type(bundle)(bundle.folder, one_size), "fp32"
    )


def test_a_bundle_of_the_first_format_runs_and_says_how_to_get_accurate_mode(small_bundle, street, tmp_path):
    folder = shutil.copytree(small_bundle.folder, tmp_path / "old")
    manifest = json.loads((folder / MANIFEST_NAME).read_text())
    first_fields = ("labels", "preprocessing", "slots", "graphs", "int8_strays", "provenance", "checksums")
    (folder / MANIFEST_NAME).write_text(
        json.dumps({"format_version": 1} | {name: manifest[name] for name in first_fields})
    )
    pipeline = keyhop.Pipeline(bundle=folder)
    assert len(list(pipeline.detect(street))) == 24
    with pytest.raises(keyhop.KeyhopError, match=r"no accurate mode.*export it again"):
        pipeline.detect(street, mode="accurate")
