import pytest
import torch

import keyhop
from footage import encode, pan
from keyhop.models.detr import load_detr
from keyhop.models.mmnet import untrained_mmnet
from keyhop.models.sources import detector_source, example_inputs, temporal_sources
from keyhop.video.geometry import Size


def test_no_graph_reads_a_value_on_the_host_which_would_break_its_capture(small_detr):
    for source in [detector_source(load_detr(str(small_detr))), *temporal_sources(untrained_mmnet(0))]:
        source.module.to("meta")
        inputs = example_inputs(source.name, Size(192, 128), batch=2, slots=4)
        outputs = source(**{name: tensor.to("meta") for name, tensor in inputs.items()})
        assert {tensor.device for tensor in outputs.values()} == {torch.device("meta")}


def test_it_detects_what_onnx_runtime_does(small_detr, small_bundle, tmp_path):
    video = encode(tmp_path / "pan.mp4", pan(10))
    options = {"model": str(small_detr), "size": 192, "min_score": 0, "precision": "fp32"}
    ours, theirs = (
        [
            each.box
            for frame in keyhop.detect(video, backend=name, **options)
            for each in sorted(frame.detections, key=lambda each: each.box)
        ]
        for name in ("torch", "cpu")
    )
    assert len(ours) == 50
    torch.testing.assert_close(ours, theirs, atol=0.11, rtol=0)


def test_a_bundle_alone_cannot_say_which_folder_its_detector_came_from(small_bundle):
    with pytest.raises(keyhop.KeyhopError, match="--model"):
        keyhop.Pipeline(bundle=small_bundle.folder, backend="torch")
