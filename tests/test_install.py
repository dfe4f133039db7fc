"""keyhop as users get it: built, installed outside the checkout, and run there with only its extras."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from daemon_rig import until
from daemon_rig.daemon import Daemon
from footage import give_latin1_tags, read_frames, records
from gpu_tools import ROOT, built
from keyhop.boxes import iou
from stand_ins import copy_kept_graphs, toy_bundle, toy_video

UV = [sys.executable, "-m", "uv", "--quiet"]
FRAMES = 12


def run(*command, cwd, code=0, **variables):
    """Nothing of the checkout is on the path."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {name: str(value) for name, value in variables.items()}
    finished = subprocess.run([*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == code, finished.stdout[-2000:] + finished.stderr[-3000:]
    return finished


class Environment:
    """A virtual environment, and a user's folder beside it."""

    def __init__(self, folder):
        self.prefix, self.home = folder / "venv", folder / "home"
        self.home.mkdir()
        self.truth = toy_video(self.home / "clip.mp4", FRAMES)
        give_latin1_tags(self.home / "clip.mp4")  # Each Python gets another PyAV, and they differ on these.

    def run(self, program, *arguments, **settings):
        cache = self.home / "cache"
        return run(self.prefix / "bin" / program, *arguments, cwd=self.home, KEYHOP_CACHE=cache, **settings)

    def has(self, *modules):
        finding = f"from importlib.util import find_spec; print(*filter(find_spec, {modules}))"
        return self.run("python", "-c", finding).stdout.split()

    def pip_install(self, source, extras, wheel):
        """pip finds the dependencies in place, as links to the tests' own, so it downloads no PyTorch.

        Only what the wheel asks for is linked, and outside the environment, where pip never uninstalls.
        """
        venv.create(self.prefix, symlinks=True)
        (lent := self.prefix.with_name("lent")).mkdir()
        (info,) = (each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info"))
        for needed in dependencies(PathDistribution(info), extras, set()):
            for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (lent / name).exists():
                    (lent / name).symlink_to(needed.locate_file(name))
        (next(self.prefix.glob("lib/*/site-packages")) / "lent.pth").write_text(str(lent))
        pip = [sys.executable, "-m", "pip", "--python", self.prefix / "bin/python"]
        wanted = f"keyhop[{','.join(extras)}] @ {source}"
        said = run(*pip, "install", "--no-compile", wanted, cwd=self.home).stdout
        assert re.search(r"Successfully installed keyhop-\S+$", said)

    def assert_finds_the_blocks(self, *options):
        said = self.run("keyhop", "detect", "clip.mp4", "-o", "clip.jsonl", *options).stderr
        results = records(self.home / "clip.jsonl")
        assert [each["frame"] for each in results] == list(range(FRAMES))
        assert not all(each["key"] for each in results)
        for result, truth in zip(results, self.truth, strict=True):
            found = {each["label"]: each["box"] for each in result["detections"]}
            assert iou(np.array([found["person"], found["car"]]), truth).min() > 0.7
        return said


def dependencies(package, extras, seen):
    for needed in map(Requirement, package.requires or []):
        asked = not needed.marker or any(needed.marker.evaluate({"extra": each}) for each in ["", *extras])
        if asked and (key := (needed.name, *sorted(needed.extras))) not in seen:
            seen.add(key)
            yield (found := distribution(needed.name))
            yield from dependencies(found, needed.extras, seen)


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {each.filename: each.CRC for each in archive.infolist()}


def build_wheel(source, folder, *options):
    run(*UV, "build", *options, "--python", sys.executable, "--out-dir", folder, source, cwd=source)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def repository(tmp_path_factory, program):
    """The tracked files as they are now, committed."""
    git, folder = program("git"), tmp_path_factory.mktemp("repository")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    for name in run(git, "ls-files", "-z", cwd=ROOT).stdout.split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run(git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    return build_wheel(repository, tmp_path_factory.mktemp("dist"), "--wheel")


@pytest.fixture(scope="module")
def bundle(small_bundle, tmp_path_factory):
    return toy_bundle(tmp_path_factory.mktemp("toy")).folder


@pytest.fixture(scope="module")
def edge_box(wheel, tmp_path_factory):
    box = Environment(tmp_path_factory.mktemp("edge-box"))
    box.pip_install(wheel.as_uri(), ["cpu"], wheel)
    return box


def test_the_wheel_has_the_whole_package_and_the_sdist_builds_the_same(repository, wheel, tmp_path):
    package = {str(path.relative_to(repository / "src")) for path in repository.glob("src/**/*.*")}
    assert package <= contents(wheel).keys()
    assert contents(build_wheel(repository, tmp_path)) == contents(wheel)
    assert len(list(tmp_path.glob("*.tar.gz"))) == 1


def test_what_docker_is_given_builds_the_same_package_and_holds_no_config(repository, wheel, tmp_path):
    context = tmp_path / "context"
    for name in re.findall(r"(?m)^!(.*)", (repository / "runtime/Dockerfile.dockerignore").read_text()):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (repository / name).is_dir() else shutil.copy)(repository / name, context / name)
    left_out = contents(wheel).items() - contents(build_wheel(context, tmp_path / "dist", "--wheel")).items()
    assert all("/share/keyhop/runtime/" in name or name.endswith("/RECORD") for name, _ in left_out)
    assert not list(context.glob("runtime/*.yaml"))


def test_from_a_git_url_cpu_and_export_are_enough_to_export_and_detect(
    repository, wheel, small_detr, small_bundle, tmp_path
):
    laptop = Environment(tmp_path)
    laptop.pip_install(url := f"git+file://localhost{repository}", ["cpu", "export"], wheel)
    assert laptop.has("torch", "torchvision", "timm", "accelerate", "pytest") == ["torch"]
    copy_kept_graphs(small_detr, laptop.home / "cache", "mmnet_key")
    model = ["--model", small_detr, "--size", "192x128", "--min-score", 0]
    said = laptop.run("keyhop", "detect", "clip.mp4", *model, "-o", "clip.jsonl").stderr
    results = records(laptop.home / "clip.jsonl")
    assert "Building the bundle" in said and len(results) == FRAMES
    assert {found["label"] for each in results for found in each["detections"]} & {"cat", "dog"}

    said = laptop.run("keyhop", "train", "mmnet-r101", code=1).stderr
    assert f"pip install 'keyhop[export,train] @ {url}@" in said


def test_from_the_wheel_a_bundle_runs_with_no_torch(edge_box, bundle):
    assert not edge_box.has("torch", "transformers", "safetensors")
    edge_box.assert_finds_the_blocks("--bundle", bundle)


def test_a_missing_extra_is_named_with_a_command_that_needs_no_clone(edge_box, wheel):
    (line,) = edge_box.run("keyhop", "detect", "clip.mp4", code=1).stderr.splitlines()
    assert shlex.split(line.partition("Run: ")[2]) == ["pip", "install", f"keyhop[export] @ {wheel.as_uri()}"]


def test_what_the_manual_says_to_copy_is_installed(edge_box, repository):
    share = edge_box.prefix / "share/keyhop"
    for folder in ("runtime", "calibration", "calibration/recipes", "export", "export/profiles", "docs"):
        names = [{path.name for path in (top / folder).iterdir()} for top in (share, repository)]
        assert names[0] == names[1]
    said = edge_box.run("python", share / "runtime/daemon.py", share / "runtime/keyhop.yaml", "--check")
    assert "is valid" in said.stdout


def test_the_installed_sources_compile_to_plugins_that_keyhop_then_finds(edge_box, program):
    program("cmake"), program("nvcc")
    # One GPU's PTX, which is the least that nvcc can be asked for.
    toolkit = {"TENSORRT_ROOT": built("tensorrt-headers"), "CUDAARCHS": "87-virtual"}
    library = Path(edge_box.run("keyhop", "build", "--plugins", **toolkit).stdout.strip())
    assert library.is_relative_to(edge_box.prefix.resolve())
    assert f"{library} is there" in edge_box.run("keyhop", "doctor").stdout
    loading = "import tensorrt_lean; from keyhop.backends.tensorrt.machine import *; "
    loading += "print(load_plugins(tensorrt_lean, plugin_library()))"
    assert len(edge_box.run("python", "-c", loading, PYTHONPATH=built("nvidia/lean10")).stdout.strip()) == 64


def test_a_bundle_runs_on_python_3_10_with_what_resolves_there(wheel, bundle, tmp_path):
    python = os.environ.get("KEYHOP_OLDEST_PYTHON", "python3.10")
    if not shutil.which(python) or subprocess.run([python, "-c", ""], capture_output=True).returncode:
        pytest.skip("needs python3.10 on the PATH, or in KEYHOP_OLDEST_PYTHON")
    jetson = Environment(tmp_path)
    run(*UV, "venv", "--python", shutil.which(python), jetson.prefix, cwd=tmp_path)
    run(*UV, "pip", "install", "--python", jetson.prefix, f"keyhop[cpu] @ {wheel.as_uri()}", cwd=tmp_path)
    assert jetson.run("python", "--version").stdout.startswith("Python 3.10.") and not jetson.has("torch")
    jetson.run("python", "-m", "compileall", "-q", *jetson.prefix.glob("lib/*/site-packages/keyhop"))

    fastest = "OpenVINO" if platform.machine() == "x86_64" else "ONNX Runtime"
    assert f"on CPU ({fastest}" in jetson.assert_finds_the_blocks("--bundle", bundle)
    jetson.assert_finds_the_blocks("--bundle", bundle, "--backend", "cpu", "--annotate", "boxes.mp4")
    assert len(read_frames(jetson.home / "boxes.mp4")) == FRAMES
    rows = [",".join(map(str, [frame, *boxes[0]])) for frame, boxes in enumerate(jetson.truth)]
    (jetson.home / "clip.box.csv").write_text("\n".join(rows))
    scores = jetson.run("keyhop", "eval", "clip.jsonl", "--labels", "clip.box.csv", "--json").stdout
    assert json.loads(scores)["ap50"] == 100

    command = (jetson.prefix / "bin/keyhop", "serve")
    cameras = {"gate": {"url": str(jetson.home / "clip.mp4"), "loop": True}}
    with Daemon(jetson.home, bundle, cameras, command=command, environment={"PYTHONPATH": ""}) as daemon:
        daemon.wait_for_results("gate")
        until(lambda: daemon.events("gate", "appeared"))
        assert daemon.terminate()[0] == 0
