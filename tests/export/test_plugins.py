"""When the plugins are compiled, and what a failure says. tests/test_install.py compiles the real ones."""

import os
import sys

import pytest

from keyhop.cli import main
from keyhop.export import plugins

COPYING = """cmake_minimum_required(VERSION 3.22)
project(stand_in LANGUAGES NONE)
configure_file(plugins/warp.cu libkeyhop_plugins.so COPYONLY)
"""


@pytest.fixture
def source(tmp_path, monkeypatch, program):
    """An installed keyhop, whose library is only a copy of this one source."""
    program("cmake")
    (tmp_path / "plugins").mkdir()
    (tmp_path / "CMakeLists.txt").write_text(COPYING)
    (source := tmp_path / "plugins/warp.cu").write_text("first")
    os.utime(source, (0, 0))
    monkeypatch.delenv("KEYHOP_PLUGINS", raising=False)
    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr("keyhop.backends.tensorrt.machine.__file__", str(tmp_path / "a/b/c/d/machine.py"))
    monkeypatch.setattr(plugins, "PROJECT", tmp_path)
    monkeypatch.setattr(plugins, "INSTALLED_LIBRARY", tmp_path / "lib/libkeyhop_plugins.so")
    return source


def test_they_are_compiled_when_missing_and_again_only_after_an_upgrade(source):
    plugins.ensure_plugins()
    source.write_text("second")
    compiled = plugins.INSTALLED_LIBRARY.stat().st_mtime
    for changed, expected in ((compiled - 1, "first"), (compiled + 1, "second")):
        os.utime(source, (changed, changed))
        plugins.ensure_plugins()
        assert plugins.INSTALLED_LIBRARY.read_text() == expected


def test_a_library_that_the_user_names_is_written_only_when_asked(source, tmp_path, monkeypatch):
    monkeypatch.setenv("KEYHOP_PLUGINS", str(mine := tmp_path / "mine.so"))
    plugins.ensure_plugins()
    assert not mine.exists() and not plugins.INSTALLED_LIBRARY.exists()
    assert main(["build", "--plugins"]) == 0 and mine.read_text() == "first"


def test_a_failure_gets_one_line_and_leaves_the_old_library(source, tmp_path, caplog):
    plugins.ensure_plugins()
    (tmp_path / "CMakeLists.txt").write_text(COPYING + 'message(FATAL_ERROR "nvcc is missing.")')
    caplog.clear()
    assert main(["build", "--plugins"]) == 1
    assert "nvcc is missing" in caplog.messages[-1] and "\n" not in caplog.messages[-1]
    assert plugins.INSTALLED_LIBRARY.read_text() == "first"
