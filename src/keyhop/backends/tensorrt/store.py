"""Engines inside a bundle. One archive holds all of a build, so that a single rename installs it."""

import os
import re
import shlex
import zipfile
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from keyhop.backends.tensorrt.machine import Machine
from keyhop.bundle import ENGINES_NAME, Bundle
from keyhop.errors import KeyhopError, first_line
from keyhop.files import fingerprint, replacing
from keyhop.options import Precision

LABEL_NAME = "label.json"
FIRST_PLUGINS = "905b2bab79dc67ab2d3f655b6f04507186d0fe0f02b2f9f4cf9e3e6127e4e049"
"""Engines built with these hold only the warp, whose fields and formats are still the same, so they load."""


class Label(BaseModel, frozen=True):
    """What engines were built from and for. They load only where all of it matches."""

    format_version: int = 1
    precision: Precision
    graphs: str
    machine: Machine

    @classmethod
    def of(cls, bundle: Bundle, precision: Precision, machine: Machine) -> "Label":
        return cls(precision=precision, graphs=bundle.graphs_key(precision), machine=machine)

    def path_in(self, bundle: Bundle) -> Path:
        gpu = re.sub(r"\W+", "-", self.machine.gpu.lower())
        key = fingerprint(self.model_dump_json())
        return bundle.folder / ENGINES_NAME / f"{gpu}-trt{self.machine.tensorrt}-{self.precision}-{key}.zip"


def archives(bundle: Bundle) -> list[Path]:
    return sorted((bundle.folder / ENGINES_NAME).glob("[!.]*.zip"))


def save_engines(bundle: Bundle, label: Label, engines: Mapping[str, bytes]) -> Path:
    path = label.path_in(bundle)
    with replacing(path) as draft, draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(LABEL_NAME, label.model_dump_json(indent=2))
            for name, engine in engines.items():
                archive.writestr(f"{name}.engine", engine)
        # Edge boxes lose power, and the rename must not reach the disk first.
        file.flush()
        os.fsync(file.fileno())
    return path


def find_engines(bundle: Bundle, machine: Machine, precision: Precision | None) -> Label:
    """With no `precision`, the lowest that was built."""
    choices = [precision] if precision else reversed(get_args(Precision))
    machines = [machine, machine.model_copy(update={"plugins": FIRST_PLUGINS})]
    for label in (Label.of(bundle, *each) for each in product(choices, machines)):
        if label.path_in(bundle).exists():
            return label
    options = ["--precision", precision] if precision else []
    build = f"Run: {shlex.join(['keyhop', 'build', str(bundle.folder), *options])}"
    if not (others := archives(bundle)):
        raise KeyhopError(f"The bundle has no TensorRT engines. {build}")
    found = [_read(path, [])[0] for path in others]
    closest = min(
        (_differences(each, Label.of(bundle, precision or each.precision, machine)) for each in found),
        key=len,
    )
    raise KeyhopError(
        f"The bundle's engines were built {' and '.join(closest) or 'under another name'}. {build}"
    )


def load_engines(bundle: Bundle, label: Label) -> dict[str, bytes]:
    path = label.path_in(bundle)
    found, engines = _read(path, list(bundle.manifest.graphs))
    if differences := _differences(found, label):
        raise KeyhopError(
            f"{path} is foreign: it was built {' and '.join(differences)}. Run keyhop build again."
        )
    return engines


def _read(path: Path, graphs: list[str]) -> tuple[Label, dict[str, bytes]]:
    """Reading checks each file's CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            label = Label.model_validate_json(archive.read(LABEL_NAME))
            return label, {name: archive.read(f"{name}.engine") for name in graphs}
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise KeyhopError(
            f"{path} is corrupt ({first_line(error)}). Delete it, and run keyhop build again."
        ) from error


def _differences(found: Label, wanted: Label) -> list[str]:
    theirs, ours = found.machine, wanted.machine
    checks = {
        f"for another GPU ({theirs.gpu})": theirs.gpu != ours.gpu,
        f"on {theirs.processor}": theirs.processor != ours.processor,
        f"with TensorRT {theirs.tensorrt}, not {ours.tensorrt}": theirs.tensorrt != ours.tensorrt,
        "with other plugins": theirs.plugins != ours.plugins,
        f"in {found.precision}": found.precision != wanted.precision,
        "from other graphs": found.precision == wanted.precision and found.graphs != wanted.graphs,
        "by another keyhop": found.format_version != wanted.format_version,
    }
    return [difference for difference, differs in checks.items() if differs]
