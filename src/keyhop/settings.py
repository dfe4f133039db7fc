"""Reading a file that users may have edited into a checked model, or one line that names the fault."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError, field_validator

from keyhop.errors import KeyhopError, first_line

MOST_BYTES = 1 << 20
HIDDEN_KEY = "(a key that is not shown)"
ABOUT_KEYS = {"extra_forbidden", "missing", "model_type"}
NULLS = ("null", "Null", "NULL", "~")

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[int | str, ...]


class AsTyped(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """For a file that is read `as_typed`, in which a setting may still be given as YAML's null."""

    @field_validator("*", mode="before")
    @classmethod
    def _null(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value in NULLS else value


def read_settings(path: Path, model: type[Model], *, as_typed: bool = False, context: Any = None) -> Model:
    """From YAML, which is how build profiles, recipes and the daemon's config are written.

    With `as_typed`, YAML takes nothing for a number or a truth value, and the model converts what it
    needs. So a password of `0123` or a camera named `no` stays what it is.
    """
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise KeyhopError(f"{path}: {error.strerror}. Check the path.") from error
    if len(text) > MOST_BYTES:
        raise KeyhopError(f"{path} is over 1 MB, so it is not a settings file. Check the path.")
    return parse_settings(text, path, model, as_typed=as_typed, context=context)


def parse_settings(
    text: bytes, path: Path, model: type[Model], *, as_typed: bool = False, context: Any = None
) -> Model:
    """`read_settings`, for a file that has been read already. A pipe can be read only once."""
    if (fields := parse_yaml(text, path, _TextLoader if as_typed else _SingleKeyLoader)) is None:
        raise KeyhopError(f"{path} holds no settings. Fill it in, or check the path.")
    try:
        return model.model_validate(fields, context=context)
    except ValidationError as error:
        problem = _first(error)
        message = f"{path}, line {_line_of(text, problem['loc'])}: {first_problem(error)}."
        if problem["type"] in ABOUT_KEYS:
            holder = problem["loc"] if problem["type"] == "model_type" else problem["loc"][:-1]
            message += f" The settings are: {', '.join(_model_at(model, holder).model_fields)}."
        raise KeyhopError(message + _pasted(text)) from None


def parse_yaml(text: bytes, origin: object, loader: type = yaml.BaseLoader) -> Any:
    """The default loader suits other programs' files: all values stay text, and any tag is passed over."""
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        # An unquoted password that begins with * or ! is quoted back as an alias or a tag.
        cause = re.sub(r"(alias|tag|handle) ['\"].*", r"\1, so put the value in quotes", str(error.problem))
        raise KeyhopError(f"{origin}, line {line}: {cause}. Correct the YAML.{_pasted(text)}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise KeyhopError(f"{origin}: {first_line(error)}. Save it as YAML in UTF-8.") from error


def path_from(folder: Path, place: str | Path) -> Path:
    """A path in a file of settings counts from that file's folder, or from a home folder."""
    # Path's own method raises for a name such as ~lock.txt, which is nobody's home.
    return folder / os.path.expanduser(place)  # noqa: PTH111


def first_problem(error: ValidationError) -> str:
    return describe_problem(_first(error))


def describe_problem(problem: Any) -> str:
    """Of one of pydantic's errors, without the value, which may be a secret."""
    wording = {"extra_forbidden": "there is no such setting", "model_type": "this should hold settings"}
    cause = wording.get(problem["type"]) or problem["msg"].removeprefix("Value error, ").rstrip(".")
    names = [_printable(name) for name in problem["loc"] if name != "[key]"]
    if problem["type"] == "extra_forbidden" and problem["input"] is None:
        names[-1] = HIDDEN_KEY  # It may be what follows a comma in a password.
    elif problem["type"] == "extra_forbidden" or "[key]" in problem["loc"]:
        names[-1] = re.sub(r"(?s) .*", " ...", names[-1])
    place = ".".join(names)
    return f"{place or 'the top level'}: {cause}"


def _pasted(text: bytes) -> str:
    """What copying from a web page or a word processor leaves, and an editor does not show for a fault."""
    for mark, name in (
        ("\N{NO-BREAK SPACE}", "a no-break space"),
        ("```", "a code fence"),
        ("“", "a curly quote"),
    ):
        if (place := text.find(mark.encode())) >= 0:
            return f" Line {len(text[: place + 1].splitlines())} has {name}."
    return ""


def _first(error: ValidationError) -> Any:
    """A misspelt key is also a missing one, and the misspelling is the more useful to hear of."""
    return min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")


def _printable(key: int | str) -> str:
    """A slip of the syntax can make a URL, or `password:secret`, into a key."""
    text = str(key)
    return HIDDEN_KEY if "@" in text else re.sub(r"(?s)(?<=[:=]).+", "...", text)


def _model_at(model: type[BaseModel], place: Place) -> type[BaseModel]:
    kinds: list[Any] = [model]
    for name in place:
        kinds = [each for kind in kinds for each in _options(_member(kind, name))]
    return next((kind for kind in kinds if hasattr(kind, "model_fields")), model)


def _member(kind: Any, name: int | str) -> Any:
    if fields := getattr(kind, "model_fields", None):
        return fields[name].annotation if name in fields else None
    return next(reversed(get_args(kind)), None)


def _options(kind: Any) -> Iterator[Any]:
    """What is inside a union or an annotation."""
    if get_origin(kind) in (None, dict, list, tuple):
        yield kind
    else:
        for each in get_args(kind):
            yield from _options(each)


def _line_of(text: bytes, place: Place) -> int:
    """Of the setting, or if it is missing, of what should hold it."""
    node: Any = yaml.compose(text, yaml.SafeLoader)
    line = node.start_mark.line
    for name in place:
        if isinstance(node, yaml.MappingNode):
            key, node = next((pair for pair in node.value if pair[0].value == name), (None, None))
            line = key.start_mark.line if key else line
        elif isinstance(node, yaml.SequenceNode) and isinstance(name, int) and name < len(node.value):
            node = node.value[name]
            line = node.start_mark.line
    return line + 1


class _SingleKeyLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"{_printable(key.value)} is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


class _TextLoader(_SingleKeyLoader):
    yaml_implicit_resolvers: ClassVar[dict] = {  # type: ignore[misc]
        first: yaml.SafeLoader.yaml_implicit_resolvers[first] for first in ("<", "")
    }
    yaml_constructors: ClassVar[dict] = {
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.endswith(("str", "seq", "map", "null"))
    }
