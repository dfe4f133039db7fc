"""Compiling the TensorRT plugins, from the sources that come with keyhop."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from keyhop.backends.tensorrt.machine import PLUGIN_LIBRARY, plugin_library
from keyhop.errors import KeyhopError
from keyhop.files import cache_folder, replacing, require_writable

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parents[1]
# A wheel carries the CMake project inside the package. A clone has it at its top.
PROJECT = PACKAGE / "native" if (PACKAGE / "native").is_dir() else PACKAGE.parents[1]
# Not in the cache, which the daemon's user cannot see.
INSTALLED_LIBRARY = Path(sys.prefix, "lib", PLUGIN_LIBRARY)


def ensure_plugins() -> None:
    """Compile them if there are none, or if keyhop was upgraded since. Others' builds are left alone."""
    if os.environ.get("KEYHOP_PLUGINS") or _library_path() != INSTALLED_LIBRARY.resolve():
        return
    changed = max(source.stat().st_mtime for source in (PROJECT / "plugins").iterdir())
    if not INSTALLED_LIBRARY.exists() or INSTALLED_LIBRARY.stat().st_mtime < changed:
        compile_plugins()


def compile_plugins() -> Path:
    """Put the library where keyhop will look for it."""
    if not shutil.which("cmake"):
        raise KeyhopError("Compiling the plugins needs CMake 3.22 or later. Run: pip install cmake")
    library = _library_path()
    try:
        require_writable(library)
    except KeyhopError as error:
        raise KeyhopError(f"{error} KEYHOP_PLUGINS names the file.") from error
    log.info("Compiling the plugins into %s. This happens once, and takes a few minutes.", library)
    with tempfile.TemporaryDirectory() as folder:
        _cmake("-S", PROJECT, "-B", folder)
        _cmake("--build", folder, "--parallel", "4")
        with replacing(library) as draft:
            shutil.copy(Path(folder, PLUGIN_LIBRARY), draft)
    return library


def _library_path() -> Path:
    try:
        return plugin_library()
    except KeyhopError:
        return Path(os.environ.get("KEYHOP_PLUGINS") or INSTALLED_LIBRARY).resolve()


def _cmake(*arguments: str | Path) -> None:
    finished = subprocess.run(["cmake", *arguments], capture_output=True, text=True, errors="replace")
    if finished.returncode:
        record = cache_folder() / "plugins.log"
        with replacing(record) as draft:
            draft.write_text(finished.stdout + finished.stderr, "utf-8")
        # CMakeLists.txt's own messages, which CMake wraps, name the cause and the remedy.
        gist = " ".join(finished.stderr.split())[:300]
        raise KeyhopError(f"The plugins did not compile: {gist} (All of CMake's output is in {record}.)")
