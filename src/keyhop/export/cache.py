"""Bundles built on first use. Finding one in the cache imports no PyTorch."""

import logging
import os
import shutil
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from filelock import FileLock
from tqdm import tqdm

from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError, require_extra
from keyhop.export.recipe import Recipe
from keyhop.files import cache_folder, writing

log = logging.getLogger(__name__)

LOADED = "The model is loaded."
REFUSED = 3
"""The builder's exit code when its last line is a KeyhopError's message."""


def cached_bundle(recipe: Recipe) -> Bundle:
    """Only a whole, checked bundle ever gets its final name, and a damaged one is built again."""
    folder = cache_folder() / "bundles" / recipe.key
    if bundle := _sound_bundle(folder):
        return bundle
    require_extra("cpu", "Building a bundle", "onnxruntime")
    require_extra("export", "Building a bundle", "torch", "transformers", "onnxscript")
    if recipe.preset:
        require_extra("train", "Building a preset's bundle", "timm", "torchvision")
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Of several commands started together, one builds and the others wait for it.
        with FileLock(cache_folder() / "build.lock"):
            return _sound_bundle(folder) or _build(recipe, folder)


def _sound_bundle(folder: Path) -> Bundle | None:
    try:
        return Bundle.open(folder)
    except KeyhopError:
        return None


def _build(recipe: Recipe, folder: Path) -> Bundle:
    """In a process of its own, so that the gigabyte that exporting takes is given back."""
    # The lock is held, so any draft is what a killed build left.
    for draft in cache_folder().glob("*/.*"):
        if draft.parent.name in ("bundles", "graphs"):
            shutil.rmtree(draft, ignore_errors=True)
    command = [sys.executable, "-m", "keyhop.export.build", recipe.model_dump_json(), str(folder)]
    # PYTHONSAFEPATH keeps scripts in the user's working folder from being imported as libraries.
    environment = {**os.environ, "PYTHONSAFEPATH": "1", "PYTHONIOENCODING": "utf-8"}
    last_line = "no message"
    with (
        tqdm(desc=f"Loading {recipe.model}", bar_format="{desc}", leave=False, disable=None) as status,
        Popen(
            command,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            env=environment,
            encoding="utf-8",
            errors="replace",
        ) as builder,
    ):
        for line in builder.stdout or ():
            last_line = line.strip() or last_line
            log.debug("%s", last_line)
            if last_line == LOADED:
                status.close()
                log.info(
                    "Building the bundle for %s. This happens once, and takes a few minutes.", recipe.model
                )
    if builder.returncode == REFUSED:
        raise KeyhopError(last_line)
    if builder.returncode < 0:
        raise KeyhopError("Building the bundle was killed. Check that 3 GB of memory are free.")
    if builder.returncode:
        raise KeyhopError(f"Building the bundle failed ({last_line}). Please report this.")
    return Bundle.open(folder)
