"""A training config: the model, and the stages that train it."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, create_model, field_validator, model_validator

from keyhop.classes import class_key
from keyhop.errors import KeyhopError
from keyhop.preset_config import PresetConfig, read_preset
from keyhop.settings import AsTyped, path_from, read_settings

SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}
MOST_STEPS = 100_000_000
GROUP_FRAMES = 10
"""MMNet's group of pictures, as in its author's code."""

Count = Annotated[int, Field(ge=1, le=MOST_STEPS)]


class _Settings(AsTyped, allow_inf_nan=False):
    pass


# Each field of a preset, but optional. `PresetConfig` itself checks the values.
_FIELDS: dict[str, Any] = {each.name: (each.type, None) for each in fields(PresetConfig)}
ModelSettings = create_model("ModelSettings", __base__=_Settings, **_FIELDS)


class DataSource(_Settings):
    labels: Path
    footage: Path | None = None
    """Where the pictures or videos are, if not in the layout's usual place."""
    rename: dict[str, str] = Field(default={})
    frames_per_video: Count | None = None
    pictures_per_class: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"labels": value} if isinstance(value, str) else value


class Stage(_Settings):
    data: list[DataSource] = Field(min_length=1, max_length=1000)
    steps: Count | None = None
    epochs: Annotated[float, Field(gt=0, le=100_000)] | None = None
    frames: Annotated[int, Field(ge=1, le=64)] | None = None
    """In a clip. 1 trains the per-frame detector alone."""
    batch: int = Field(default=4, ge=1, le=4096)
    """Clips in a step, over all processes."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: float = Field(default=2.5e-4, gt=0, le=1e12)
    warmup_steps: int = Field(default=0, ge=0, le=MOST_STEPS)
    drop_steps: list[Count] = Field(default=[])
    """After each, the rate is a tenth of what it was."""
    weight_decay: float = Field(default=5e-4, ge=0, le=1)
    clip_norm: float = Field(default=35, gt=0)
    flip: bool = True

    @field_validator("data", "drop_steps", mode="before")
    @classmethod
    def _one_as_list(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _has_one_length(self) -> "Stage":
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self

    def rate_at(self, step: int) -> float:
        warmth = min(1, (step + 1) / (self.warmup_steps + 1))
        return self.learning_rate * warmth / 10 ** sum(step >= drop for drop in self.drop_steps)

    def clip_frames(self, config: PresetConfig) -> int:
        if config.architecture == "mmnet":
            return self.frames or GROUP_FRAMES
        if self.frames not in (None, 1, whole := 1 + 2 * config.reach):
            raise KeyhopError(
                f"A TSFA clip has 1 frame or {whole}, not {self.frames}. Leave frames out, or set reach."
            )
        return self.frames or whole


class TrainingRecipe(_Settings):
    model: ModelSettings = ModelSettings()  # type: ignore[valid-type]
    stages: list[Stage] = Field(min_length=1, max_length=100)
    start: Path | None = None
    """A model folder to go on from."""
    pretrained_backbone: bool = True
    output: Path | None = None
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    clips_at_once: int = Field(default=1, ge=1, le=4096)
    """In one forward pass of one process. The rest of a batch is accumulated."""
    workers: int = Field(default=2, ge=0, le=64)
    checkpoint_steps: Count = 500
    seed: int = Field(default=0, ge=0, lt=2**32)

    def preset(self, classes: list[str]) -> PresetConfig:
        """The labels are those listed, else those of `start` if they cover the data's, else the data's."""
        settings = asdict(read_preset(self.start)) if self.start else {}
        if not set(map(class_key, classes)) <= set(map(class_key, settings.get("labels", []))):
            settings["labels"] = classes
        settings |= self.model_dump(include={"model"}, exclude_unset=True).get("model", {})
        if missing := {"architecture", "backbone"} - settings.keys():
            raise KeyhopError(f"model.{min(missing)} is not set. Set it, or name a model folder as start.")
        config = PresetConfig(**settings)
        if len(set(map(class_key, config.labels))) < len(config.labels):
            raise KeyhopError("model.labels names a class twice. Remove one.")
        return config


def find_recipe(name: Path) -> Path:
    if name.is_file() or name.is_fifo():
        return name
    if shipped := SHIPPED.get(str(name).removesuffix(".yaml")):
        return shipped
    raise KeyhopError(f"{name}: there is no such config file. Give one, or one of {', '.join(SHIPPED)}.")


def read_recipe(path: Path, data: Path | None = None) -> TrainingRecipe:
    """Its paths start from its own folder, and those of its data from `data` if that is given."""
    recipe = read_settings(path, TrainingRecipe, as_typed=True)
    home = Path() if path in SHIPPED.values() else path.parent
    recipe.start, recipe.output = (each and path_from(home, each) for each in (recipe.start, recipe.output))
    for source in (source for stage in recipe.stages for source in stage.data):
        source.labels = path_from(data or home, source.labels)
        source.footage = source.footage and path_from(data or home, source.footage)
    try:
        # Before the labels are read, which can take minutes.
        config = recipe.preset(["any"])
        for stage in recipe.stages:
            stage.clip_frames(config)
    except KeyhopError as error:
        raise KeyhopError(f"{path}: {error}") from error
    return recipe
