"""The daemon as a whole, on real sources."""

import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import datetime, timezone
from itertools import islice, pairwise
from pathlib import Path

import cv2
import pytest

from daemon_rig import PATIENCE, free_port, until
from daemon_rig.daemon import Daemon
from daemon_rig.servers import WebServer
from daemon_rig.soak import soak
from footage import CAMERA, encode, pan, read_frames, run_keyhop
from keyhop.daemon import service
from keyhop.daemon.process import _notify

# runtime/daemon.py, with time enough to drain however slow the disk is.
SCRIPT = f"""
import runpy
from keyhop.daemon import service
service.CAMERAS_DRAIN_SECONDS = service.STORE_DRAIN_SECONDS = service.SINKS_DRAIN_SECONDS = {PATIENCE}
runpy.run_path({str(Path(__file__).parents[2] / "runtime/daemon.py")!r}, run_name="__main__")
"""
FAILS_WHEN_TOLD = """
import os, sys
from keyhop.backends.onnx_runtime import OnnxRuntimeBackend as Backend
from keyhop.cli import main
run = Backend.run
def failing(*arguments, **inputs):
    if os.path.exists(sys.argv[1] + ".fail"):
        raise RuntimeError("the device is lost")
    return run(*arguments, **inputs)
Backend.run = failing
sys.exit(main(["serve", sys.argv[1]]))
"""


def motion_jpeg():
    picture = cv2.imencode(".jpg", pan(1)[0])[1].tobytes()
    while True:
        yield b"--part\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
            len(picture),
            picture,
        )
        time.sleep(0.2)


def test_each_kind_of_source_runs_and_a_bad_one_touches_no_other(
    tmp_path, small_bundle, rtsp, clip, password
):
    pages = {"/live": ("multipart/x-mixed-replace;boundary=part", motion_jpeg)}
    locked = rtsp.publish("locked", clip)
    with WebServer(pages, login=f"me:{password}:") as web, socket.create_server(("127.0.0.1", 0)) as mute:
        cameras = {
            "rtsp": {"url": locked.replace("//", "//viewer:${SECRET}@"), "threshold": 0},
            "http": {
                "url": web.url + "/live?key=${SECRET}",
                "username": "me",
                "password": "${SECRET}:",
                "mode": "frame",
                "classes": "cat",
                "threshold": 0,
            },
            "file": {"url": str(clip)},
            "wrong": {"url": locked, "username": "viewer", "password": "${SECRET}!"},
            "mute": {
                "url": f"rtsp://a:s3cr3t@127.0.0.1:{mute.getsockname()[1]}",
                "open_timeout": 1,
                "max_gap": 2,
            },
            # Its thread is still inside FFmpeg at the end, and must not hold up the stop.
            "stuck": {"url": f"rtsp://127.0.0.1:{mute.getsockname()[1]}"},
        }
        environment, began = {"SECRET": password}, datetime.now(timezone.utc)
        with Daemon(
            tmp_path,
            small_bundle.folder,
            cameras,
            environment=environment,
            command=(sys.executable, "-c", SCRIPT),
        ) as daemon:
            expected = {"rtsp": "ok", "http": "ok", "file": "ended", "wrong": "offline", "mute": "offline"}
            expected["stuck"] = "starting"
            until(
                lambda: {name: each["state"] for name, each in daemon.health()["cameras"].items()} == expected
            )
            until(lambda: {"offline", "degraded"} == {event["type"] for event in daemon.events("mute")})
            until(lambda: not all(each["key"] for each in daemon.results("rtsp")))
            health = daemon.health()
            assert health["status"] == "degraded" and "401" in health["cameras"]["wrong"]["fault"]
            assert [daemon.metric("keyhop_camera_degraded", camera=name) for name in ("mute", "rtsp")] == [
                1,
                0,
            ]
            assert health["cameras"]["file"]["counts"]["frames"] == 20

            shown = [daemon.http.get(path).text for path in ("/healthz", "/metrics", "/api/events")]
            shown.append(str([each.cmdline() for each in (daemon.process, *daemon.process.children())]))
            assert daemon.terminate()[0] == 0
    written = [path.read_bytes().decode("latin-1") for path in tmp_path.glob("[so][tu][at]*/*")]
    assert len(written) > 4 and "s3cr3t" not in "".join([*shown, *written, daemon.log])
    assert "Traceback" not in daemon.log

    fast, per_frame = daemon.results("rtsp"), daemon.results("http")
    assert fast[0]["key"] and per_frame and all(each["key"] for each in per_frame)
    assert {found["label"] for each in per_frame for found in each["detections"]} <= {"cat"}
    assert all(each["detections"] and each["bundle"] == health["bundle"] for each in fast)
    utc = datetime.strptime(fast[-1]["utc"], "%Y-%m-%dT%H:%M:%S.%f%z")
    assert began < utc < datetime.now(timezone.utc)
    assert daemon.lines("events.jsonl") == daemon.events(), "the stop drained them all"


def test_the_limits_on_draining_leave_a_second_of_the_five_that_a_stop_may_take():
    """tests/latency times a real one."""
    assert service.CAMERAS_DRAIN_SECONDS + service.STORE_DRAIN_SECONDS + service.SINKS_DRAIN_SECONDS <= 4


def test_a_camera_survives_a_new_size_a_clock_jump_and_a_long_gop(tmp_path, small_bundle, rtsp):
    times = [n / 10 for n in range(15)]
    parts = [((320, 240), times), ((256, 144), [9000 + each for each in times]), ((256, 144), times)]
    joined = tmp_path / "joined.ts"
    joined.write_bytes(
        b"".join(
            encode(tmp_path / "p.ts", pan(15, (1, 0), size), times=at).read_bytes() for size, at in parts
        )
    )
    endless = {**CAMERA, "g": "3000", "sc_threshold": "0"}
    long_gop = encode(tmp_path / "gop.mp4", pan(1) * 500, options=endless, times=[n / 5 for n in range(500)])
    cameras = {"changing": {"url": str(joined)}, "gop": {"url": rtsp.publish("gop", long_gop), "max_gap": 2}}
    began = time.monotonic()
    with Daemon(tmp_path, small_bundle.folder, cameras) as daemon:
        until(lambda: daemon.events("changing", "ended") and daemon.events("gop", "degraded"))
        until(lambda: daemon.metric("keyhop_camera_connected", camera="gop"))
        assert daemon.camera("gop")["state"] == "degraded"
        failures = daemon.camera("gop")["counts"]["failures"]
        time.sleep(1)
        assert daemon.camera("gop")["counts"]["failures"] == failures, "it waits for a whole picture"
        rtsp.publish("gop", long_gop.with_name("p.ts"))
        until(lambda: daemon.events("gop", "recovered"))
        until(lambda: len(daemon.results("changing")) == daemon.camera("changing")["counts"]["results"])
        results = daemon.results("changing")
    assert results[-1]["frame"] == 44 and results[-1]["time"] < time.monotonic() - began
    assert all(earlier["time"] <= later["time"] for earlier, later in pairwise(results))
    assert next(each for each in results if each["size"] == [256, 144])["key"]


def test_a_pan_sends_view_events(tmp_path, small_bundle):
    pictures = pan(8, (8, 0))
    pictures = pictures[:1] * 8 + pictures + pictures[-1:] * 20
    path = encode(tmp_path / "pan.mp4", pictures, times=[n / 5 for n in range(len(pictures))])
    with Daemon(tmp_path, small_bundle.folder, {"dome": {"url": str(path)}}) as daemon:
        until(lambda: daemon.events("dome", "ended"))
    assert [each["type"] for each in daemon.events() if "view" in each["type"]] == [
        "view_changed",
        "view_settled",
    ]


def test_events_survive_a_kill_and_parked_cars_do_not_alert_again(tmp_path, coarse_bundle, street):
    still = encode(
        tmp_path / "still.mp4", [read_frames(street)[0].rgb()] * 40, times=[n / 2 for n in range(40)]
    )
    everywhere = {"all": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    cameras = {"yard": {"url": str(still), "loop": True, "threshold": 0.9, "zones": everywhere, "max_gap": 2}}
    with WebServer() as hook:
        hook.status = 503
        sections = {"sinks": {"webhooks": {"hook": {"url": hook.url}}}}
        with Daemon(tmp_path, coarse_bundle.folder, cameras, **sections) as daemon:
            until(lambda: daemon.events(kind="entered_zone"))
            daemon.wait_for_results("yard", 4)
            daemon.process.kill()
        before = daemon.events()
        hook.status = 200
        with Daemon(tmp_path, coarse_bundle.folder, cameras, **sections) as daemon:
            until(lambda: daemon.camera("yard")["counts"]["detector_runs"] >= 4)
            until(lambda: hook.events()[: len(before)] == before)
    assert "car" in {each["object"]["label"] for each in before if each["type"] == "appeared"}
    assert [each for each in daemon.events()[len(before) :] if "object" in each] == []


def test_a_reload_disturbs_no_other_camera_and_a_bad_one_changes_nothing(tmp_path, small_bundle, clip):
    camera, absent = {"url": str(clip), "loop": True}, {"url": "absent.mp4", "max_gap": 0.1}
    with Daemon(tmp_path, small_bundle.folder, {"kept": camera, "gone": camera, "new": absent}) as daemon:
        daemon.wait_for_results("kept")
        until(lambda: daemon.events("new", "degraded"))
        daemon.config["cameras"] = {"kept": camera, "new": camera | {"mode": "frame"}}
        daemon.save()
        until(lambda: list(daemon.health()["cameras"]) == ["kept", "new"])
        assert daemon.metric("keyhop_camera_frames_total", camera="gone") is None
        until(lambda: daemon.events("new", "recovered"))

        daemon.config["cameras"] = {"new": camera | {"classes": ["cow"]}}
        daemon.save()
        daemon.process.send_signal(signal.SIGHUP)
        assert "no class 'cow'" in until(lambda: daemon.health()["config_fault"])
        daemon.config["cameras"], daemon.config["model"]["batch"] = {}, 2
        daemon.save()
        assert "model has changed" in daemon.http.post("/api/reload").json()["detail"]
        assert daemon.metric("keyhop_config_ok") == 0
        daemon.wait_for_results("new")
        frames = [each["frame"] for each in daemon.results("kept")]
        assert frames == sorted(set(frames)) and len(daemon.events("kept", "online")) == 1


def test_a_backend_failure_ends_the_process_and_systemd_hears_of_its_life(tmp_path, small_bundle, clip):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"keyhop-test-{free_port()}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE)
        how = {
            "command": (sys.executable, "-c", FAILS_WHEN_TOLD),
            "environment": {"NOTIFY_SOCKET": f"@{name}"},
        }
        daemon = Daemon(tmp_path, small_bundle.folder, {"a": {"url": str(clip), "loop": True}}, **how)
        try:
            assert b"READY=1" in islice(iter(lambda: systemd.recv(99), b""), 10 * PATIENCE)
            assert systemd.recv(99) == b"WATCHDOG=1"
            (tmp_path / "keyhop.yaml.fail").touch()
            assert daemon.process.wait(PATIENCE) == 1
        finally:
            daemon.__exit__()
    assert "The backend failed: the device is lost" in daemon.log and "Traceback" not in daemon.log


def test_a_busy_systemd_misses_heartbeats_but_not_the_news_that_keyhop_is_ready(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"keyhop-test-{free_port()}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
        for _ in range(2 + int(Path("/proc/sys/net/unix/max_dgram_qlen").read_text())):
            _notify("WATCHDOG=1")
        ready = threading.Thread(target=_notify, args=["READY=1"], kwargs={"wait": True}, daemon=True)
        ready.start()
        ready.join(0.05)
        assert ready.is_alive() and b"READY=1" in iter(lambda: systemd.recv(99), b"")


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_a_bad_config_is_one_line(tmp_path, options):
    (tmp_path / "bad.yaml").write_text("http:\n  prot: 1\n")
    finished = run_keyhop("serve", tmp_path / "bad.yaml", *options)
    assert finished.returncode == 1 and finished.stderr.count("\n") == 1 and "line 2" in finished.stderr


def test_serving_imports_no_torch():
    check = "import sys, keyhop.daemon.process; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_short_soak(tmp_path, small_bundle, clip, program):
    program("mediamtx"), program("mosquitto"), program("ffmpeg")
    report = soak(tmp_path, small_bundle.folder, [clip] * 3, seconds=0, pause=0.5, read_timeout=1)
    assert report["events"] >= 7 and report["lost"] == {"mqtt": 0, "webhook": 0, "jsonl": 0}
    assert report["faults"] == {"kill": 1, "stall": 1, "broker": 1} and report["bystander failures"] == 0
    assert report["exit code"] == 0 and report["threads"][1] <= report["threads"][0]
