import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from daemon_rig import free_port
from daemon_rig.daemon import PATIENT_MODEL
from footage import read_frames
from keyhop.boxes import iou
from keyhop.evaluation.scoring import score
from toy_detectors import adapted, found_by

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
MATERIALS = runpy.run_path(str(BENCHMARKS / "materials.py"))
CLIP = (360, 100, 3)
# The clip lasts under two seconds, so at the usual deadline one stall would shed every frame of it.
WITH_A_PATIENT_DAEMON = """
import json, sys
sys.path.insert(0, {folder!r})
import features

def configure(folder, materials, usual=features._configure_daemon):
    usual(folder, materials)
    config = json.loads((folder / "keyhop.yaml").read_text())
    config["model"] |= {model}
    config["http"]["port"] = {port}
    (folder / "keyhop.yaml").write_text(json.dumps(config))
    return {port}

features._configure_daemon = configure
features.main()
"""


def test_the_toy_finds_each_of_a_hundred_objects(tmp_path):
    MATERIALS["detector"](tmp_path / "toy.onnx")
    MATERIALS["video"](tmp_path / "clip.mp4", *CLIP)
    boxes, _ = found_by(adapted(tmp_path / "toy.onnx"), read_frames(tmp_path / "clip.mp4")[-1].rgb())
    assert len(boxes) == 100 and iou(MATERIALS["true_boxes"](*CLIP)[-1, :, None], boxes).max(1).min() > 0.7


def test_each_label_format_holds_the_same_boxes(tmp_path):
    MATERIALS["results"](results := tmp_path / "clip.jsonl", *CLIP)
    scores = []
    for kind, name in {"mot": "clip.gt.txt", "coco": "clip.json", "imagenet": "clip"}.items():
        MATERIALS[kind](tmp_path / name, *CLIP)
        scores.append(score([results], tmp_path / name, renames={}, with_vid=False)["ap"])
    assert np.ptp(scores) == 0 and 10 < scores[0] < 90


def test_it_measures_the_cases_that_match(small_bundle, tmp_path):
    options = [
        "(python: fast|daemon: fast), 360p",
        "--bundle",
        small_bundle.folder,
        "--folder",
        tmp_path,
        "--json",
    ]
    script = WITH_A_PATIENT_DAEMON.format(folder=str(BENCHMARKS), model=PATIENT_MODEL, port=free_port())
    api, daemon = json.loads(subprocess.check_output([sys.executable, "-c", script, *options]))
    assert (api["feature"], api["height"]) == ("python: fast", 360) and daemon["answered"] > 0
    assert min(each[figure] for each in (api, daemon) for figure in ("wall", "cpu", "peak")) > 0
