"""Timed, so outside the default suite: `pytest -m latency`, with nothing else running."""

import os
import time

import pytest

from keyhop import Pipeline
from keyhop.cli import main
from keyhop.cli.latency import SLOWER

pytestmark = pytest.mark.latency


@pytest.fixture(scope="module")
def baseline(pipeline, bikes, tmp_path_factory):
    """Set KEYHOP_BASELINE to a file saved on demo/bikes.mp4, to test against an earlier version."""
    if saved := os.environ.get("KEYHOP_BASELINE"):
        return saved
    path = str(tmp_path_factory.mktemp("latency") / "baseline.json")
    assert main(["bench", str(bikes), "--save-baseline", path]) == 0
    return path


def test_an_unchanged_run_passes(bikes, baseline):
    assert main(["bench", str(bikes), "--baseline", baseline]) == 0


def test_a_slowdown_of_a_fifth_is_caught(bikes, baseline, monkeypatch, caplog):
    backend = type(Pipeline().backend)
    real_run = backend.run

    def slower_run(self, graph, **inputs):
        started = time.perf_counter()
        outputs = real_run(self, graph, **inputs)
        self.wait()
        until = started + 1.2 * (time.perf_counter() - started)
        while time.perf_counter() < until:
            pass
        return outputs

    monkeypatch.setattr(backend, "run", slower_run)
    assert main(["bench", str(bikes), "--baseline", baseline]) == SLOWER
    assert "Slower: " in caplog.text
