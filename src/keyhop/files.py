"""Where keyhop caches, and writes that a kill cannot leave half done."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keyhop.errors import KeyhopError

# One slash is enough, as a Path keeps only one.
_URL = re.compile(r"(^|=)\s*([A-Za-z][A-Za-z0-9+]+):/.*", re.DOTALL)
# With its scheme forgotten or mistyped: user:password@host, or host/path?password=...
_BARE_URL = re.compile(
    r"^\s*(-[\w-]+=)?(?:\w*//)?(?:[^/:=]+:.*@[\w.:\[\]-]+(?:[/?].*|\s*)|[\w-]+[.:][\w.:-]+/[^?]*\?\w+=.*)$",
    re.DOTALL,
)


def cache_folder() -> Path:
    import platformdirs  # Not at the top, since the GPU check runs with few packages.

    return Path(os.environ.get("KEYHOP_CACHE") or platformdirs.user_cache_dir("keyhop"))


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def fingerprint(*facts: object) -> str:
    """A short name for whatever `facts` determine."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@contextmanager
def writing(path: Path | None) -> Iterator[None]:
    """Report a failure to write `path`, or standard output, in one line."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader left, as `head` does, which is no fault of the place.
    except OSError as error:
        raise KeyhopError(
            f"Cannot write {path or 'the output'}: {error.strerror}. Choose a writable place with room."
        ) from error


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path for a new file or folder. It becomes `target` only if the block ends well."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=target.parent, prefix=f".{target.name}."))
        try:
            draft = scratch / target.name
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rename(scratch / "replaced")
            draft.replace(target)
        finally:
            shutil.rmtree(scratch)


def require_writable(path: Path) -> None:
    """Make the file's folder and try it, so that slow work does not end in a failure to write."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() or path.is_dir():
            path.open("ab").close()
        elif not path.exists():
            path.touch()
            path.resolve().unlink()


def is_url(name: str) -> bool:
    return bool(_URL.search(name) or _BARE_URL.search(name)) and not os.path.lexists(name)


def hide_url(argument: str) -> str:
    """With no more of a URL than its scheme, since the rest may hold a password."""
    if not is_url(argument):
        return argument
    return _URL.sub(r"\1\2://...", _BARE_URL.sub(r"\1url://...", argument))


def refuse_url(name: str) -> None:
    """Turn a URL away before any message can quote it."""
    if is_url(name):
        raise KeyhopError(
            f"{hide_url(name)} is a URL, where keyhop needs a file. Save the video to a file first."
        )


def refuse_overwriting(inputs: list[Path], outputs: list[Path]) -> None:
    """Stop if an output is an input under any name, or if two outputs are one file."""
    taken = {_identity(path): f"the input {path}" for path in inputs}
    for output in outputs:
        if (identity := _identity(output)) in taken:
            raise KeyhopError(f"Writing {output} would overwrite {taken[identity]}. Choose another name.")
        taken[identity] = "another output"


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    return status.st_dev, status.st_ino
