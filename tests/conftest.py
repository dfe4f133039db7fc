import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import keyhop
from footage import reencode, run_keyhop
from keyhop.bundle import Bundle
from keyhop.pipeline import find_bundle

pytest_plugins = ["gpu_tools.fixtures"]

ROOT = Path(__file__).parents[1]
# Kept between runs, because exporting the detector takes a minute.
os.environ["KEYHOP_CACHE"] = str(ROOT / "build" / "test-cache")

settings.register_profile("keyhop", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("keyhop")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With KEYHOP_NO_SKIPS, as in CI, only tests marked `gpu` may skip."""
    report = yield
    if report.skipped and os.environ.get("KEYHOP_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def pipeline():
    """The real detector, with the shipped weights."""
    try:
        return keyhop.Pipeline(backend="cpu")
    except keyhop.KeyhopError as error:
        if "Cannot load the model" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def small_detr(tmp_path_factory):
    """A DETR of seeded random weights, which needs no download and runs at once."""
    from transformers import ResNetConfig

    from gpu_check.modes import random_detr

    backbone = ResNetConfig(embedding_size=32, hidden_sizes=[128] * 4, depths=[1] * 4)
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5, "num_labels": 2}
    folder = tmp_path_factory.mktemp("small-detr")
    random_detr(backbone_config=backbone, id2label={0: "cat", 1: "dog"}, **sizes).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def small_bundle(small_detr):
    return find_bundle(None, str(small_detr), 192, None)


@pytest.fixture(scope="session")
def bikes():
    """Ten seconds of streets, with cuts."""
    path = ROOT / "demo" / "bikes.mp4"
    if not path.exists():
        pytest.skip("needs demo/bikes.mp4, which `make test` downloads")
    return path


@pytest.fixture(scope="session")
def street(bikes, tmp_path_factory):
    """One short shot of a man walking among cars."""
    return reencode(bikes, tmp_path_factory.mktemp("street") / "street.mp4", range(36, 60))


@pytest.fixture(scope="session")
def shared():
    path = ROOT.parent / "shared"
    if not (path / "score.py").exists():
        pytest.skip("needs the clips and scripts of ../shared")
    return path


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


@pytest.fixture(scope="session")
def calibrated(pipeline, bikes, tmp_path_factory):
    """The real detector in INT8, and its report. Most blocks are kept out of the search, to be quick."""
    folder = tmp_path_factory.mktemp("calibrated")
    (folder / "quick.yaml").write_text(
        "{least_objects: 2, budget: 20, keep_float: [stages.0, stages.1, stages.2]}"
    )
    video = reencode(bikes, folder / "street.mp4", range(36, 72))
    finished = run_keyhop(
        "calibrate", video, "-o", folder / "bundle", "--recipe", folder / "quick.yaml", "--json"
    )
    assert finished.returncode == 0, finished.stderr
    return Bundle.open(folder / "bundle"), json.loads(finished.stdout)
