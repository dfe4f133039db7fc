"""Telling a recording on a web server from a camera."""

import subprocess
import threading
from contextlib import contextmanager

import pytest

from daemon_rig import PATIENCE, until
from daemon_rig.servers import WebServer
from footage import encode, pan
from keyhop.daemon.backlog import Backlog
from keyhop.daemon.config import CameraConfig
from keyhop.daemon.feed import Feed
from keyhop.daemon.status import Status

FRAMES = 10


@pytest.fixture
def segment(tmp_path):
    return encode(tmp_path / "a.ts", pan(FRAMES))


@contextmanager
def feeding(pages, path, read_timeout=PATIENCE):
    status, backlog = Status(max_gap=10), Backlog(longest_wait=100)
    with WebServer(pages) as web:
        config = CameraConfig(url=web.url + path, open_timeout=PATIENCE, read_timeout=read_timeout)
        feed = Feed("a", config, status, backlog, vectors=False)
        thread = threading.Thread(target=feed.run, daemon=True)
        thread.start()
        try:
            yield status, backlog, thread
        finally:
            feed.stop()


def test_a_recording_is_played_once_in_real_time(segment):
    with feeding({"/a.ts": ("video/mp2t", segment.read_bytes())}, "/a.ts") as (status, backlog, thread):
        thread.join(PATIENCE)
        times = [arrival.at for arrival in backlog if arrival.packet]
    assert (len(times), status.failures) == (FRAMES, 0) and times[-1] - times[0] > 0.2


def test_a_live_fragmented_mp4_that_ends_is_reconnected(segment, program):
    command = [program("ffmpeg"), "-i", segment, "-c", "copy", "-movflags", "frag_every_frame+empty_moov"]
    fragments = subprocess.run([*command, "-f", "mp4", "-"], capture_output=True, check=True).stdout
    with feeding({"/live": ("video/mp4", lambda: [fragments])}, "/live") as (status, backlog, _):
        until(lambda: status.failures >= 2 and len(backlog) > 2 * FRAMES)


def test_a_dead_playlist_is_not_played_again(segment):
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.4,\na.ts\n"
    pages = {"/a.m3u8": ("application/x-mpegURL", playlist), "/a.ts": ("video/mp2t", segment.read_bytes())}
    with feeding(pages, "/a.m3u8", read_timeout=0.5) as (status, backlog, _):
        until(lambda: status.failures >= 2 and len(backlog) and status.state == "offline")
    stamps = [arrival.packet.pts for arrival in backlog if arrival.packet]
    assert stamps and len(stamps) == len(set(stamps))
