"""The choices that the command and the Python API share, with their defaults. Quick to import."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, get_args

from keyhop.errors import KeyhopError

Mode = Literal["fast", "accurate", "frame"]
BackendName = Literal["auto", "cpu", "openvino", "cuda", "tensorrt", "torch"]
Precision = Literal["fp32", "fp16", "bf16", "int8"]
"""bf16 is OpenVINO's alone."""
DecoderName = Literal["cpu", "nvdec"]
Part = Literal["residual", "lstm", "attention", "memory"]
"""The parts of the memory network that an ablation can leave out."""
Weights = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""A file for fast mode, one for accurate mode, or both."""
_OneSettings = str | os.PathLike[str] | Mapping[str, Any]
Settings = _OneSettings | Sequence[_OneSettings]
"""How to run an ONNX detector: a YAML file, an nvinfer config or a dict. Of several, the later wins."""

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_MIN_SCORE = 0.5
DEFAULT_SIZE = 640
SIZE_LIMITS = (128, 2048)
MOST_BATCH = 64
LEAST_FIT_FRAMES = 20
DEFAULT_REACH = 3
MOST_REACH = 6
SHIPPED_WEIGHTS = Path(__file__).parent / "weights" / "mmnet.safetensors"
SHIPPED_TSFA_WEIGHTS = SHIPPED_WEIGHTS.with_name("tsfa.safetensors")


@dataclass(frozen=True)
class RunOptions:
    mode: Mode | None = None
    """None is the bundle's default, which is fast mode where it has one."""
    lookahead: bool = True
    interval: int | None = None
    min_score: float = DEFAULT_MIN_SCORE
    images: bool = False
    classes: Sequence[str] | None = None
    """The names of those to report. None is all."""
    decoder: DecoderName = field(default="cpu", repr=False)
    """Left out of the repr, which tells a folder of results whether its finished inputs still count."""

    def __post_init__(self) -> None:
        if self.mode is not None:
            require_choice("mode", self.mode, Mode)
        require_choice("decoder", self.decoder, DecoderName)
        if self.interval is not None and not (isinstance(self.interval, Integral) and self.interval >= 1):
            raise KeyhopError(f"The interval is {self.interval!r}. Give a whole number of frames, 1 or more.")
        if not 0 <= self.min_score <= 1:
            raise KeyhopError(f"The minimum score is {self.min_score!r}. Give a number from 0 to 1.")


@dataclass(frozen=True)
class FitOptions:
    steps: int = 1000
    frames: int = 480
    """The most frames of each video that the detector is run on."""
    seed: int = 0
    from_scratch: bool = False
    reach: int | None = None
    """TSFA's K. By default, that of the starting weights."""

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("frames", LEAST_FIT_FRAMES), ("seed", 0)):
            if (value := getattr(self, name)) < least:
                raise KeyhopError(f"--{name} is {value}. Give {least} or more.")
        if self.reach is not None and not 1 <= self.reach <= MOST_REACH:
            raise KeyhopError(f"--reach is {self.reach}. Give a number from 1 to {MOST_REACH}.")


def require_choice(name: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise KeyhopError(f"There is no {name} {value!r}. Choose from: {', '.join(get_args(choices))}.")
