"""Errors that a user can act on."""

import importlib.util


class KeyhopError(Exception):
    """A failure whose message is one line with the cause and the remedy."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Name the extra to install, before an import fails with only a module's name."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise KeyhopError(
            f"{purpose} needs {', '.join(missing)}. In keyhop's folder, run: pip install '.[{extra}]'"
        )


def first_line(error: BaseException) -> str:
    """The gist of a library's error, fit to quote inside one line."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
