"""What a calibration aims for. Users can give it as YAML."""

from typing import Literal

from pydantic import BaseModel, Field

LEAST_FRAMES_PER_VIDEO = 144


class CalibrationRecipe(BaseModel, extra="forbid", frozen=True):
    precision: Literal["fp16", "int8"] = "int8"
    budget: float = Field(default=5, ge=0, le=100)
    """The most, in percent, of any one clip's objects that may be lost or invented."""
    least_objects: int = Field(default=100, ge=1)
    """On held-back key frames, over all clips."""
    frames: int = Field(default=960, ge=1, le=100_000)
    """Shared among the videos, though each gives at least `LEAST_FRAMES_PER_VIDEO` if it has them."""
    keep_float: list[str] = []
    """Blocks to leave out of INT8 whatever their sensitivity, by any part of their names."""
