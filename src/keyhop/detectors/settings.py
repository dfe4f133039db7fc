"""What a user states about an ONNX detector, in files, options or Python."""

import os
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from keyhop.detectors.label_files import given_labels, read_small_text
from keyhop.detectors.nvinfer import nvinfer_groups, nvinfer_settings
from keyhop.errors import KeyhopError
from keyhop.layout.reading import BoxLayout, Output, Resize, Scores, Units
from keyhop.options import Settings
from keyhop.settings import AsTyped, first_problem, parse_settings, path_from

SETTINGS_SUFFIXES = (".yaml", ".yml", ".txt", ".ini", ".cfg", ".conf")
Role = Literal["candidates", "boxes", "scores", "labels", "count"]


def _number(value: Any) -> Any:
    """Also a ratio, such as 1/255."""
    is_ratio = isinstance(value, str) and re.fullmatch(r"\d{1,9} */ *[1-9]\d{0,8}", value.strip())
    return float(Fraction(value.replace(" ", ""))) if is_ratio else value


def _each_channel(value: Any) -> Any:
    values = re.split("[,;]", value) if isinstance(value, str) else value
    values = list(values) if isinstance(values, list | tuple) else [values]
    return values * 3 if len(values) == 1 else values


def _overlap(value: Any) -> Any:
    if value is False or (isinstance(value, str) and value.lower() in ("off", "false", "no", "none")):
        return "off"
    try:
        if not isinstance(value, bool) and 0 < float(value) < 1:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError("give an IoU between 0 and 1, such as 0.45, or off")


Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
Level = Annotated[int, Field(ge=0, le=255)]
Channels = BeforeValidator(_each_channel)


class DetectorSettings(AsTyped):
    """None is not stated. docs/detectors.md says what each means."""

    model_config = ConfigDict(frozen=True)

    model: Path | None = None
    labels: Any = None
    size: str | None = None
    resize: Resize | None = None
    pad: Annotated[tuple[Level, Level, Level], Channels] | None = None
    antialias: bool | None = None
    color: Literal["rgb", "bgr"] | None = None
    scale: Annotated[Positive, BeforeValidator(_number)] | None = None
    mean: Annotated[tuple[Finite, Finite, Finite], Channels] | None = None
    std: Annotated[tuple[Positive, Positive, Positive], Channels] | None = None
    output: Output | None = None
    names: dict[Role, str] | None = None
    box: BoxLayout | None = None
    units: Units | None = None
    scores: Scores | None = None
    nms: Annotated[float | Literal["off"], BeforeValidator(_overlap)] | None = None

    @field_validator("resize", "color", "output", "box", "units", "scores", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    def over(self, other: "DetectorSettings") -> "DetectorSettings":
        """These, and the other's where these say nothing."""
        return other.model_copy(update={name: value for name, value in self if value is not None})


class Stated(BaseModel):
    settings: DetectorSettings = DetectorSettings()
    usual_output: Output | None = None
    """What an nvinfer config's parser usually reads. It counts only if the model's shapes agree."""


def is_onnx_model(model: str) -> bool:
    path = Path(model)
    return path.suffix.lower() in (".onnx", *SETTINGS_SUFFIXES) and not path.is_dir()


def listed_settings(settings: Settings | None) -> list[Any]:
    return [settings] if isinstance(settings, str | os.PathLike | Mapping) else list(settings or [])


def gather_settings(model: str | None, settings: Settings | None, size: int | str | None = None) -> Stated:
    """`model` is an ONNX file, or a settings file that names one. Later settings win."""
    given = listed_settings(settings)
    if model:
        given = [*given, {"model": model}] if model.lower().endswith(".onnx") else [model, *given]
    stated = Stated()
    for each in [*given, {"size": size}]:
        new = (
            Stated(settings=checked_settings(each, "The settings"))
            if isinstance(each, Mapping)
            else _read_file(Path(each))
        )
        usual_output = new.usual_output or stated.usual_output
        stated = Stated(settings=new.settings.over(stated.settings), usual_output=usual_output)
    if stated.settings.model is None:
        raise KeyhopError("The settings name no ONNX file. Give it as --model, and them as --settings.")
    if stated.settings.labels is None:
        return stated
    # Only the labels that won are read, as a config from another machine may name a file that is not here.
    update = {"labels": given_labels(stated.settings.labels)}
    return stated.model_copy(update={"settings": stated.settings.model_copy(update=update)})


def checked_settings(fields: Mapping[str, Any], origin: object) -> DetectorSettings:
    try:
        return DetectorSettings.model_validate(dict(fields))
    except ValidationError as error:
        allowed = ", ".join(DetectorSettings.model_fields)
        raise KeyhopError(f"{origin}: {first_problem(error)}. The settings are: {allowed}.") from error


def _read_file(path: Path) -> Stated:
    text, usual_output = read_small_text(path), None
    if groups := nvinfer_groups(text, path):
        fields, usual_output = nvinfer_settings(groups, path)
        settings = checked_settings(fields, path)
    else:
        settings = parse_settings(text.encode(), path, DetectorSettings, as_typed=True)
    places = {name: getattr(settings, name) for name in ("model", "labels")}
    moved = {
        name: path_from(path.parent, each) for name, each in places.items() if isinstance(each, str | Path)
    }
    return Stated(settings=settings.model_copy(update=moved), usual_output=usual_output)
