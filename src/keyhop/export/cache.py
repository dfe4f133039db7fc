"""Bundles built on first use. Finding one in the cache imports no PyTorch."""

import logging
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError, require_extra
from keyhop.export.recipe import Recipe
from keyhop.files import cache_folder, writing

log = logging.getLogger(__name__)

REFUSED = 3
"""The builder's exit code when its last line is a KeyhopError's message."""


def cached_bundle(recipe: Recipe) -> Bundle:
    """Only a whole, checked bundle ever gets its final name, and a damaged one is built again."""
    folder = cache_folder() / "bundles" / recipe.key
    if bundle := _sound_bundle(folder):
        return bundle
    require_extra("cpu", "Building a bundle", "onnxruntime")
    require_extra("export", "Building a bundle", "torch", "transformers", "onnx", "onnxscript")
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
        if draft.parent.name in ("bundles", "detectors"):
            shutil.rmtree(draft, ignore_errors=True)
    log.info("Building the bundle for %s. This happens once, and takes about a minute.", recipe.model)
    command = [sys.executable, "-m", "keyhop.export.build", recipe.model_dump_json(), str(folder)]
    builder = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if builder.returncode:
        log.debug("The builder said:\n%s", builder.stderr)
        cause = (builder.stderr.strip().splitlines() or ["no message"])[-1]
        if builder.returncode != REFUSED:
            cause = f"Building the bundle failed ({cause}). Check that 3 GB of memory are free."
        raise KeyhopError(cause)
    return Bundle.open(folder)
