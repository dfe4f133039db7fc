import logging

import pytest

from footage import encode, pan
from keyhop.cli import main


@pytest.fixture
def film(tmp_path, monkeypatch):
    """`film(name, seed)` makes a small video in the working folder."""
    monkeypatch.chdir(tmp_path)

    def make(name, seed=0, frames=6):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return encode(path, pan(frames, size=(96, 64), seed=seed))

    return make


@pytest.fixture
def detect(small_bundle, caplog):
    """Runs the command, checks its exit code, and gives what it logged."""
    caplog.set_level(logging.INFO, "keyhop")

    def run(*arguments, code=0):
        caplog.clear()
        model = ["--bundle", small_bundle.folder, "--backend", "cpu", "--min-score", 0]
        assert main(["detect", *map(str, [*model, *arguments])]) == code, caplog.text
        return caplog.text

    return run
