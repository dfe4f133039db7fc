import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from footage import reencode
from keyhop.boxes import iou
from keyhop.cli import main
from keyhop.files import cache_folder
from keyhop.models.mmnet import load_mmnet, untrained_mmnet
from keyhop.runtime.carry import Course
from keyhop.training import descent, loop
from keyhop.training.puppets import random_puppet
from keyhop.training.rollout import Episode, rollout_losses
from keyhop.training.scenes import Scene, make_scenes
from keyhop.training.staging import CANVAS
from keyhop.training.teacher import label_video, replayed
from keyhop.video.excerpts import excerpt_spans

KILLED_AT_A_CHECKPOINT = """
import signal
from keyhop.cli import main
from keyhop.training import descent, loop

loop.BATCH, loop.CHECKPOINT_STEPS, save = 1, 2, descent.Descent._save
descent.Descent._save = lambda *arguments: (save(*arguments), signal.raise_signal(signal.SIGKILL))
main()
"""


@pytest.fixture(scope="module")
def excerpt(coarse_pipeline, street):
    return label_video(coarse_pipeline, street, most_frames=100)[0]


@pytest.fixture(scope="module")
def scenes(excerpt, tmp_path_factory):
    return make_scenes([excerpt], tmp_path_factory.mktemp("scenes"), count=4, seed=0)


def test_the_detector_runs_once_for_a_video_even_if_it_moves(
    coarse_pipeline, street, excerpt, tmp_path, monkeypatch
):
    monkeypatch.setattr(coarse_pipeline, "backend", None)
    (again,) = label_video(coarse_pipeline, shutil.copy(street, tmp_path / "moved.mp4"), most_frames=100)
    assert np.array_equal(again.objects[7].boxes, excerpt.objects[7].boxes)


def test_long_videos_give_spread_excerpts_and_held_back_frames_are_apart(excerpt):
    assert excerpt_spans(100, 480) == [range(100)]
    assert excerpt_spans(10_000, 480) == [range(160), range(4920, 5080), range(9840, 10_000)]
    assert [part.indices for part in excerpt.split()] == [range(20), range(20, 24)]


def test_one_pass_gives_each_excerpt_its_own_frames(excerpt):
    parts = [excerpt[2:5], excerpt[5:6], excerpt[20:]]
    assert [[frame.index for frame in frames] for _, frames in replayed(parts)] == [
        [*each.indices] for each in parts
    ]


@pytest.mark.parametrize("seed", range(8))
def test_a_puppet_fills_its_box(seed):
    cloth, random = np.zeros((9, 9, 3), np.uint8), np.random.default_rng(seed)
    puppet = random_puppet(random, cloth, np.zeros(2), CANVAS, 256 + 192j, size=150)
    owners = np.zeros(CANVAS[::-1], np.uint8)
    box = puppet.draw(np.zeros((*CANVAS[::-1], 3), np.uint8), owners, 1, step=1)
    rows, columns = owners.nonzero()
    assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2)


@pytest.mark.parametrize("backwards", [False, True])
def test_a_scenes_boxes_move_with_its_motion(scenes, backwards):
    moved, held = [], []
    for scene in (Scene.load(path, backwards=backwards) for path in scenes):
        for step, motion in enumerate(scene.motions):
            there = (scene.scores[step : step + 2] > 0.9).all(0)
            before, after = scene.boxes[step : step + 2, there]
            moved += list(iou(Course(before, before[:, :2]).propose(motion.ahead)[0], after))
            held += list(iou(before, after))
    assert np.mean(moved) > np.mean(held) + 0.02


def test_training_learns_and_resumes_exactly(scenes, tmp_path, monkeypatch):
    def losses(network):
        random = np.random.default_rng(0)
        both_ways = (Scene.load(path, backwards=way) for path in scenes for way in (False, True))
        episodes = [Episode.of(random, scene) for scene in both_ways]
        with torch.no_grad():
            return rollout_losses(network, episodes, random)

    monkeypatch.setattr(loop, "CHECKPOINT_STEPS", 58)
    monkeypatch.setattr(loop, "BATCH", 2)
    monkeypatch.setattr(descent, "WARMUP_STEPS", 5)
    whole, resumed = untrained_mmnet(0), untrained_mmnet(1)
    for network in (whole, resumed):
        loop.train(network, scenes, tmp_path / "checkpoint.safetensors", steps=60, peak_rate=4e-3, seed=0)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    trained, untrained = losses(whole), losses(untrained_mmnet(0))
    assert trained.pop("overlap") > untrained.pop("overlap")
    assert sum(trained.values()) < 0.9 * sum(untrained.values())


def test_the_command_resumes_after_a_kill_and_reports_its_gain(
    coarse_bundle, street, tmp_path, monkeypatch, capsys, caplog
):
    # A cache of its own, since another worker may be fitting. Only the detector's work is shared.
    (detections := cache_folder() / "detections").mkdir(exist_ok=True)
    (tmp_path / "detections").symlink_to(detections)
    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path))
    fits, output = tmp_path / "fits", tmp_path / "mine.safetensors"
    arguments = [
        "fit",
        str(street),
        "--steps",
        "3",
        "-o",
        str(output),
        "--bundle",
        str(coarse_bundle.folder),
        "--backend",
        "cpu",
    ]
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_CHECKPOINT, *arguments])
    assert killed.returncode == -signal.SIGKILL and not output.exists()

    assert main(arguments) == 0 and "Resuming from step 2 of 3" in caplog.text
    printed = capsys.readouterr().out
    assert "held-back" in printed and "Gain: " in printed
    assert load_mmnet(output).state_dict().keys() == load_file(output).keys()
    assert not list(fits.iterdir())


def test_a_video_too_short_to_learn_from_is_named(coarse_bundle, street, tmp_path, caplog):
    short = reencode(street, tmp_path / "short.mp4", range(3))
    options = [
        "-o",
        str(tmp_path / "mine.safetensors"),
        "--bundle",
        str(coarse_bundle.folder),
        "--backend",
        "cpu",
    ]
    assert main(["fit", str(short), *options]) == 1 and "short.mp4 has 3 frames" in caplog.text
