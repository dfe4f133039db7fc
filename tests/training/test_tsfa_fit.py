import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from footage import pan, reencode
from keyhop import KeyhopError
from keyhop.cli import main
from keyhop.models.tsfa import load_tsfa
from keyhop.training import descent
from keyhop.training.optimizer import Optimizer
from keyhop.training.tsfa import fit, studio
from keyhop.training.tsfa.degrade import _shake, degrade


@pytest.fixture(autouse=True)
def denormals_restored():
    """A fit flushes them for its whole process, which here goes on to other tests."""
    yield
    torch.set_flush_denormal(False)


@settings(max_examples=12)
@given(seed=st.integers(0, 2**32))
def test_spoiling_keeps_each_pictures_form_and_never_touches_the_clean_ones(seed):
    pictures = pan(10, size=(96, 64))
    copies = [picture.copy() for picture in pictures]
    spoiled = degrade(np.random.default_rng(seed), pictures)
    assert all(each.shape == (64, 96, 3) and each.dtype == np.uint8 for each in spoiled)
    assert all(map(np.array_equal, pictures, copies))
    assert all(new is old or not np.array_equal(new, old) for new, old in zip(spoiled, pictures, strict=True))


@given(seed=st.integers(0, 2**32))
def test_motion_blur_leaves_things_in_place_and_is_never_the_benchmarks_flat_line(seed):
    point = np.zeros((81, 81), np.float32)
    point[40, 40] = 1
    trail = _shake(np.random.default_rng(seed), point)(point, 0.6)
    assert (trail * np.indices(trail.shape)).sum((1, 2)) == pytest.approx([40, 40], abs=0.5)
    assert np.abs(trail[40, 26:55] - 1 / 29).sum() > 0.05


def test_the_command_learns_and_resumes(pipeline, street, tmp_path, monkeypatch, capsys, caplog):
    class Killed(Exception):
        pass

    def killed(*_):
        raise Killed

    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fit, "CHECKPOINT_STEPS", 10)
    monkeypatch.setattr(studio, "SHOT_FRAMES", 12)
    monkeypatch.setitem(fit.BATCHES, "cpu", 2)
    monkeypatch.setattr(descent, "REPORT_STEPS", 5)
    monkeypatch.setattr(descent, "WARMUP_STEPS", 2)
    output = tmp_path / "mine.safetensors"
    options = ["--mode", "accurate", "--from-scratch", "--reach", "1", "--size", "160x128", "--steps", "15"]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(fit, "Review", killed)
        main(["fit", str(street), "-o", str(output), *options])
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", caplog.text))
    assert last < first and not output.exists()

    assert main(["fit", str(street), "-o", str(output), *options]) == 0
    assert "Resuming from step 10 of 15" in caplog.text and f"{last:.3f}" in caplog.messages[-1]
    assert "detector alone" in capsys.readouterr().out and load_tsfa(output).sampling.reach == 1
    assert not list((tmp_path / "cache" / "fits").iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mode", "accurate"], "has 3 frames"),
        (["--mode", "accurate", "--reach", "0"], "from 1 to 6"),
        (["--mode", "accurate", "--bundle", "any"], "--model alone"),
        (["--reach", "2"], "Add --mode accurate"),
    ],
)
def test_bad_input_is_named_before_any_training(street, tmp_path, caplog, options, cause):
    short = reencode(street, tmp_path / "short.mp4", range(3))
    assert main(["fit", str(short), "-o", str(tmp_path / "mine.safetensors"), *options]) == 1
    assert cause in caplog.text


def test_video_with_nothing_to_judge_by_is_refused(small_detr, street, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fit, "CONFIDENT", 0.99)
    monkeypatch.setattr(studio, "SHOT_FRAMES", 12)
    options = ["--mode", "accurate", "--model", str(small_detr), "--size", "128x128", "--steps", "1"]
    assert main(["fit", str(street), "-o", str(tmp_path / "mine.safetensors"), *options]) == 1
    assert "no objects in the last fifth" in caplog.text


def test_a_diverging_run_stops_and_keeps_its_last_good_checkpoint(tmp_path):
    network, factors = torch.nn.Sequential(torch.nn.Linear(16, 16)), iter([1, 1, 1, torch.nan])
    run = descent.Descent(tmp_path / "checkpoint.safetensors", 2, steps=9, peak_rate=1e-3, seed=0)
    with pytest.raises(KeyhopError, match="diverged at step 4"):
        run.run(
            network, Optimizer(network), lambda _: (network(torch.ones(16)).sum() * next(factors), 0), "none"
        )
    kept = descent.load_file(run.checkpoint)
    assert kept["step"] == 2 and all(each.isfinite().all() for each in kept.values())
