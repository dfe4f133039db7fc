"""Reading a file that users may have edited into a checked model, or one line that names the fault."""

from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from keyhop.errors import KeyhopError, first_line

MOST_BYTES = 1 << 20

Model = TypeVar("Model", bound=BaseModel)


def read_settings(path: Path, model: type[Model]) -> Model:
    """From YAML, which is how build profiles and all recipes are written."""
    try:
        with path.open("rb") as file:
            if len(text := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise KeyhopError(f"{path} is over 1 MB, so it is not a settings file. Check the path.")
        if (fields := yaml.load(text, _SingleKeyLoader)) is None:
            raise KeyhopError(f"{path} holds no settings. Fill it in, or check the path.")
        return model.model_validate(fields)
    except OSError as error:
        raise KeyhopError(f"{path}: {error.strerror}. Check the path.") from error
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        allowed = ", ".join(_innermost(model, place).model_fields)
        where = f"{path}, line {_line_of(text, place)}"
        raise KeyhopError(f"{where}: {first_problem(error)}. The settings are: {allowed}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise KeyhopError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise KeyhopError(f"{path}: {first_line(error)}. Save it as YAML in UTF-8.") from error


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc'])) or 'the top level'}: {cause}"


def _innermost(model: type[BaseModel], place: tuple[int | str, ...]) -> type[BaseModel]:
    """The model that has, or should have, the setting at `place`."""
    for name in place[:-1]:
        kind: Any = field.annotation if (field := model.model_fields.get(str(name))) else None
        inner = (each for each in (*get_args(kind), kind) if hasattr(each, "model_fields"))
        model = next(inner, None) or model
    return model


def _line_of(text: bytes, place: tuple[int | str, ...]) -> int:
    """Of the setting, or if it is missing, of what should hold it."""
    node: Any = yaml.compose(text, yaml.SafeLoader)
    line = node.start_mark.line
    for name in place:
        if isinstance(node, yaml.MappingNode):
            key, node = next((pair for pair in node.value if pair[0].value == name), (None, None))
            line = key.start_mark.line if key else line
        elif isinstance(node, yaml.SequenceNode) and isinstance(name, int):
            node = node.value[name]
            line = node.start_mark.line
    return line + 1


class _SingleKeyLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)
