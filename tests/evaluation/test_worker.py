"""A benchmark's worker, in the folders that users have."""

import os
import shutil
import sys
from contextlib import closing

import pytest

from footage import encode, pan
from keyhop.evaluation.orders import Order, Setup, Worker
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.variants import FRAME


@pytest.fixture
def frames_run(small_bundle, tmp_path):
    def run(name):
        video, results = tmp_path / name, tmp_path / "results.jsonl"
        shutil.copyfile(encode(tmp_path / "made.mp4", pan(2)), video)
        setup = Setup(bundle=small_bundle.folder, backend="cpu", precision=None)
        with closing(Worker()) as worker:
            worker.ask(Order(variants=[FRAME], setup=setup, videos=[video], results=[[results]]))
        return len(read_results(results)[0].times)

    return run


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 has no PYTHONSAFEPATH")
def test_a_script_in_the_working_folder_is_not_taken_for_a_library(frames_run, tmp_path, monkeypatch):
    (tmp_path / "av.py").write_text("raise SystemExit('the script ran')")
    monkeypatch.chdir(tmp_path)
    assert frames_run("clip.mp4") == 2


def test_a_videos_name_need_not_be_utf8(frames_run):
    assert frames_run(os.fsdecode("café.mp4".encode("latin-1"))) == 2
