import pytest

from daemon_rig.servers import RtspServer
from footage import CAMERA, encode, pan


@pytest.fixture(scope="session")
def password():
    """mediamtx takes no colon in one, so the test of HTTP adds that."""
    return "s3cr3t@/#?%41 'ü\\"


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Four seconds of a still view, at five frames a second."""
    path, times = tmp_path_factory.mktemp("clip") / "clip.mp4", [n / 5 for n in range(20)]
    return encode(path, pan(1) * 20, options=CAMERA | {"g": "5"}, times=times)


@pytest.fixture
def rtsp(tmp_path, program, password):
    program("mediamtx"), program("ffmpeg")
    with RtspServer(tmp_path, password) as server:
        yield server
