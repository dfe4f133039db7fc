"""The logic of latency baselines, on made-up times. The timed tests are in tests/latency."""

import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import encode, pan
from keyhop.cli import main
from keyhop.evaluation.regression import compare


def rounds(seed, factor=1.0, busy_rounds=0):
    times = factor * 20 * np.random.default_rng(seed).lognormal(0, 0.03, (8, 64))
    times[:busy_rounds] *= 1.6
    return [{"whole frame": each.tolist()} for each in times]


@given(st.integers(0, 999), st.integers(0, 2))
def test_a_fifth_slower_is_caught_and_bursts_of_other_work_are_not(seed, busy_rounds):
    def is_slower(factor):
        return any(each.regressed for each in compare(rounds(seed), rounds(seed + 1000, factor, busy_rounds)))

    assert is_slower(1.2) and not is_slower(1.0) and not is_slower(0.5)


def test_a_slower_tail_is_caught_though_the_median_holds():
    after = [{"whole frame": [*each["whole frame"][:-2], 90, 90]} for each in rounds(1)]
    assert [each.percentile for each in compare(rounds(0), after) if each.regressed] == [99]


@pytest.fixture
def bench(small_bundle, tmp_path, monkeypatch):
    """Its clock goes on by a millisecond at each look, as a real one's noise could hide any slowdown."""
    clock = SimpleNamespace(perf_counter=count(step=1e-3).__next__)
    monkeypatch.setattr("keyhop.evaluation.latency.time", clock)
    video = encode(tmp_path / "pan.mp4", pan(9))
    return lambda *options: main(
        ["bench", str(video), "--bundle", str(small_bundle.folder), *map(str, options)]
    )


def test_a_baseline_is_kept_for_each_device_and_decides_the_exit_code(bench, tmp_path, capsys, caplog):
    path = tmp_path / "baseline.json"
    assert bench("--save-baseline", path, "--json") == 0
    stages = json.loads(capsys.readouterr().out)["milliseconds"]
    assert {"decode", "motion", "detector", "advance", "whole frame"} <= stages.keys()
    assert all(0 < each["p50"] <= each["p95"] <= each["p99"] for each in stages.values())

    assert bench("--baseline", path, "--precision", "fp16") == 1 and "no baseline for CPU" in caplog.text
    assert bench("--save-baseline", path, "--precision", "fp16") == 0
    saved = json.loads(path.read_text())
    assert len(saved["baselines"]) == 2
    for milliseconds, status in ((1e5, 0), (1e-3, 3)):
        saved["baselines"][0]["rounds"] = [{"whole frame": [milliseconds]}] * 8
        path.write_text(json.dumps(saved), "utf-8-sig")
        assert bench("--baseline", path) == status


def test_another_file_is_not_overwritten_by_a_baseline(bench, tmp_path, caplog):
    (tmp_path / "mine.json").write_text('{"mine": 1}')
    assert bench("--save-baseline", tmp_path / "mine.json") == 1 and "not a latency baseline" in caplog.text
    assert (tmp_path / "mine.json").read_text() == '{"mine": 1}'
