"""Reading a file that users may have edited into a checked model, or one line that names the fault."""

from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from keyhop.errors import KeyhopError, first_line

MOST_BYTES = 1 << 20

Model = TypeVar("Model", bound=BaseModel)


def read_settings(path: Path, model: type[Model]) -> Model:
    """From YAML, which is how build profiles and calibration recipes are written."""
    try:
        with path.open("rb") as file:
            if len(text := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise KeyhopError(f"{path} is over 1 MB, so it is not a settings file. Check the path.")
        if (fields := yaml.load(text, _SingleKeyLoader)) is None:
            raise KeyhopError(f"{path} holds no settings. Fill it, or leave it out to get the defaults.")
        return model.model_validate(fields)
    except OSError as error:
        raise KeyhopError(f"{path}: {error.strerror}. Check the path.") from error
    except ValidationError as error:
        allowed = ", ".join(model.model_fields)
        raise KeyhopError(f"{path}: {first_problem(error)}. The settings are: {allowed}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise KeyhopError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise KeyhopError(f"{path}: {first_line(error)}. Save it as YAML in UTF-8.") from error


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'the top level'}: {problem['msg']}"


class _SingleKeyLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)
