import os
import subprocess
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from threading import Thread

import numpy as np
import pytest

from daemon_rig import PATIENCE
from footage import read_frames
from keyhop import Detection, FrameResult
from keyhop.outputs.annotated import AnnotatedVideo

TIMES = [0, 0.04, 0.08, 0.2, 0.25, 0.5]
COLOUR = (30, 200, 60)
PAGE = """<video src="out.mp4" muted autoplay onerror="fetch('said/error')"
onended="fetch(`said/${this.videoWidth}x${this.videoHeight}`)"></video>"""


@pytest.fixture
def annotated(tmp_path):
    with closing(AnnotatedVideo(tmp_path / "out.mp4")) as video:
        for index, time in enumerate(TIMES):
            image = np.full((239, 319, 3) if index < 5 else (100, 100, 3), COLOUR, np.uint8)
            found = [Detection((100, 100, 200, 200), 0.9, "person", 1, 0)] * (index != 1)
            video.write(FrameResult(index, time, True, found, image))
    return tmp_path / "out.mp4"


def test_timing_colours_and_boxes_are_kept(annotated):
    frames = read_frames(annotated)
    assert [frame.time for frame in frames] == pytest.approx(TIMES)
    boxed, plain = (frame.rgb().astype(int) for frame in frames[:2])
    assert np.abs(boxed[150, 150] - COLOUR).max() < 6
    assert np.abs(boxed[150, 100] - plain[150, 100]).max() > 40


def test_it_plays_to_the_end_in_a_browser(annotated, program, tmp_path):
    said = Queue()

    class Site(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path)

        def log_request(self, *_):
            if self.path.startswith("/said/"):
                said.put(self.path.removeprefix("/said/"))

    (tmp_path / "index.html").write_text(PAGE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update"
    browser = [program("chromium"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    browser += ["--no-sandbox"] * (os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        with subprocess.Popen([*browser, f"http://127.0.0.1:{server.server_port}/"]) as playing:
            try:
                assert said.get(timeout=PATIENCE) == "320x240"
            finally:
                playing.terminate()
                server.shutdown()
