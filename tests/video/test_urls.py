"""URLs as typed, and real servers on loopback."""

import base64
import ssl
import subprocess
import threading
import traceback
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import cv2
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from daemon_rig import PATIENCE, free_port
from daemon_rig.servers import PATIENT_MEDIAMTX
from footage import CAMERA, encode, pan, read_frames
from keyhop import KeyhopError
from keyhop.video import opening
from keyhop.video.reader import VideoReader
from keyhop.video.sources import one_source
from keyhop.video.urls import public_name, split_credentials, with_credentials


@pytest.mark.parametrize(
    ("typed", "password"),
    [(same, same) for same in ("p@ss", "a#1", "12#3", "a/b", "a?b", "p@ss#1", "a:b", "100%", "a%bd", "[ü ]")]
    + [("p%40ss%2F", "p@ss/")],
)
def test_a_password_is_read_as_typed(typed, password):
    url = f" RTSP://me@example.com:{typed}@cam.local:554/live?token=t\n"
    assert split_credentials(url) == ("rtsp://cam.local:554/live?token=t", "me@example.com", password)
    assert public_name(url) == "rtsp://cam.local:554"


@pytest.mark.parametrize(
    "url", ["https://example.com/@me/a.mp4", "http://10.0.0.1:80/a@2x.mp4", "rtsp://[::1]:1"]
)
def test_a_url_may_have_no_credentials(url):
    assert split_credentials(url) == (url, None, None)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:123/s3cret@cam/a",
        "rtsp://me:p@s3cret/x@cam",
        "rtsp://me:s3cret",
        "rtsp://me:s3cret%40@@cam",
    ],
)
def test_what_is_ambiguous_is_refused_without_being_quoted(url):
    with pytest.raises(KeyhopError) as refusal:
        split_credentials(url)
    assert "s3cret" not in str(refusal.value) + public_name(url)


@given(st.text("@#/?%:[]25 +\\\nü東", max_size=12))
def test_any_password_survives_the_round_trip(password):
    url = "rtsp://cam:554/live?a=b"
    assert split_credentials(with_credentials(url, "me", password)) == (url, "me", password)


def test_credentials_that_ffmpeg_would_cut_short_are_refused():
    with pytest.raises(KeyhopError, match="limit of 127"):
        with_credentials("rtsp://cam", "me", "@" * 42)


class Files(BaseHTTPRequestHandler):
    """Serves `site.files`, as well or as badly as `site` says."""

    def do_GET(self):
        site = self.server.site
        body = site.files.get(self.path.partition("?")[0])
        login = site.login and "Basic " + base64.b64encode(site.login.encode()).decode()
        if body is None or login != self.headers["Authorization"]:
            self.send_response(404 if body is None else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="videos"')
            return self.end_headers()
        first = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0]) if site.ranges else 0
        self.send_response(206 if site.ranges else 200)
        if site.ranges:
            self.send_header("Content-Range", f"bytes {first}-{len(body) - 1}/{len(body)}")
        if site.sized:
            self.send_header("Content-Length", str(len(body) - first))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body[first : site.stops_at])
        if site.stalls:
            site.closed.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.site = site = SimpleNamespace(files={}, login=None, ranges=False, sized=True, stops_at=None)
        site.stalls, site.closed, site.server = False, threading.Event(), server
        site.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield site
        site.closed.set()
        server.shutdown()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Larger than FFmpeg's buffers, so that it cannot go back without the server's help."""
    folder, options = (
        tmp_path_factory.mktemp("clips"),
        {**CAMERA, "g": "5", "crf": "5", "preset": "ultrafast"},
    )
    return {kind: encode(folder / f"clip.{kind}", pan(40), options=options) for kind in ("mp4", "ts", "mkv")}


def summary(video, **span):
    return [
        (each.index, round(each.time, 3), each.rgb().sum()) for each in read_frames(one_source(video, **span))
    ]


def refusal_of(url):
    with pytest.raises(KeyhopError) as refusal:
        read_frames(one_source(url))
    error = refusal.value
    assert "s3cret" not in "".join(traceback.format_exception(type(error), error, None))
    return str(error)


@pytest.mark.parametrize("ranges", [False, True])
@pytest.mark.parametrize("kind", ["mp4", "ts", "mkv"])
def test_a_file_on_a_server_reads_as_it_does_on_disk(site, clips, kind, ranges):
    site.files["/a%20clip"], site.login, site.ranges = clips[kind].read_bytes(), "me:p@s#/w?+ü", ranges
    url, whole = f"http://me:p@s#/w?+ü@{site.host}/a clip?token=s3cret", summary(clips[kind])
    assert summary(url) == whole
    assert summary(url, start=1.1, end=1.3) == whole[28:33]
    with VideoReader(source := one_source(url)) as reader:
        assert not reader.live
    assert "s3cret" not in f"{source} {source!r} {source.stem}" and source.stem == site.host.replace(":", "-")


def test_failures_name_their_cause_and_no_secret(site, clips, monkeypatch):
    url = f"http://me:s3cret@{site.host}/s3cret?token=s3cret"
    assert refusal_of(url).startswith(f"http://{site.host}: Server returned 404")
    site.files["/s3cret"] = b"<html>Please sign in</html>"
    assert "no video" in refusal_of(url.replace("me:s3cret@", ""))
    site.files["/s3cret"], site.login = clips["ts"].read_bytes(), "me:other"
    assert "username and password" in refusal_of(url)
    site.login, site.stops_at = "me:s3cret", len(site.files["/s3cret"]) // 2
    assert "connection was lost" in refusal_of(url)
    # Only the limit that should end each wait is short.
    site.stalls = True
    monkeypatch.setattr(opening, "READ_SECONDS", 0.2)
    assert "nothing came" in refusal_of(url)
    site.stops_at = 0
    monkeypatch.setattr(opening, "READ_SECONDS", PATIENCE)
    monkeypatch.setattr(opening, "OPEN_SECONDS", 0.5)
    assert "no answer" in refusal_of(url)
    assert "only http" in refusal_of("ftp://me:s3cret@127.0.0.1/clip.mp4")


def test_a_playlist_reads_its_servers_files_but_no_local_one(site, clips):
    def playlist(segment):
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.6,\n{segment}\n#EXT-X-ENDLIST\n".encode()

    site.files = {"/a.ts": clips["ts"].read_bytes(), "/good.m3u8": playlist("a.ts")}
    site.files["/bad.m3u8"] = playlist(clips["ts"].as_uri())
    assert summary(f"http://{site.host}/good.m3u8") == summary(clips["ts"])
    assert "no video" in refusal_of(f"http://{site.host}/bad.m3u8")


def test_https_needs_a_trusted_certificate(site, clips, tmp_path, program, monkeypatch):
    pem = tmp_path / "own.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(
        [program("openssl"), *request.split(), "-keyout", pem, "-out", pem], capture_output=True, check=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    accept = site.server.get_request
    site.server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    site.files["/a"], site.ranges = clips["mp4"].read_bytes(), True
    url = f"https://localhost:{site.server.server_port}/a"
    assert "certificate" in refusal_of(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert summary(url) == summary(clips["mp4"])


def test_a_web_camera_is_live_and_gets_no_lookahead(site, small_bundle):
    from keyhop import Pipeline

    part = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    jpegs = [cv2.imencode(".jpg", picture)[1].tobytes() for picture in pan(12)]
    site.files["/cam"], site.sized = b"".join(part % (len(jpeg), jpeg) for jpeg in jpegs), False
    pipeline, url = Pipeline(bundle=small_bundle.folder), f"http://{site.host}/cam"
    asked, without = (
        [each.detections for each in pipeline.detect(url, lookahead=lookahead, interval=5, min_score=0)]
        for lookahead in (True, False)
    )
    assert len(asked) == 12 and asked == without


def test_rtsp_is_read_live(clips, tmp_path, program):
    host = f"127.0.0.1:{free_port()}"
    config = dict.fromkeys(["api", "metrics", "rtmp", "hls", "webrtc", "srt"], False) | PATIENT_MEDIAMTX
    config |= {"rtspTransports": ["tcp"], "rtspAddress": host, "paths": {"gate": None}}
    (tmp_path / "server.yml").write_text(yaml.safe_dump(config))
    url = f"rtsp://{host}/gate"
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            return process

        server = start(program("mediamtx"), "server.yml")
        assert any("[RTSP]" in line for line in server.stdout)
        feed = ["-nostdin", "-v", "error", "-re", "-stream_loop", "-1", "-i", clips["mp4"], "-c", "copy"]
        start(program("ffmpeg"), *feed, "-f", "rtsp", "-rtsp_transport", "tcp", url)
        assert any("is publishing" in line for line in server.stdout)
        with VideoReader(one_source(url, end=1)) as reader:
            frames = list(reader)
        assert (
            reader.live
            and len(frames) > 10
            and frames[0].time == 0
            and frames[0].view.displayed == (320, 240)
        )
        assert all(frame.continues for frame in frames[1:])
        assert refusal_of(f"rtsp://me:s3cret@{host}/s3cret").startswith(f"rtsp://{host}: ")
