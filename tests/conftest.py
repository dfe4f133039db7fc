import json
import os
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import keyhop
from footage import reencode, run_keyhop
from keyhop.bundle import REFERENCE_NAME, Bundle
from keyhop.export.reference import reference_inputs, replay
from keyhop.input_sizes import input_sizes
from keyhop.pipeline import find_bundle

pytest_plugins = ["gpu_tools.fixtures"]

ROOT = Path(__file__).parents[1]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For tests' own processes that import it before keyhop.
os.environ["KEYHOP_NO_BF16"] = "1"  # Many tests compare the default with FP32, on whatever CPU they get.
# Kept between runs, because exporting takes minutes.
os.environ["KEYHOP_CACHE"] = str(ROOT / "build" / "test-cache")

settings.register_profile(
    "keyhop",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("keyhop")
# Hypothesis also draws constants from the modules loaded so far, so its examples would depend on which
# tests a worker had run before. No setting turns that off.
providers._get_local_constants = lambda: providers._local_constants

# Of the files that need a bundle, these start first, so that no worker is left alone with one at the end.
SLOW = (
    "tests/backends/test_contract.py",
    "tests/daemon/test_serve.py",
    "tests/test_install.py",
    "tests/presets/",
    "tests/test_manual.py",
    "tests/cli/",
    "tests/training/",
    "tests/export/",
    "tests/test_pipeline.py",
    "tests/evaluation/",
)


def pytest_configure(config):
    """Workers, and the commands that they start, share out the cores: a thread with none only spins."""
    if workers := config.getoption("numprocesses", None):
        for name in ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
            os.environ.setdefault(name, str(max(1, joblib.cpu_count() // workers)))


def pytest_collection_modifyitems(config, items):
    """Bundles are built one at a time. While a worker builds the real one, the rest take what needs none."""
    if not hasattr(config, "workerinput"):
        return
    need_a_bundle = {item.path for item in items if {"pipeline", "small_bundle"} & {*item.fixturenames}}

    def rank(item):
        builds_the_real_bundle = item.nodeid.startswith("tests/calibration/test_calibrate.py")
        place_among_slow = [*map(item.nodeid.startswith, SLOW), True].index(True)
        return not builds_the_real_bundle, item.path in need_a_bundle, place_among_slow

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With KEYHOP_NO_SKIPS, as in CI, only tests marked `gpu` may skip."""
    report = yield
    if report.skipped and os.environ.get("KEYHOP_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def made_once(request, tmp_path_factory):
    """`made_once(name, fill)` gives a folder that `fill` has filled, once for all of a run's workers."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if hasattr(request.config, "workerinput") else own

    def folder_of(name, fill):
        folder, done = common / name, common / f"{name}.done"
        with FileLock(common / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return folder_of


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
def coarse_bundle(pipeline, made_once):
    """The real detector at half its width and height: it still finds things, in a quarter of the time.

    Graphs take any size, so only the manifest and the reference are new, and nothing is exported again.
    """

    def shrink(folder):
        shutil.copytree(pipeline.bundle.folder, folder, dirs_exist_ok=True)
        manifest = pipeline.bundle.manifest.model_copy(deep=True)
        manifest.preprocessing.sizes = list(input_sizes(320))
        reference = reference_inputs()
        for size in manifest.preprocessing.sizes:
            reference |= replay(pipeline.backend, manifest.layout, size, reference)
        np.savez(folder / REFERENCE_NAME, **reference)
        Bundle.seal(folder, manifest)

    return Bundle.open(made_once("coarse", shrink))


@pytest.fixture(scope="session")
def coarse_pipeline(coarse_bundle):
    return keyhop.Pipeline(bundle=coarse_bundle.folder, backend="cpu")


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
def calibrated(coarse_bundle, bikes, made_once):
    """The real detector in INT8, and its report. Most blocks are kept out of the search, to be quick."""

    def calibrate(folder):
        recipe = folder / "quick.yaml"
        recipe.write_text("{least_objects: 2, budget: 20, keep_float: [stages.0, stages.1, stages.2]}")
        video = reencode(bikes, folder / "street.mp4", range(36, 72))
        options = ["--bundle", coarse_bundle.folder, "--recipe", recipe, "--json"]
        finished = run_keyhop("calibrate", video, "-o", folder / "bundle", *options)
        assert finished.returncode == 0, finished.stderr
        (folder / "report.json").write_text(finished.stdout)

    folder = made_once("calibrated", calibrate)
    return Bundle.open(folder / "bundle"), json.loads((folder / "report.json").read_text())
