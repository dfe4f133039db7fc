"""Each page's blocks run as written and in order, in a folder of stand-ins with the names that they use.

A command runs unless `READ_ONLY` says why it cannot, and then it goes through the real parser. Any other
program needs an entry in `OTHERS`, and any other language fails, so no block goes untested in silence.
Only exporting is stood in for, by a toy bundle. tests/test_install.py and tests/export run the real one.
"""

import importlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from functools import cache, partialmethod
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlparse

import pytest
import yaml
from pycocotools.coco import COCO

import keyhop
from daemon_rig.daemon import Daemon
from keyhop.bundle import Bundle
from keyhop.cli import main
from keyhop.daemon.config import read_config
from keyhop.detectors.settings import gather_settings
from keyhop.export.adapt import adapt
from keyhop.files import cache_folder
from keyhop.models.presets import PRESETS, build_preset, save_preset
from keyhop.training.supervised.recipe import read_recipe
from labelled_sets import scene, write, write_mot, write_vid
from manual import PAGES, ROOT, anchors, blocks, commands, links, spans, words
from stand_ins import LABELS, toy_bundle, toy_video
from toy_detectors import ULTRALYTICS, toy_detector

FRAMES = 24
OPTION = r"--[a-z][\w-]+"
READ_ONLY = {
    r"://": "It names a server that is not the tests' own.",
    r"--ray ": "tests/archive has the cluster.",
    r"keyhop bench ": "Every row is a process. tests/evaluation runs them.",
    r"keyhop train (?!.*--(check|show))": "tests/training/supervised runs the recipes, cut down.",
    r"keyhop fit .*--mode accurate|-tsfa\.safetensors": "Fitting TSFA needs a DETR. tests/training runs it.",
    r"keyhop build .*--plugins": "tests/test_install.py compiles them.",
    r"ILSVRC2015|runs/|(mmnet|tsfa)\S*\.bundle": "It needs a trained preset. tests/presets runs those.",
    r" (labelled|train)/": "It takes a published figure, on clips that are not in the project.",
}
# Appended, so that the command ends, and soon.
CUT_SHORT = {
    "calibrate": ["--recipe", "brief.yaml"],
    "serve": ["--check"],
    "fit": ["--steps", "2", "--frames", "20"],
}
SCRIPTS = {"export/build_engine.py": "build", "calibration/calibrate.py": "calibrate"}
SCRIPTS |= {"runtime/daemon.py": "serve"}


def named_files_exist(command):
    for path in re.findall(r"(?<![\w-])(?:runtime|plugins|tests|benchmarks)/[\w./-]+", command):
        assert (ROOT / path).exists(), path


def extras_exist(command):
    declared = set(re.findall(r"(?m)^(\w+) = \[", (ROOT / "pyproject.toml").read_text()))
    for extras in re.findall(r"\[([\w,]+)\]", command):
        assert set(extras.split(",")) <= declared, command


def targets_exist(command):
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert {word for word in words(command) if "=" not in word} - {"make"} <= set(targets), command


@cache
def help_of_script(*start):
    environment = os.environ | {"PYTHONPATH": f"{ROOT}/src:{ROOT}/tests"}
    return subprocess.check_output([sys.executable, *start, "--help"], cwd=ROOT, env=environment, text=True)


def script_takes_its_options(command):
    """A contributor's benchmark, which takes minutes. Any keyhop command that it is given is parsed."""
    for quoted in re.findall(r"'keyhop [^']*'", command):
        parse(words(quoted.strip("'"))[1:])
        command = command.replace(quoted, "")
    script = re.search(r"python (-m daemon_rig \w+|-m \S+|\S+)", command)[1]
    assert set(re.findall(OPTION, command)) <= set(re.findall(OPTION, help_of_script(*script.split())))


OTHERS = {
    r"(\S*/)?pip install ": extras_exist,
    r"(\w+=\S+ )*make ": targets_exist,
    r"(\w+=\S+ )*(\S*/)?python (-m daemon_rig|-m benchmarks|benchmarks/)": script_takes_its_options,
    # These change the machine, or need what it lacks. tests/daemon/test_deployment.py checks their files.
    r"(sudo|docker|kubectl|ray|scp|git clone|cd|export|\.|python3 -m venv|(\S*/)?pytest) ": named_files_exist,
    r"curl ": lambda _: None,  # Against a running daemon, below.
}


def parse(arguments):
    """With the real parser, and no further."""
    with mock.patch.object(importlib.import_module(f"keyhop.cli.{arguments[0]}"), "run", return_value=0):
        assert main(arguments) == 0


class Reader:
    """Follows one page."""

    def __init__(self, request):
        self.request = request
        self.names = {"keyhop": keyhop}

    def follow(self, language, text):
        ways = {"sh": self.shell, "python": self.python, "yaml": self.yaml, "json": self.json}
        (ways | {"": self.output, "text": self.output})[language](text)

    def shell(self, text):
        for command in commands(text):
            print("$", command)
            if check := next((check for start, check in OTHERS.items() if re.match(start, command)), None):
                check(command)
                continue
            for script, name in SCRIPTS.items():
                command = command.replace(f"python {script}", f"keyhop {name}")
            command = re.sub(r"^((\w+=\S+ )+|(accelerate launch|torchrun) .*-m )keyhop", "keyhop", command)
            assert re.match(r"(keyhop|cat|mkdir|for|python -) ", command), "Teach this test the command."
            if not command.startswith("keyhop") or re.search(r" [|>] ", command):
                assert "://" not in command
                subprocess.run(["bash", "-ec", command], stdin=subprocess.DEVNULL, check=True)
            else:
                self.keyhop(command)

    def keyhop(self, command):
        """In this process, which spares each command its imports."""
        _, *arguments = words(command.replace(" /data/", " "))
        if any(re.search(pattern, command) for pattern in READ_ONLY):
            return parse(arguments)
        if arguments[0] == "build":
            self.request.getfixturevalue("simulated_gpu")
        assert main([*arguments, *CUT_SHORT.get(arguments[0], [])]) == 0

    def python(self, text):
        exec(text, self.names)

    def yaml(self, text):
        settings = yaml.safe_load(text)
        named = re.match(r"# (\S+\.yaml)", text)
        if "stages" in settings:
            read_recipe(write(Path(named[1]), text), None)
        elif "cameras" in settings:
            with mock.patch.dict(
                os.environ, dict.fromkeys(re.findall(r"\$\{(\w+)", text), "sixteen-letters-")
            ):
                read_config(write(Path("keyhop.yaml"), text))
        else:
            assert adapt(gather_settings(str(write(Path("mine.yaml"), text)), None, None)).labels == LABELS

    def json(self, text):
        if "detections" in (example := json.loads(text)):
            real = next(keyhop.detect("clip.mp4")).to_record()
            assert real.keys() <= example.keys()
            assert all(each.keys() == real["detections"][0].keys() for each in example["detections"])

    def output(self, text):
        assert not re.search(r"(?m)^(keyhop|pip|make|python) ", text), "Mark a block of commands as sh."


@pytest.fixture(scope="module")
def stand_ins(small_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    shutil.copytree(toy_bundle(folder).folder, folder / "detr.bundle")
    truth = toy_video(clip := folder / "clip.mp4", FRAMES, times=range(0, 5 * FRAMES, 5))  # Two minutes.
    for name in (
        "videos/a.mp4",
        "archive/a.mp4",
        "incoming/north/b.mkv",
        "demo/a.mp4",
        "gate.mp4",
        "clip.ts",
    ):
        toy_video(folder / name, FRAMES)
    toy_video(folder / "gate/a.mp4", 36)
    rows = [
        f"{n},1,{x},{y},{right - x},{low - y},1,-1,-1,-1\n"
        for n, (x, y, right, low) in enumerate(truth[:, 0], 1)
    ]
    write(clip.with_suffix(".gt.txt"), "".join(rows))
    walkers = [scene("MOT17-02", 0, 12, classes=("person",))]
    write_mot(folder, walkers), write_mot(folder / "MOT17/train", walkers)
    toy_detector(folder / "yolo.onnx", "yolov8", metadata=ULTRALYTICS)
    toy_detector(folder / "mine.onnx", "rows")
    nvinfer = "onnx-file=yolo.onnx", "net-scale-factor=0.0039215697906911373", "model-color-format=0"
    write(folder / "config_infer_primary.txt", "\n".join(["[property]", *nvinfer]))
    write(folder / "brief.yaml", "least_objects: 2")
    write(folder / "labels.txt", "\n".join(LABELS))
    shutil.copytree(ROOT / "runtime", folder / "runtime")
    return folder


@pytest.fixture
def scratch(stand_ins, tmp_path, monkeypatch, program):
    program("ffmpeg")

    def export(recipe, folder):
        if recipe.onnx:
            adapt(recipe.onnx)  # It refuses settings that do not fit the file.
        return Bundle.open(shutil.copytree(stand_ins / "detr.bundle", folder))

    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "home"))
    # Its bundles are false, so the cache is its own. OpenVINO's work is true, and worth keeping.
    (kept := cache_folder() / "openvino").mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/openvino").symlink_to(kept)
    monkeypatch.setenv("KEYHOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setattr("keyhop.export.cache._build", export)
    monkeypatch.setattr(keyhop.Pipeline, "fit", partialmethod(keyhop.Pipeline.fit, steps=2, frames=20))
    keyhop.Pipeline()  # For the commands that run in a shell.


def with_a_detr(reader):
    default = keyhop.Pipeline().bundle.folder
    shutil.rmtree(default)
    shutil.copytree(reader.request.getfixturevalue("small_bundle").folder, default)


def with_a_state_dict(_):
    config = replace(PRESETS["tsfa-r101"], backbone="resnet50", labels=["person", "car"])
    save_preset(build_preset(config, pretrained_backbone=False), "mine")
    Path("mine/model.safetensors").rename("mine.safetensors")


def with_coco_labels(reader):
    reader.keyhop("keyhop detect clip.mp4 -o clip.coco.json")
    reader.names |= {"json": json, "labels": COCO("clip.coco.json")}


def with_imagenets_frames(_):
    shutil.rmtree("videos")
    write_vid(Path("ILSVRC2015"), "VID/val", [scene("val_0", 0)])


# What a block takes for granted, by a phrase in it.
GRANTED = {
    "detector.onnx": with_a_detr,
    "load_weights(": with_a_state_dict,
    "loadRes(": with_coco_labels,
    "%06d.JPEG": with_imagenets_frames,
    "eval results/": lambda reader: reader.keyhop("keyhop detect MOT17/train/MOT17-02/img1 -o results/"),
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_every_block_runs_as_written(page, scratch, request):
    reader = Reader(request)
    # Settings first, as a page may show its command before the file.
    for language, text in sorted(blocks(page), key=lambda block: block[0] != "yaml"):
        for phrase, grant in GRANTED.items():
            if phrase in text:
                grant(reader)
        reader.follow(language, text)


def test_the_daemon_answers_the_curl_commands(stand_ins, program, tmp_path):
    """With its own port, and cameras at a port that is held here and never answers."""
    program("curl")
    shell = [
        text for page in PAGES for language, text in blocks(page) if language == "sh" and "curl " in text
    ]
    calls = [command for text in shell for command in commands(text) if command.startswith("curl ")]
    cameras = {"gate": {"url": str(stand_ins / "clip.mp4"), "loop": True}}
    with socket.socket() as held, Daemon(tmp_path, stand_ins / "detr.bundle", cameras) as daemon:
        held.bind(("127.0.0.1", 0))
        for call in calls:
            call = call.replace("localhost:8420", daemon.url)
            call = re.sub(r"rtsp://[^/]+", f"rtsp://127.0.0.1:{held.getsockname()[1]}", call)
            assert daemon.url in call
            with subprocess.Popen([*words(call), "-si", "--noproxy", "*"], stdout=subprocess.PIPE) as curl:
                assert curl.stdout.readline().startswith(b"HTTP/1.1 20"), call
                curl.kill()
        assert "yard" in daemon.health()["cameras"]


def test_commands_and_options_within_sentences_exist(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    helps = {name: help_of(name) for name in re.findall(r"(?m)^    (\w+)\s", help_of())}
    for page in PAGES:
        for text in (span.content for span in spans(page) if span.type == "code_inline"):
            if command := re.match(r"keyhop (\w+)", text):
                assert set(re.findall(OPTION, text)) <= set(re.findall(OPTION, helps[command[1]])), text
            elif text.startswith("make "):
                targets_exist(text)
    manual = set(re.findall(OPTION, " ".join(page.read_text("utf-8") for page in PAGES)))
    assert set(re.findall(OPTION, " ".join(helps.values()))) - {"--help"} <= manual


def test_links_and_anchors_resolve_and_the_readme_leads_to_every_page():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "src/keyhop/weights/README.md"]:
        for link in (each for each in map(urlparse, links(page)) if not each.scheme):
            target = page.parent / unquote(link.path) if link.path else page
            if not target.exists() or (link.fragment and link.fragment not in anchors(target)):
                broken.append(f"{page.name}: {link.geturl()}")
    assert not broken
    assert {ROOT / urlparse(link).path for link in links(PAGES[0])} >= set(PAGES[1:])
