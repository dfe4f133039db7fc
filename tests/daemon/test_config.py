from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyhop import KeyhopError
from keyhop.daemon.config import Config, read_config
from keyhop.daemon.config_values import Origin, escaped_name

GATE = "cameras:\n  gate:\n    url: rtsp://camera/gate\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, bundle=None, encoding="utf-8"):
        (tmp_path / "keyhop.yaml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "keyhop.yaml", bundle)

    return from_text


def test_the_smallest_config_is_safe(read):
    config = read(GATE + "http:\n  port: 8420\n")
    assert (config.http.host, config.http.port) == ("127.0.0.1", 8420)
    assert config.cameras["gate"].address() == "rtsp://camera/gate"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GATE + "    treshold: 1", r"line 4: cameras\.gate\.treshold: there is no such .* url, .*threshold"),
        ("cameras:\n  zones:\n    ulr: x", r"line 3: cameras\.zones\.ulr: .* The settings are: url"),
        ("cameras:\n  gate: rtsp://camera", r"line 2: cameras\.gate: this should hold settings.* url"),
        (GATE + "    mode: quick", r"line 4: cameras\.gate\.mode: .*'fast', 'accurate' or 'frame'"),
        (GATE + "    threshold: 60", r"line 4: cameras\.gate\.threshold: .* less than or equal to 1"),
        (GATE + "    max_gap: nan", r"line 4: cameras\.gate\.max_gap: .*finite"),
        (GATE + "  gate:\n    url: rtsp://other", "line 4: gate is set twice"),
        (GATE + "    zones:\n      yard: [[0, 0], [640, 0], [1, 1]]", "line 5: .*yard.* not pixels"),
        (GATE + "    lines:\n      door: [[0, 0], [0, 0]]", "line 5: .*door: give 2 different"),
        (GATE + "    password: ${KEYHOP_TEST_UNSET}", "line 4: .*environment has no KEYHOP_TEST_UNSET"),
        (GATE + "    password: #1", "line 4: .*password: it is empty.* quotes"),
        ("cameras:\n  gate:\n    url: ftp://camera", "line 3: .*rtsp://, rtsps://, http://, https://"),
        ("cameras:\n  gate:\n    url: 10.0.0.1/live.sdp", "line 3: .*no such file"),
        ("cameras:\n  ..:\n    url: rtsp://camera", "line 2: .*only dots"),
        (f"cameras:\n  {'a' * 65}:\n    url: rtsp://camera", "line 2: .*at most 64"),
        (GATE + "    zones:\n      yard: [[0, 0], [0.5, 0.5], [1, 1]]", "line 5: .*not in a row"),
        (GATE + "    loop: !!bool x", "line 4: .*tag"),
        ("sinks:\n  mqtt: {host: a, prefix: a/#}", "line 2: .*prefix: give a topic"),
        ("sinks:\n  mqtt: {host: a, ca_file: ~nobody-at-all/a}", "line 2: .*ca_file: there is no such file"),
        ("http:\n  host: 0.0.0.0", "line 1: http: .*needs a token"),
        ("http:\n  host: 0.0.0.0\n  token: short", "line 3: http.token: .*16 characters"),
        ("sinks:\n  mqtt:\n    host: mqtt://broker", "line 3: .*its port as port"),
        ("sinks:\n  webhooks:\n    a: {url: 'http://x', head: 1}", "line 3: .* are: url, headers"),
    ],
)
def test_an_error_names_the_key_the_line_and_what_is_allowed(read, text, message):
    with pytest.raises(KeyhopError, match=message):
        read(text)


def test_classes_and_modes_are_checked_against_the_model(read, small_bundle):
    assert read(GATE + "    classes: Cat, dog", small_bundle).cameras["gate"].classes == ["Cat", "dog"]
    with pytest.raises(KeyhopError, match=r"line 6: .*no class 'cow'. It has 'cat', 'dog'"):
        read(GATE + "    classes:\n      - cat\n      - cow", small_bundle)


@pytest.mark.parametrize(
    "text",
    [
        GATE + "    password: *hunter2",
        GATE + "    password: !hunter2",
        GATE + "    password: !x!hunter2",
        GATE + "    password: [hunter2]",
        GATE + "    password hunter2: x",
        GATE + "    password: !!int hunter2",
        "cameras: {gate: {url: 'rtsp://camera', password: a,hunter2}}",
        "sinks: {webhooks: {a: {url: 'http://a', headers: {Authorization Bearer hunter2: x}}}}",
        GATE + "    password:hunter2: x",
        GATE + "    password: 'hunter2",
        "cameras: {gate: {url: rtsp://me:a,hunter2@camera}}",
        "cameras:\n  rtsp://me:hunter2@camera:\n    url: x",
        "cameras:\n  gate: rtsp://me:hunter2@camera",
        "cameras:\n  gate:\n    url: rtsp:/me:hunter2@camera",
        "cameras:\n  gate:\n    url: rstp://me:hunter2@camera",
        f"cameras:\n  gate:\n    url: rtsp://me:{'hunter2' * 30}@camera",
    ],
)
def test_no_mistake_shows_a_password(read, text):
    with pytest.raises(KeyhopError) as raised:
        read(text)
    assert "hunter2" not in str(raised.value) and raised.value.__suppress_context__


def test_a_missing_video_fails_a_check_but_stops_no_other_camera(read, tmp_path):
    assert list(read(GATE + "  file:\n    url: missing.mp4").cameras) == ["gate", "file"]
    with pytest.raises(KeyhopError, match=r"line 5: .*no such file"):
        read_config(tmp_path / "keyhop.yaml", needs_files=True)


def test_text_stays_as_it_was_typed(read):
    names = ["no", "010", "1.50", "12:30", "null"]
    config = read(
        "cameras:\n" + "".join(f"  {name}: {{url: 'rtsp://c', password: {name} }}\n" for name in names)
    )
    assert {name: each.password for name, each in config.cameras.items()} == dict(
        zip(names, names, strict=True)
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same(read, encoding):
    assert read(GATE.replace("\n", "\r\n"), encoding=encoding) == read(GATE)


def test_empty_sections_and_anchors_work_and_paths_are_beside_the_config(read, tmp_path):
    (tmp_path / "clip.mp4").touch()
    config = read("cameras:\n  a: &a {url: clip.mp4, loop: yes}\n  b: {<<: *a, loop: off}\nsinks:\nhttp:\n")
    assert [(each.url, each.loop) for each in config.cameras.values()] == [
        (str(tmp_path / "clip.mp4"), True),
        (str(tmp_path / "clip.mp4"), False),
    ]


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8), st.booleans())
def test_a_password_from_the_environment_may_hold_anything(password, inside_url):
    apart = {"url": "rtsp://camera/a", "username": "me", "password": "${SECRET}"}
    camera = {"url": "rtsp://me:${SECRET}@camera/a"} if inside_url else apart
    config = Config.model_validate({"cameras": {"a": camera}}, context=Origin(Path(), {"SECRET": password}))
    credentials, _, place = config.cameras["a"].address().removeprefix("rtsp://").partition("@")
    assert (unquote(credentials), place) == (f"me:{password}", "camera/a")
    assert config.cameras["a"].shown() == "rtsp://camera" and "me:" not in repr(config)


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_an_escaped_name_is_one_harmless_level_and_loses_nothing(name):
    assert unquote(escaped_name(name)) == name
    assert not set(escaped_name(name)) & set("/\\+#$.\0 ")
