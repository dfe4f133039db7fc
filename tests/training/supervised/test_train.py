import json
import os
import subprocess

import pytest
import torch
import yaml
from safetensors.torch import load_file

from daemon_rig import free_port
from footage import KEYHOP
from keyhop.cli import main
from keyhop.models.presets import load_preset
from keyhop.training.supervised.checkpoint import Checkpoint
from keyhop.training.supervised.clips import Clips
from labelled_sets import scene, write, write_det, write_vid, write_video

SMALL = {
    "backbone": "test_resnet",
    "short_side": 96,
    "anchor_sizes": [24, 40],
    "channels": 64,
    "width": 64,
    "pool": 3,
    "candidates": 100,
    "proposals": 16,
    "sampled_proposals": 16,
    "support_proposals": 8,
}


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory):
    """ILSVRC2015 in miniature."""
    root = tmp_path_factory.mktemp("ILSVRC2015")
    stills = [scene(f"n0_{seed}", seed, 1, classes=("car", "dog")) for seed in range(100, 160)]
    write_det(root, "DET/train/ILSVRC2013_train/n0", [*stills, scene("n1_1", 0, 1, classes=("sofa",))])
    write_vid(
        root, "VID/train/ILSVRC2015_VID_train_0000", [scene(f"train_{seed}", seed, 10) for seed in range(12)]
    )
    held_back = [scene(f"val_{seed}", seed, 12, speed=2) for seed in range(200, 203)]
    write_vid(root, "VID/val", held_back)
    for each in held_back:
        write_video(root / f"Data/VID/snippets/val/{each.name}.mp4", each)
    return root


def keyhop(*arguments):
    return main(list(map(str, arguments)))


def quick_config(folder, imagenet, architecture="mmnet", model=(), stage=(), **settings):
    data = str(imagenet / "Annotations/VID/train")
    stage = {"data": data, "steps": 3, "batch": 2, "learning_rate": 1e-3, **dict(stage)}
    settings = {
        "model": {"architecture": architecture, **SMALL, **dict(model)},
        "stages": [{**stage, "frames": 1}, {**stage, "frames": 3}],
        "pretrained_backbone": False,
        "workers": 0,
        "checkpoint_steps": 1,
        **settings,
    }
    return write(folder / "quick.yaml", yaml.dump(settings))


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_the_papers_recipe_learns_and_runs_from_its_bundle(imagenet, tmp_path, capsys):
    """The documented commands, with the recipe cut down to a ResNet-18 and a short schedule."""
    assert keyhop("train", "mmnet-r101", "--show") == 0
    settings = yaml.safe_load(capsys.readouterr().out)
    settings["model"].update(SMALL, backbone="resnet18", frozen_norm=False)
    settings.update(pretrained_backbone=False, workers=0, clips_at_once=2)
    first, second = settings["stages"]
    first.update(optimizer="adamw", steps=64, batch=2, learning_rate=1e-3, warmup_steps=5, drop_steps=[54])
    second.update(optimizer="adamw", epochs=0.2, batch=2, frames=4, learning_rate=1e-4)
    config, model = write(tmp_path / "small.yaml", yaml.dump(settings)), tmp_path / "model"
    assert keyhop("train", config, "--data", imagenet, "--output", model) == 0
    assert keyhop("export", "--model", model, "--output", tmp_path / "bundle") == 0
    videos = sorted(imagenet.glob("Data/VID/snippets/val/*.mp4"))
    results = ("--min-score", 0.001, "--output", tmp_path / "results")
    assert (
        keyhop(
            "detect", *videos, "--bundle", tmp_path / "bundle", "--interval", 4, "--no-lookahead", *results
        )
        == 0
    )
    capsys.readouterr()
    assert keyhop("eval", tmp_path / "results", "--labels", imagenet / "Annotations/VID/val", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["ap50"] > 40 and report["vid"]["map"] > 40


def test_mixed_precision_changes_the_result_only_a_little(imagenet, tmp_path):
    losses = []
    for precision in ("fp32", "bf16"):
        config = quick_config(tmp_path, imagenet, stage={"steps": 1, "batch": 1}, precision=precision)
        assert keyhop("train", config, "-o", tmp_path / precision) == 0
        losses.append(Checkpoint.read(tmp_path / precision / "checkpoint.safetensors").progress.first_loss)
    assert 0 < abs(losses[0] - losses[1]) < 0.3


def test_an_interrupted_run_resumes_exactly(imagenet, tmp_path, monkeypatch):
    config = quick_config(
        tmp_path, imagenet, "tsfa", {"frozen_norm": False}, {"batch": 1}, checkpoint_steps=2
    )
    settings = yaml.safe_load(config.read_text())
    settings["stages"][1]["optimizer"] = "adamw"
    write(config, yaml.dump(settings))
    assert keyhop("train", config, "-o", tmp_path / "whole") == 0
    batch, made = Clips.batch, []

    def interrupted(self, numbers):
        made.append(numbers)
        if len(made) in (4, 10):
            raise KeyboardInterrupt
        return batch(self, numbers)

    monkeypatch.setattr(Clips, "batch", interrupted)
    for reached in ((0, 2), (1, 2)):
        assert keyhop("train", config, "-o", tmp_path / "parts") == 130
        progress = Checkpoint.read(tmp_path / "parts/checkpoint.safetensors").progress
        assert (progress.stage, progress.step) == reached
    assert keyhop("train", config, "-o", tmp_path / "parts") == 0
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_two_processes_train_the_model_that_one_does(imagenet, tmp_path):
    config = quick_config(tmp_path, imagenet, stage={"steps": 2}, checkpoint_steps=9, workers=1)
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    environment = {
        **os.environ,
        **group,
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    command = [*KEYHOP, "train", config, "-o", tmp_path / "two"]
    processes = [
        subprocess.Popen(
            command, env={**environment, "RANK": rank, "LOCAL_RANK": rank}, stderr=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    try:
        said = [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0] and "2 process(es)" in said[0], said
    assert keyhop("train", config, "-o", tmp_path / "one") == 0
    assert keyhop("train", config, "-o", tmp_path / "shorter", "--steps", 1) == 0
    one, two, shorter = (weights(tmp_path / name) for name in ("one", "two", "shorter"))
    apart, moved = (max((one[name] - other[name]).abs().max() for name in one) for other in (two, shorter))
    assert apart < moved / 100


def test_a_diverging_run_keeps_its_last_good_checkpoint_and_can_go_on(imagenet, tmp_path, caplog):
    def train(steps, rate):
        config = quick_config(tmp_path, imagenet)
        settings = yaml.safe_load(config.read_text())
        settings["stages"] = [{**settings["stages"][0], "steps": steps, "learning_rate": rate}]
        return keyhop("train", write(config, yaml.dump(settings)), "-o", tmp_path / "model")

    assert train(2, 1e-3) == 0
    good = weights(tmp_path / "model")
    for steps in (3, 50):  # The ruinous update may be the very last.
        caplog.clear()
        assert train(steps, 1e6) == 1
        assert "diverged" in caplog.text and "last good checkpoint, from step 2 of stage 1" in caplog.text
        torch.testing.assert_close(load_preset(tmp_path / "model").state_dict(), good, rtol=0, atol=0)
    assert train(3, 1e-3) == 0


def test_a_later_stages_labels_are_checked_before_any_training(imagenet, tmp_path, caplog):
    settings = yaml.safe_load(quick_config(tmp_path, imagenet).read_text())
    settings["stages"][1]["data"] = str(write(tmp_path / "a.gt.txt", "1,1,5,5,9,9\n2,1,5,5,9\n"))
    assert keyhop("train", write(tmp_path / "a.yaml", yaml.dump(settings)), "-o", tmp_path / "model") == 1
    assert "a.gt.txt, line 2" in caplog.text and not (tmp_path / "model").exists()


def test_a_model_is_fine_tuned_into_a_new_folder_and_never_overwritten(imagenet, tmp_path, caplog):
    first, second = tmp_path / "first", tmp_path / "second"
    assert keyhop("train", quick_config(tmp_path, imagenet), "-o", first, "--steps", 1) == 0
    before = weights(first)
    # Going on from a trial would skip the rest of its first stage.
    assert (
        keyhop("train", tmp_path / "quick.yaml", "-o", first) == 1 and "other earlier stages" in caplog.text
    )
    config = quick_config(
        tmp_path,
        imagenet,
        model={"labels": ["dog", "car"]},
        stage={"learning_rate": 1e-9},
        start="first",
        seed=1,
    )
    assert keyhop("train", config, "-o", first) == 1 and "another model.labels" in caplog.text
    (first / "checkpoint.safetensors").unlink()
    assert keyhop("train", config, "-o", first) == 1 and "already holds a model" in caplog.text
    assert keyhop("train", config, "-o", second, "--steps", 1) == 0
    changed = {
        name for name, tensor in weights(second).items() if not tensor.allclose(before[name], atol=1e-5)
    }
    assert changed == {"maps.weight", "maps.bias"}
