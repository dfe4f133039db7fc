import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import keyhop
from footage import reencode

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
