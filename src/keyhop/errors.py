"""Errors that a user can act on."""

import importlib.util
import json
import shlex
from urllib.parse import unquote, urlparse


class KeyhopError(Exception):
    """A failure whose message is one line with the cause and the remedy."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Name the extra to install, before an import fails with only a module's name."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise KeyhopError(f"{purpose} needs {', '.join(missing)}. Run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """Adds an extra from wherever this keyhop came from, as its bare name would be sought on PyPI."""
    from importlib.metadata import distributions  # Slow to import, and only faults need it.

    records = (each.read_text("direct_url.json") for each in distributions(name="keyhop"))
    if not (record := next(records, None)):
        return f"pip install '.[{extra}]', in a clone of keyhop"
    origin = json.loads(record)
    url = origin["url"]
    if source := origin.get("vcs_info"):
        # An older pip, such as 23.2, takes such a URL only with a host.
        url = f"{source['vcs']}+{url.replace('file:///', 'file://localhost/')}@{source['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        return shlex.join(["pip", "install", "-e", f"{unquote(urlparse(url).path)}[{extra}]"])
    return shlex.join(["pip", "install", f"keyhop[{extra}] @ {url}"])


def first_line(error: BaseException) -> str:
    """The gist of a library's error, fit to quote inside one line."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
