import runpy
import sys
import time
from itertools import count
from pathlib import Path

from footage import encode, pan

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "frame_cost.py"


def test_every_path_and_stage_is_measured(tmp_path, small_bundle, monkeypatch, capsys):
    arguments = [encode(tmp_path / "pan.mp4", pan(12)), "--bundle", small_bundle.folder, "--objects", 3]
    monkeypatch.setattr(sys, "argv", ["frame_cost", *map(str, arguments), "--rounds", "1", "--streams", "2"])
    # Each look at the CPU's clocks costs a millisecond, so the figures count calls and hold no noise.
    tick = count(step=1e-3).__next__
    monkeypatch.setattr(time, "process_time", tick)
    monkeypatch.setattr(time, "thread_time", tick)
    runpy.run_path(str(SCRIPT), run_name="__main__")
    _, header, *rows = capsys.readouterr().out.strip().splitlines()
    names = header.split()[3:]
    detect, _, camera = (dict(zip(names, map(float, row[22:].split()), strict=False)) for row in rows[:3])
    assert detect["total"] > detect["bare"] > 0 and min(detect["motion"], detect["carry"]) > 0
    assert camera["events"] > detect["events"] == 0 and "2 at once" in rows[3]
