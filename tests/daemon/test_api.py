import json
import os
import socket

import cv2
import numpy as np
import pytest

from daemon_rig import PATIENCE, free_port, until
from daemon_rig.daemon import Daemon
from daemon_rig.servers import WebServer
from keyhop.video.reader import VideoReader

NAME = 'a/../<b>"é" +#%2F\\'
PATH = "a%2F..%2F%3Cb%3E%22%C3%A9%22%20%2B%23%252F%5C"
TOKEN = "a token with ü in it"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, small_bundle, clip):
    cameras = {NAME: {"url": str(clip), "loop": True, "threshold": 0, "decoder": "nvdec"}}
    with Daemon(tmp_path_factory.mktemp("api"), small_bundle.folder, cameras) as daemon:
        daemon.wait_for_results(NAME)
        yield daemon


def test_a_name_is_only_text_in_paths_metrics_and_files(daemon):
    assert daemon.http.get(f"/api/cameras/{PATH}").json()["name"] == NAME
    until(lambda: daemon.metric("keyhop_camera_latency_seconds_count", camera=NAME) >= 3)
    assert until(lambda: daemon.results(NAME))[0]["camera"] == NAME
    assert {path.parent for path in daemon.folder.rglob("*.jsonl")} == {daemon.folder / "out"}


def test_a_camera_reports_the_decoder_that_it_got(daemon, clip):
    with VideoReader(clip, decoder="nvdec") as reader:
        possible = next(iter(reader)).decoder
    assert daemon.health()["cameras"][NAME]["decoder"] == possible
    assert daemon.metric("keyhop_camera_nvdec", camera=NAME) == (possible == "nvdec")


def test_snapshots(daemon):
    def picture(query):
        answer = daemon.http.get(f"/api/snapshots/{PATH}{query}")
        return cv2.imdecode(np.frombuffer(answer.content, np.uint8), cv2.IMREAD_COLOR)

    assert (picture("").shape, picture("?width=160").shape) == ((240, 320, 3), (120, 160, 3))
    assert cv2.absdiff(picture(""), picture("?boxes=true")).max() > 60
    assert daemon.http.get("/api/snapshots/nobody").status_code == 404


def test_the_event_stream_is_live_and_resumes(daemon):
    with daemon.http.stream("GET", "/api/events/stream") as stream:
        camera = {"name": "absent", "url": f"rtsp://127.0.0.1:{free_port()}/a", "max_gap": 0.1}
        assert daemon.http.post("/api/cameras", json=camera).status_code == 201
        assert next(line for line in stream.iter_lines() if '"absent"' in line).startswith("data: ")
    until(lambda: len(daemon.events()) >= 2)
    with daemon.http.stream("GET", "/api/events/stream", headers={"Last-Event-ID": "1"}) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "id: 2" and json.loads(next(lines)[5:]) == daemon.events()[1]
    assert {each["camera"] for each in daemon.http.get("/api/events?camera=absent").json()} == {"absent"}
    assert daemon.http.delete("/api/cameras/absent").status_code == 204
    assert list(daemon.health()["cameras"]) == [NAME]


def test_bad_requests_say_why_and_show_no_password(daemon, clip):
    for change, status, reason in [
        ({"url": str(clip)}, 422, "begins with rtsp://"),
        ({"url": f"file://{clip}"}, 422, "begins with rtsp://"),
        ({"url": f"concat:{clip}|rtsp://a"}, 422, "begins with rtsp://"),
        ({"classes": ["cow"]}, 422, "no class 'cow'"),
        ({"name": None}, 422, "name"),
        ({"pasword": "s3cr3t"}, 422, "pasword: there is no such setting"),
        ({"name": NAME}, 409, "a camera of that name"),
        ({"username": "x" * 300_000}, 413, "at most"),
    ]:
        answer = daemon.http.post(
            "/api/cameras", json={"name": "a", "url": "rtsp://a:s3cr3t@127.0.0.1:1"} | change
        )
        assert (answer.status_code, reason in answer.text, "s3cr3t" in answer.text) == (status, True, False)
    assert daemon.http.delete(f"/api/cameras/{PATH}").status_code == 409
    assert daemon.http.get("/page/..%2Fapi.py").status_code == 404


def test_an_added_camera_reads_neither_files_nor_the_environment(daemon, clip):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nfile://{clip}\n#EXT-X-ENDLIST\n"
    with WebServer({"/a.m3u8": ("application/x-mpegURL", lambda: [playlist.encode()])}) as web:
        daemon.http.post("/api/cameras", json={"name": "list", "url": web.url + "/a.m3u8?${HOME}"})
        until(lambda: "no video" in (daemon.camera("list")["fault"] or ""))
        assert daemon.camera("list")["counts"]["frames"] == 0
        daemon.http.delete("/api/cameras/list")
    assert "HOME" in web.gets[0] and os.environ["HOME"] not in web.gets[0]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.com"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "example.com"},
    ],
)
def test_another_site_is_refused(daemon, headers):
    assert daemon.http.post("/api/reload", headers=headers).status_code == 403
    assert daemon.http.get(f"/api/snapshots/{PATH}", headers=headers).status_code == 403


def test_a_silent_connection_is_closed(daemon):
    with socket.create_connection(("127.0.0.1", daemon.config["http"]["port"]), timeout=PATIENCE) as silent:
        assert silent.recv(1) == b""


def test_openapi_describes_the_routes(daemon):
    description = daemon.http.get("/openapi.json").json()
    assert {"/healthz", "/readyz", "/metrics", "/api/cameras", "/api/events/stream"} <= description[
        "paths"
    ].keys()
    assert "zones" in description["components"]["schemas"]["NewCamera"]["properties"]


def test_a_token_guards_all_but_the_probes_and_added_cameras_outlive_a_restart(tmp_path, small_bundle, clip):
    with WebServer({"/a.mp4": ("video/mp4", lambda: [clip.read_bytes()])}) as web:
        with Daemon(tmp_path, small_bundle.folder, {}, http={"token": TOKEN}) as daemon:
            daemon.http.post("/api/cameras", json={"name": "added", "url": web.url + "/a.mp4"})
            with daemon.client({"Authorization": "Bearer x"}) as stranger:
                for path in ("/metrics", "/api/cameras", "/api/events/stream", "/api/snapshots/added"):
                    assert stranger.get(path).status_code == 401
                assert stranger.delete("/api/cameras/added").status_code == 401
                assert (
                    list(stranger.get("/healthz").json()) == ["status"] and stranger.get("/readyz").is_success
                )
        with Daemon(tmp_path, small_bundle.folder, {}) as daemon:
            assert daemon.camera("added")["removable"]
