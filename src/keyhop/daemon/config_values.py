"""The kinds of value in the daemon's config: names, paths, URLs, and text taken from the environment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_core import PydanticUseDefault

from keyhop.bundle import Bundle
from keyhop.settings import path_from

MOST_NAME_CHARACTERS = 64
MOST_NAME_BYTES = 200
VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
SECRETS = ("password", "token")


@dataclass(frozen=True)
class Origin:
    """What settings are checked against. Those from the API get no folder and no environment."""

    folder: Path | None = None
    environment: Mapping[str, str] | None = None
    bundle: Bundle | None = None
    needs_files: bool = False
    """Whether a camera's video file has to be there already."""


def origin_of(info: ValidationInfo) -> Origin:
    return info.context or Origin()


def expand(value: Any, info: ValidationInfo) -> Any:
    """Replace each ${NAME}. In a URL's credentials and query, its value is escaped, so it can be anything."""
    environment = origin_of(info).environment
    if environment is None or not isinstance(value, str):
        return value
    is_url = info.field_name == "url" and "://" in value

    def replacement(found: re.Match[str]) -> str:
        literal, name = found.groups()
        if literal:
            return found[0][1:]
        if name not in environment:
            raise ValueError(f"the environment has no {name}. Set it, or write $${{ for a literal ${{")
        before, after = value[: found.start()], value[found.end() :]
        escaped = is_url and "://" in before and ("@" in after or "?" in before)
        return quote(environment[name], safe="") if escaped else environment[name]

    return VARIABLE.sub(replacement, value)


class Section(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True):
    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        if value is None and name in SECRETS and origin_of(info).folder:
            raise ValueError("it is empty. If it begins with # or &, put it in quotes")
        if value is None and not cls.model_fields[name].is_required():
            raise PydanticUseDefault
        return expand(value, info)


def escaped_name(name: str) -> str:
    """For a file's name or a level of a topic. No two names give the same."""
    return re.sub(r"[^\w-]", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)


def _checked_name(name: str) -> str:
    if not name.strip(". ") or not name.isprintable() or "://" in name:
        raise ValueError("a name is printable text, other than a URL or only dots and spaces")
    if len(name) > MOST_NAME_CHARACTERS or len(escaped_name(name).encode()) > MOST_NAME_BYTES:
        raise ValueError(
            f"a name has at most {MOST_NAME_CHARACTERS} characters, or {MOST_NAME_BYTES} bytes escaped"
        )
    return name


def beside_config(path: Path, info: ValidationInfo) -> Path:
    return path_from(origin_of(info).folder or Path(), path)


def existing_file(path: Path, remedy: str = "Check the path") -> Path:
    # Path's own method would raise for a long name, and quote what may be a mistyped URL.
    if not os.path.isfile(path):  # noqa: PTH113
        raise ValueError(f"there is no such file. {remedy}")
    return path


def _listed(value: Any) -> Any:
    """`person, car` is as good as `[person, car]`."""
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


def _fraction(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError("give a fraction of the picture's width or height, from 0 to 1, not pixels")
    return value


Name = Annotated[str, AfterValidator(_checked_name)]
LocalPath = Annotated[Path, AfterValidator(beside_config)]
Listed = BeforeValidator(_listed)
Point = Annotated[
    list[Annotated[float, AfterValidator(_fraction)]], Field(min_length=2, max_length=2), Listed
]
