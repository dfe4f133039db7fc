import numpy as np
import pytest
import torch
import transformers

import keyhop
from families import LABELS, config_and_processor, save_seeded
from footage import encode, pan, texture
from keyhop.backends.onnx_runtime import OnnxRuntimeBackend
from keyhop.backends.pytorch import TorchBackend
from keyhop.export.graphs import check_graph, export_graph
from keyhop.models.families.processing import load_own_detr, normalization_key
from keyhop.models.families.whole import load_whole, runs_whole
from keyhop.runtime.candidates import detect_opaque
from keyhop.runtime.detector import detect_objects
from keyhop.runtime.pictures import fit_frame
from keyhop.video.geometry import Size
from toy_detectors import frame_of


def assert_like_transformers(found, network, processor, picture, scale=1):
    with torch.no_grad():
        outputs = network(**processor(images=picture, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(1, 1)])
    order = theirs["scores"].argsort(descending=True)
    assert len(found) == len(order) and found.scores.std() > 1e-3
    np.testing.assert_allclose(found.scores, theirs["scores"][order], atol=1e-4)
    np.testing.assert_allclose(found.boxes, (theirs["boxes"][order].numpy() * scale).clip(0, 1), atol=1e-4)
    assert found.labels.tolist() == theirs["labels"][order].tolist()


def detect(backend, reading, picture):
    return detect_opaque(backend, reading, fit_frame(frame_of(picture), reading), 0)


@pytest.mark.parametrize("family", ["rt_detr_v2", "d_fine", "rf_detr"])
def test_the_exported_graph_agrees_with_transformers(family, tmp_path):
    network, processor = save_seeded(family, tmp_path)
    whole = load_whole(str(tmp_path), None, for_export=True)
    export_graph(whole.source(), tmp_path)
    check_graph(whole.source(), tmp_path / "detector.onnx", Size(1, 1), batch=3, slots=1)
    backend = OnnxRuntimeBackend(lambda _: tmp_path / "detector.onnx", "fp32")
    picture = texture(*whole.reading.sizes[0])
    assert whole.labels == list(LABELS.values())
    assert_like_transformers(detect(backend, whole.reading, picture), network, processor, picture)

    # Noise shows whether a larger frame is shrunk with or without antialiasing.
    noise = np.random.default_rng(0).integers(0, 256, (250, 330, 3), np.uint8)
    theirs = processor(images=noise, return_tensors="pt").pixel_values[0] * whole.std + whole.mean
    assert (
        np.abs(fit_frame(frame_of(noise), whole.reading).pixels - theirs.permute(1, 2, 0).numpy()).mean() < 6
    )


def test_rt_detr_agrees_with_transformers_through_a_bundle(tmp_path):
    network, processor = save_seeded("rt_detr", tmp_path / "model")
    pipeline = keyhop.Pipeline(tmp_path / "model", backend="cpu")
    manifest, picture = pipeline.bundle.manifest, texture(128, 96)
    assert manifest.labels == list(LABELS.values()) and manifest.heavy_graphs == ["detector"]
    assert_like_transformers(detect(pipeline.backend, manifest.reading, picture), network, processor, picture)
    in_torch = keyhop.Pipeline(tmp_path / "model", backend="torch").backend
    assert_like_transformers(detect(in_torch, manifest.reading, picture), network, processor, picture)

    results = list(pipeline.detect(encode(tmp_path / "pan.mp4", pan(6)), interval=5, min_score=0))
    assert [each.key for each in results[:5]] == [True, False, False, False, False]
    assert all(each.detections for each in results)


def test_a_padding_processor_is_followed(tmp_path):
    padded = {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}}
    processor = transformers.RTDetrImageProcessor(do_pad=True, **padded)
    network, _ = save_seeded("rt_detr", tmp_path, config_and_processor("rt_detr")[0], processor)
    whole, picture = load_whole(str(tmp_path), None), texture(96, 64)
    found = detect(TorchBackend([whole.source()]), whole.reading, picture)
    assert_like_transformers(found, network, processor, picture, scale=[1, 1.5, 1, 1.5])


def test_a_detr_keeps_its_own_normalization_whether_or_not_it_is_taken_apart(tmp_path):
    from keyhop.models.sources import detector_source

    (config, processor), picture = config_and_processor("detr"), texture(128, 96)
    network, _ = save_seeded("detr", tmp_path / "learned", config, processor)
    assert runs_whole(str(tmp_path / "learned"))
    whole = load_whole(str(tmp_path / "learned"), None)
    found = detect(TorchBackend([whole.source()]), whole.reading, picture)
    assert_like_transformers(found, network, processor, picture)

    config.position_embedding_type = "sine"
    network, _ = save_seeded("detr", tmp_path / "sine", config, processor)
    assert not runs_whole(str(tmp_path / "sine"))
    detr = load_own_detr(str(tmp_path / "sine"))
    found = detect_objects(TorchBackend([detector_source(detr)]), picture, 0)
    assert_like_transformers(found, network, processor, picture)
    assert normalization_key(detr)


def test_detr_agrees_with_transformers_through_its_bundle(small_detr, small_bundle):
    network = transformers.DetrForObjectDetection.from_pretrained(small_detr).eval()
    picture, backend = texture(192, 128), OnnxRuntimeBackend(small_bundle.graph_path, "fp32")
    found = detect_objects(backend, picture, 0)
    with torch.no_grad():
        processor = transformers.DetrImageProcessor(do_resize=False)
        outputs = network(**processor(images=picture, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(1, 1)])
    np.testing.assert_allclose(found.scores, theirs["scores"].sort(descending=True).values, atol=1e-4)
    np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(theirs["boxes"].clip(0, 1), 0), atol=1e-4)


def test_what_cannot_be_run_is_refused(tmp_path):
    config, _ = config_and_processor("rf_detr")
    save_seeded("rf_detr", tmp_path, config, transformers.RfDetrImageProcessor())
    with pytest.raises(keyhop.KeyhopError, match=r"no fixed input size.*--size"):
        load_whole(str(tmp_path), None)
    with pytest.raises(keyhop.KeyhopError, match=r"cannot run at 112x112.*another --size"):
        load_whole(str(tmp_path), "112x112")
    (tmp_path / "config.json").write_text('{"model_type": "yolos"}')
    with pytest.raises(keyhop.KeyhopError, match=r"'yolos'.*Export it to ONNX"):
        runs_whole(str(tmp_path))
