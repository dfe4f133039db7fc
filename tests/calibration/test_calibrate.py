import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keyhop
from footage import encode, pan, run_keyhop
from gpu_tools import ROOT
from keyhop.boxes import iou
from keyhop.calibration.changes import drift, sure_and_changed
from keyhop.calibration.footage import Clip
from keyhop.calibration.recipe import CalibrationRecipe
from keyhop.calibration.sensitivity import most_that_fit
from keyhop.calibration.verdict import Tally, Verdict
from keyhop.cli import main
from keyhop.export.install import reference_excess
from keyhop.runtime.objects import Objects
from keyhop.settings import read_settings


def test_an_int8_bundle_is_reported_on_and_then_runs_in_int8_unasked(calibrated, street):
    bundle, report = calibrated
    assert report["refused"] is None and report["int8_blocks"]
    assert sum(each["objects"] for each in report["verdict"]["clips"].values()) >= 2
    assert "car" in report["verdict"]["classes"]
    pipelines = [
        keyhop.Pipeline(bundle=bundle.folder, backend="cpu", precision=each) for each in (None, "fp32")
    ]
    assert "INT8" in pipelines[0].device and reference_excess(pipelines[0].backend, bundle, "int8") is None
    assert {each for each in report["int8_blocks"] if each.startswith("detector")} <= {
        *report["cpu"]["int8_blocks"]
    }
    default = keyhop.Pipeline(bundle=bundle.folder).device
    assert default == report["cpu"]["device"] and "OpenVINO" in default and "INT8" in default
    ours, exact = (next(iter(each.detect(street, mode="frame"))).detections for each in pipelines)
    assert ours != exact and iou(np.array(exact[0].box), np.array([each.box for each in ours])).max() > 0.9


def test_too_few_objects_are_refused_and_an_earlier_bundle_stays(calibrated, street):
    bundle, _ = calibrated
    before = (bundle.folder / "manifest.json").read_bytes()
    command = [sys.executable, ROOT / "calibration/calibrate.py", street, "--precision", "fp16"]
    finished = subprocess.run(
        [*command, "--bundle", bundle.folder, "-o", bundle.folder], capture_output=True, text=True
    )
    assert finished.returncode == 1 and "too few to tell" in finished.stderr
    assert "agreement with FP32" in finished.stdout and "x FP32's" in finished.stdout
    assert (bundle.folder / "manifest.json").read_bytes() == before


def test_video_with_nothing_in_it_is_refused(small_bundle, tmp_path, caplog):
    video = encode(tmp_path / "pan.mp4", pan(12))
    assert (
        main(["calibrate", str(video), "--bundle", str(small_bundle.folder), "-o", str(tmp_path / "out")])
        == 1
    )
    assert "too few" in caplog.text and [path.name for path in tmp_path.iterdir()] == ["pan.mp4"]


def test_a_folder_of_the_users_own_is_never_replaced(tmp_path):
    finished = run_keyhop("calibrate", encode(tmp_path / "pan.mp4", pan(3)), "-o", tmp_path)
    assert finished.returncode == 1 and "holds pan.mp4" in finished.stderr


def test_int8_without_calibration_names_the_remedy(small_bundle):
    with pytest.raises(keyhop.KeyhopError, match="keyhop calibrate"):
        keyhop.Pipeline(bundle=small_bundle.folder, precision="int8")


def test_the_worst_clip_decides_but_a_single_object_does_not():
    def objection(**clips):
        return Verdict(clips).objection(CalibrationRecipe())

    good = Tally(1000, 8000, 8)
    assert objection(gate=good, yard=Tally(2, 12, 4)) is None
    assert "on yard is 10.0%, over the budget of 5%" in objection(gate=good, yard=Tally(30, 240, 24))
    assert "on empty is 100.0%" in objection(gate=good, empty=Tally(0, 200, 200))
    assert "99 objects, too few" in objection(gate=Tally(99, 800, 0))


def test_lost_invented_and_relabelled_objects_count_but_a_wavering_score_does_not():
    def objects(*rows):
        places, scores, labels = map(np.array, zip(*rows, strict=True))
        return Objects.detected(places[:, None] + np.array([0, 0, 0.1, 0.1]), scores, labels)

    truth = objects((0.0, 0.9, 1), (0.2, 0.55, 1), (0.4, 0.9, 2), (0.6, 0.9, 3))
    found = objects((0.0, 0.7, 1), (0.2, 0.45, 1), (0.6, 0.9, 4), (0.8, 0.9, 5))
    assert sure_and_changed(found, truth)[1] == {2: 1, 3: 1, 4: 1, 5: 1}
    assert drift(truth, truth) == pytest.approx(0) and 0.5 < drift(found, truth) < 1


@given(st.integers(1, 30), st.integers(0, 35))
def test_as_many_blocks_as_fit_are_chosen(blocks, room):
    assert len(most_that_fit(list(range(blocks)), lambda chosen: len(chosen) <= room)) == max(
        1, min(blocks, room)
    )


def test_held_back_frames_are_never_seen(tmp_path):
    clip = Clip.of(encode(tmp_path / "long.mp4", pan(400, (1, 0), (64, 48))), 320)
    seen, held_back = (
        [frame.index for frames in clip.read(spans) for frame in frames]
        for spans in (clip.seen, clip.held_back)
    )
    assert seen == [*range(106), *range(240, 346)] and held_back == [*range(106, 160), *range(346, 400)]


def test_the_example_recipes_load_and_the_first_is_the_defaults():
    recipes = {
        path.stem: read_settings(path, CalibrationRecipe) for path in ROOT.glob("calibration/recipes/*")
    }
    assert recipes["int8"] == CalibrationRecipe() and recipes["fp16"].precision == "fp16"
