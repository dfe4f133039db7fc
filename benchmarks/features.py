"""Time every feature through the command, the Python API and the daemon.

The detector is a toy that costs a few milliseconds, so the figures are keyhop's own. Each feature runs on
its usual clip, and then with one thing changed at a time. Every run is a new process, start-up included.
This one imports little, because a child's peak memory starts from its parent's.
"""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keyhop.tables import markdown

HERE = Path(__file__).resolve().parent
KEYHOP = [sys.executable, "-m", "keyhop"]


class Clip(NamedTuple):
    height: int = 1080
    objects: int = 1
    frames: int = 40


CHANGES = {
    "usual": lambda clip: clip,
    "360p": lambda clip: clip._replace(height=360),
    "4K": lambda clip: clip._replace(height=2160),
    "100 objects": lambda clip: clip._replace(objects=100),
    "10x as long": lambda clip: clip._replace(frames=10 * clip.frames),
}


class Feature(NamedTuple):
    command: str
    """Arguments of keyhop, or a line of Python. A {word} is the bundle or one of `MATERIALS`."""
    changes: tuple[str, ...] = tuple(CHANGES)
    usual: Clip = Clip()


# The function in materials.py that makes each, and the end of its name.
MATERIALS = {
    "video": ".mp4",
    "first_frame": ".first.mp4",
    "archive": ".archive",
    "results": ".jsonl",
    "mot": ".gt.txt",
    "coco": ".json",
    "imagenet": ".xml-files",
    "one_object": ".box.csv",
}
DETECT = "detect {video} --bundle {bundle}"
API = "import keyhop; sum(1 for _ in keyhop.detect({video!r}, bundle={bundle!r}, "
ONCE, LENGTH, LOAD = ("usual",), ("usual", "10x as long"), ("usual", "100 objects", "10x as long")
SMALL, CROWD, LABELLED = Clip(height=360), Clip(360, 100, 20), Clip(objects=100, frames=200)
FEATURES = {
    "start: help": Feature("--help", ONCE),
    "start: first result": Feature("detect {first_frame} --bundle {bundle}", ("usual", "4K")),
    **{f"command: {mode}": Feature(f"{DETECT} --mode {mode}") for mode in ("fast", "frame", "accurate")},
    "command: no look-ahead": Feature(f"{DETECT} --no-lookahead", LOAD),
    "command: annotate": Feature(f"{DETECT} --annotate out.mp4"),
    "python: fast": Feature(API + "))"),
    "python: images": Feature(API + "images=True))", ("usual", "4K")),
    "daemon: fast": Feature("serve keyhop.yaml"),
    **{
        f"format: {name}": Feature(f"{DETECT} --mode frame -o out --format {name}", LENGTH, CROWD)
        for name in ("jsonl", "mot", "coco", "csv", "parquet")
    },
    "archive: 10 frames a file": Feature("detect {archive} --bundle {bundle} -o out", LENGTH, SMALL),
    "fit: 5 steps": Feature("fit {video} --bundle {bundle} --steps 5"),
    "calibrate": Feature("calibrate {video} --bundle {bundle} -o out --recipe recipe.yaml"),
    **{
        f"eval: {name}": Feature(f"eval {{results}} --labels {{{name}}}", LENGTH, LABELLED)
        for name in ("mot", "coco", "imagenet", "one_object")
    },
}


class Materials(dict):
    """Each is made when it is first named, and kept for later runs."""

    def __init__(self, folder, clip, bundle):
        super().__init__({"bundle": str(bundle.resolve())} if bundle else {})
        self._folder, self._clip = folder.resolve(), clip

    def __missing__(self, kind):
        names = {"bundle": "toy.bundle", "detector": "toy.onnx"}
        path = self._folder / (names.get(kind) or "{}p-{}-{}".format(*self._clip) + MATERIALS[kind])
        if not path.exists():
            if kind == "bundle":
                command = [*KEYHOP, "export", "--model", self["detector"], "-o", path]
            else:
                command = [sys.executable, HERE / "materials.py", kind, path, *map(str, self._clip)]
            subprocess.run(command, stdout=sys.stderr, check=True)
        return str(path)


def measure(feature, materials, cache):
    """Wall seconds, CPU seconds and peak megabytes. For the daemon, also the frames that it answered."""
    if feature.command.startswith("import"):
        command = [sys.executable, "-c", feature.command.format_map(materials)]
    else:
        command = [*KEYHOP, *(word.format_map(materials) for word in feature.command.split())]
    shutil.rmtree(cache / "detections", ignore_errors=True)  # Or fit would not run the detector again.
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        Path(scratch, "recipe.yaml").write_text("{least_objects: 1, budget: 100}")
        port = _configure_daemon(Path(scratch), materials) if "serve" in command else None
        environment = {**os.environ, "KEYHOP_CACHE": str(cache)}
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
        extras = {"answered": _watch_daemon(process, port)} if port else {}
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
    return {"wall": wall, "cpu": usage.ru_utime + usage.ru_stime, "peak": usage.ru_maxrss / 1024, **extras}


def _configure_daemon(folder, materials):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = {
        "cameras": {"clip": {"url": materials["video"]}},
        "model": {"bundle": materials["bundle"]},
        "http": {"port": port},
        "sinks": {"jsonl": {"folder": "out"}},
        "state": {"folder": "state"},
    }
    (folder / "keyhop.yaml").write_text(json.dumps(config))
    return port


def _watch_daemon(process, port):
    """It plays the clip in real time, and is stopped at the end."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(0.25)
        with suppress(OSError, KeyError), direct.open(f"http://127.0.0.1:{port}/healthz", timeout=5) as reply:
            if (camera := json.load(reply)["cameras"]["clip"])["state"] == "ended":
                process.terminate()
                return camera["counts"]["results"]
    return 0


def table(rows):
    cells = {}
    for row in rows:
        cell = f"{row['wall']:.2f} / {row['cpu']:.2f} / {row['peak']:.0f}"
        if row.get("answered", row["frames"]) < row["frames"]:
            cell += f" ({row['answered']} frames answered)"
        cells.setdefault(row["feature"], {})[row["change"]] = cell
    lines = [
        [name, "{}p, {}, {}".format(*FEATURES[name].usual), *(found.get(change, "") for change in CHANGES)]
        for name, found in cells.items()
    ]
    legend = "Each cell is wall seconds / CPU seconds / peak MB.\n\n"
    return legend + markdown(["feature", "usual size, objects, frames", *CHANGES], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "pattern",
        nargs="?",
        default="",
        help="a regular expression for 'FEATURE, CHANGE', such as 'fast, 4K'",
    )
    add("--folder", type=Path, default=HERE.parent / "build" / "features", help="where materials are kept")
    add("--bundle", type=Path, help="time this bundle in place of the toy")
    add("--json", action="store_true", help="print JSON, not a table")
    parsed = parser.parse_args()
    cases = [
        (name, change, CHANGES[change](feature.usual))
        for name, feature in FEATURES.items()
        for change in feature.changes
        if re.search(parsed.pattern, f"{name}, {change}")
    ]
    cache, rows = parsed.folder.resolve() / "cache", []
    if cases and not cases[0][0].startswith("eval"):  # So that no case pays for cold caches.
        measure(FEATURES["start: first result"], Materials(parsed.folder, cases[0][2], parsed.bundle), cache)
    for name, change, clip in cases:
        figures = measure(FEATURES[name], Materials(parsed.folder, clip, parsed.bundle), cache)
        rows.append({"feature": name, "change": change, **clip._asdict(), **figures})
        print("{feature}, {change}: {wall:.2f} / {cpu:.2f} / {peak:.0f}".format(**rows[-1]), file=sys.stderr)
    print(json.dumps(rows, indent=2) if parsed.json else table(rows))


if __name__ == "__main__":
    main()
