"""Timed, so outside the default suite: `pytest -m latency`, with nothing else running."""

import os
import socket
import time

import pytest

from daemon_rig.daemon import Daemon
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


def test_the_daemon_stops_in_five_seconds_though_a_camera_and_a_webhook_hang(small_bundle, bikes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        cameras = {"file": {"url": str(bikes), "loop": True}, "mute": {"url": f"rtsp://{address}"}}
        sinks = {"webhooks": {"mute": {"url": f"http://{address}"}}}
        with Daemon(tmp_path, small_bundle.folder, cameras, sinks=sinks, patient=False) as daemon:
            daemon.wait_for_results("file", 25)
            code, seconds = daemon.terminate()
    assert code == 0 and seconds < 5
