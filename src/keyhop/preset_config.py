"""The settings of the papers' own models, and the folder that holds one. This imports no PyTorch."""

import json
import math
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from keyhop.errors import KeyhopError, first_line

CONFIG_NAME = "preset.json"
WEIGHTS_NAME = "model.safetensors"
MOST_BYTES = 1 << 20
VID_LABELS = (  # noqa: SIM905
    "airplane antelope bear bicycle bird bus car cattle dog domestic_cat elephant fox giant_panda hamster "
    "horse lion lizard monkey motorcycle rabbit red_panda sheep snake squirrel tiger train turtle watercraft "
    "whale zebra"
).split()
LIMITS = {
    "short_side": (96, 2048),
    "long_side": (96, 2048),
    "channels": (16, 2048),
    "width": (16, 4096),
    "pool": (1, 14),
    "candidates": (1, 3840),  # TensorRT's TopK takes no more.
    "proposals": (2, 2000),
    "sampled_proposals": (4, 2000),
    "support_proposals": (1, 2000),
    "reach": (1, 8),
}


@dataclass(frozen=True)
class PresetConfig:
    architecture: Literal["mmnet", "tsfa"]
    backbone: str
    """Any ResNet of timm's."""
    labels: list[str]
    short_side: int = 600
    long_side: int = 1000
    """A frame is scaled until either side reaches its length."""
    anchor_sizes: list[float] = field(default_factory=lambda: [64, 128, 256, 512])
    anchor_ratios: list[float] = field(default_factory=lambda: [0.5, 1, 2])
    channels: int = 1024
    """Of the feature map, at stride 16. One half feeds the RPN, and the other the detection head."""
    width: int = 1024
    """Of a proposal's features in TSFA. The RPN and the temporal modules take their widths from it."""
    pool: int = 7
    """Bins on each side of a pooled proposal."""
    candidates: int = 3000
    """The best anchors, which go into the RPN's NMS."""
    proposals: int = 300
    sampled_proposals: int = 128
    """For each frame, in training."""
    support_proposals: int = 100
    reach: int = 1
    """TSFA's K: it aggregates this many support frames on each side."""
    frozen_norm: bool = True
    """Keep a pretrained backbone's batch statistics, as batches of one clip cannot estimate them."""

    def __post_init__(self) -> None:
        def require(name: str, holds: object, wanted: str) -> None:
            if not holds:
                raise KeyhopError(f"The preset's {name} is {getattr(self, name)!r:.60}. Give {wanted}.")

        require("architecture", self.architecture in ("mmnet", "tsfa"), "mmnet or tsfa")
        require("backbone", isinstance(self.backbone, str), "the name of a ResNet in timm")
        require("labels", _all_of(self.labels, (str,), most=10_000), "a list of 1 to 10,000 names")
        for name in ("anchor_sizes", "anchor_ratios"):
            values = getattr(self, name)
            sound = _all_of(values, (int, float), most=16) and all(0 < each < math.inf for each in values)
            require(name, sound, "a list of 1 to 16 positive numbers")
        for name, (low, high) in LIMITS.items():
            value = getattr(self, name)
            require(name, type(value) is int and low <= value <= high, f"a whole number, {low} to {high}")
        for name in ("channels", "width"):
            require(name, getattr(self, name) % 16 == 0, "a multiple of 16")
        require("frozen_norm", isinstance(self.frozen_norm, bool), "true or false")

    def scale_for(self, width: int, height: int) -> float:
        """What a frame's sides are multiplied by."""
        return min(self.short_side / min(width, height), self.long_side / max(width, height))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def _all_of(values: Any, kinds: tuple[type, ...], most: int) -> bool:
    is_list = isinstance(values, list | tuple) and 0 < len(values) <= most
    return is_list and all(isinstance(each, kinds) for each in values)


PRESETS = {
    "mmnet-r101": PresetConfig("mmnet", "resnet101", VID_LABELS),
    "tsfa-r101": PresetConfig("tsfa", "resnet101", VID_LABELS),
}


def read_preset(folder: Path) -> PresetConfig:
    path = folder / CONFIG_NAME
    try:
        if path.stat().st_size > MOST_BYTES:
            raise KeyhopError("it is over 1 MB, so it is not a preset. Check the path.")
        return _config_of(json.loads(path.read_bytes()))
    except OSError as error:
        raise KeyhopError(f"{path}: {error.strerror}. Give a folder made by keyhop train.") from error
    except KeyhopError as error:
        raise KeyhopError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise KeyhopError(f"{path} is not valid JSON ({first_line(error)}). Correct it.") from error


def _config_of(settings: object) -> PresetConfig:
    """Checked without pydantic, which `keyhop --help` would have to wait for."""
    names = [each.name for each in fields(PresetConfig)]
    if not isinstance(settings, dict):
        fault = "it holds no JSON object"
    elif unknown := [name for name in settings if name not in names]:
        fault = f"there is no setting {unknown[0]!r:.60}"
    elif missing := [name for name in ("architecture", "backbone", "labels") if name not in settings]:
        fault = f"{missing[0]} is not set"
    else:
        return PresetConfig(**settings)
    raise KeyhopError(f"{fault}. The settings are: {', '.join(names)}.")


def find_preset(model: str, weights: Path | None) -> tuple[PresetConfig, Path] | None:
    """What `--model` and `--weights` name, if that is a preset. A name alone has no weights."""
    folder = Path(model)
    if (folder / CONFIG_NAME).exists():
        config, weights = read_preset(folder), weights or folder / WEIGHTS_NAME
    elif model.lower() in PRESETS:
        config = PRESETS[model.lower()]
        if weights is None:
            raise KeyhopError(
                f"No trained weights exist for {model}. Give --model a folder from keyhop train, or add "
                "--weights FILE.safetensors. To time it untrained, run keyhop bench VIDEO --presets."
            )
    else:
        return None
    if not weights.is_file():
        raise KeyhopError(f"{weights}: there is no such weights file. Make one with keyhop train.")
    return config, weights
