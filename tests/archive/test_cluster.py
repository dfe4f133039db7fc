import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from daemon_rig import PATIENCE, until
from keyhop.archive.cluster import seats_of

# The first worker to reach frame 50 names itself, and waits there to be killed.
HOLDS_A_WORKER = """
import os, sys, time
from keyhop.archive import cluster
from keyhop.cli import main

class Held(cluster.Worker):
    def load(self, *given):
        from keyhop.outputs.json_lines import JsonLines
        write = JsonLines.write

        def write_and_wait(sink, result):
            write(sink, result)
            if result.frame == 50 and not os.path.lexists("held"):
                os.symlink(str(os.getpid()), "held")
                time.sleep(600)

        JsonLines.write = write_and_wait
        return super().load(*given)

cluster.Worker = Held
sys.exit(main())
"""


@pytest.fixture
def cluster(tmp_path):
    """The cluster's process, its address, and the environment of a command that joins it."""
    pytest.importorskip("ray")
    # Ray's sockets need a short path. Its token goes into the home folder.
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        environment = {**os.environ, "HOME": folder, "RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token"}
        environment["KEYHOP_CACHE"] = str(tmp_path / "cache")
        command = [sys.executable, Path(__file__).with_name("loopback_cluster.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
            yield process, process.stdout.readline().strip(), environment


def test_a_cluster_that_loses_a_worker_and_a_node_gives_a_local_run_s_results(
    film, detect, small_bundle, cluster
):
    process, address, environment = cluster
    assert address.startswith("127.0.0.1:")
    for seed in range(6):
        film(f"in/{seed // 2}/{'ab'[seed % 2]}.mp4", seed, frames=10 if seed else 150)
    Path("in/2/bad.mp4").write_text("not a video")
    options = ["in", "--format", "jsonl,csv", "--batch", "2"]
    model = ["--bundle", small_bundle.folder, "--backend", "cpu", "--min-score", "0"]
    command = [
        sys.executable,
        "-c",
        HOLDS_A_WORKER,
        "detect",
        *options,
        *model,
        "-o",
        "there",
        "--ray",
        address,
    ]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as running:
        try:
            until(lambda: running.poll() is not None or Path("held").is_symlink(), 3 * PATIENCE)
            assert running.poll() is None, running.stderr.read()
            os.kill(int(Path("held").readlink().name), signal.SIGKILL)
            print(file=process.stdin, flush=True)
            said = running.communicate(timeout=3 * PATIENCE)[1]
        finally:
            running.kill()
    assert running.returncode == 1 and "Traceback" not in said, said
    assert all(words in said for words in ("a.mp4: its worker was lost", "bad.mp4", "6 done, 1 failed")), said

    detect(*options, "-o", "here", code=1)
    here, there = (
        {path.name: path.read_bytes() for path in Path(name).glob("[!.]*")} for name in ("here", "there")
    )
    assert len(here) == 12 and here == there
    assert "6 skipped" in detect(*options, "-o", "there", code=1)


def test_each_gpu_or_group_of_cores_gets_one_worker():
    sizes = {"head": {}, "big": {"CPU": 32.0}, "gpus": {"CPU": 6.0, "GPU": 2.0}, "dead": {"CPU": 4.0}}
    nodes = [{"NodeID": name, "Resources": size, "Alive": name != "dead"} for name, size in sizes.items()]
    assert seats_of(nodes, "auto") == [("gpus", 0, 3, 1), ("gpus", 1, 3, 1)]
    assert seats_of(nodes, "cpu") == [*(("big", number, 8, 0) for number in range(4)), ("gpus", 0, 6, 0)]


def test_what_is_no_running_cluster_is_refused_at_once(film, detect):
    pytest.importorskip("ray")
    film("a.mp4")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "No Ray cluster answers" in detect("a.mp4", "-o", "out", "--ray", address, code=1)
    for wrong in ("local", "", "127.0.0.1:port"):
        assert "HOST:PORT" in detect("a.mp4", "-o", "out", "--ray", wrong, code=1)
    assert "--output DIR" in detect("a.mp4", "--ray", "auto", code=1)
    assert "pipe" in detect("-", "-o", "out", "--ray", "auto", code=1)
    assert not Path("out").exists()
