"""What a bundle is built from."""

import os
import re
from pathlib import Path

from pydantic import BaseModel

from keyhop.errors import KeyhopError, require_extra
from keyhop.files import fingerprint, sha256_of
from keyhop.layout import Architecture
from keyhop.options import (
    DEFAULT_MODEL,
    DEFAULT_SIZE,
    SHIPPED_TSFA_WEIGHTS,
    SHIPPED_WEIGHTS,
    SIZE_LIMITS,
    Part,
    Weights,
)
from keyhop.preset_config import PresetConfig, find_preset
from keyhop.video.geometry import Size

SIZE_STEP = 32
# About a third of a megapixel each: 4:3, 16:9, square, cinema, and the first two upright.
DEFAULT_SHAPES = ((640, 480), (800, 448), (576, 576), (896, 384), (480, 640), (448, 800))
PACKAGE = Path(__file__).parents[1]
BUILDING_MODULES = ("build", "detr*", "functions", "graphs", "reference", "sway")
GRAPH_CODE = ("models/*.py", "export/functions.py", "export/graphs.py")
PRESET_CODE = ("models/presets/*.py", "export/presets*.py", "runtime/preset_graphs.py")


class Recipe(BaseModel):
    model: str
    sizes: tuple[Size, ...]
    weights: Path
    tsfa_weights: Path | None = None
    """Without them, the shipped ones serve if the detector is the one that they know."""
    without: Part | None = None
    """For ablations."""
    preset: PresetConfig | None = None

    @classmethod
    def of(
        cls,
        model: str | None = None,
        size: int | str | None = None,
        weights: Weights | None = None,
    ) -> "Recipe":
        memory, tsfa = sort_weights(weights)
        if model and (found := find_preset(str(model), memory or tsfa)):
            preset, path = found
            sizes = preset_sizes(preset) if size is None else input_sizes(size)
            return cls(model=str(model), sizes=sizes, weights=path, preset=preset)
        return cls(
            model=str(model or DEFAULT_MODEL),
            sizes=input_sizes(DEFAULT_SIZE if size is None else size),
            weights=memory or SHIPPED_WEIGHTS,
            tsfa_weights=tsfa,
        )

    @property
    def architecture(self) -> Architecture:
        return self.preset.architecture if self.preset else "detr"

    @property
    def detector_key(self) -> str:
        """Changes whenever the detector's graph would. A hub model is known by its name."""
        folder = Path(self.model)
        files = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
        return fingerprint(
            [sha256_of(file) for file in files] or self.model, _code_key("models/detr.py", "export/graphs.py")
        )

    @property
    def mmnet_key(self) -> str:
        """The same for fast mode's graphs."""
        return fingerprint(sha256_of(self.weights), self.without, _code_key(*GRAPH_CODE))

    @property
    def tsfa_key(self) -> str:
        """The same for accurate mode's."""
        weights = sha256_of(self.tsfa_weights or SHIPPED_TSFA_WEIGHTS)
        return fingerprint(self.detector_key, weights, _code_key(*GRAPH_CODE))

    @property
    def key(self) -> str:
        code = _code_key("models/*.py", "bundle.py", *(f"export/{name}.py" for name in BUILDING_MODULES))
        model = [self.preset.to_json(), _code_key(*PRESET_CODE)] if self.preset else self.tsfa_key
        return fingerprint(model, self.sizes, sha256_of(self.weights), self.without, code)


def sort_weights(weights: Weights | None) -> tuple[Path | None, Path | None]:
    """The file for fast mode or a preset, and the one for accurate mode, which says so in its header."""
    sorted_files: dict[bool, Path] = {}
    for path in map(Path, [weights] if isinstance(weights, str | os.PathLike) else weights or []):
        if not path.is_file():
            raise KeyhopError(f"{path}: there is no such weights file. Make one with keyhop fit.")
        if sorted_files.setdefault(_is_tsfa(path), path) != path:
            raise KeyhopError(f"{path} is a second weights file for one mode. Give one for each.")
    return sorted_files.get(False), sorted_files.get(True)


def _is_tsfa(weights: Path) -> bool:
    require_extra("export", "Reading weights", "safetensors")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(weights, "numpy") as file:
            return "tsfa" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False  # Loading it will say what is wrong.


def input_sizes(size: int | str) -> tuple[Size, ...]:
    """From "WxH", that size alone. From a number, every shape, scaled so that 4:3 video is that wide."""
    low, high = SIZE_LIMITS
    sides = re.split(r"\s*[x\u00d7]\s*", str(size).strip().lower())
    if len(sides) > 2 or not all(
        re.fullmatch(r"\d{3,4}", side) and low <= int(side) <= high for side in sides
    ):
        raise KeyhopError(
            f"The size is {size!r}. Give a width (640) or both sides (800x448), from {low} to {high}."
        )
    if len(sides) == 2:
        return (Size(*(_rounded(int(side)) for side in sides)),)
    scale = int(sides[0]) / DEFAULT_SIZE
    return tuple(Size(_rounded(width * scale), _rounded(height * scale)) for width, height in DEFAULT_SHAPES)


def preset_sizes(preset: PresetConfig) -> tuple[Size, ...]:
    """Every shape, at the scale that the preset was trained at."""
    scaled = ([side * preset.scale_for(*shape) for side in shape] for shape in DEFAULT_SHAPES)
    return tuple(dict.fromkeys(Size(*map(_rounded, sides)) for sides in scaled))


def _rounded(side: float) -> int:
    return SIZE_STEP * max(3, round(side / SIZE_STEP))


def _code_key(*patterns: str) -> list[str]:
    return [sha256_of(file) for pattern in patterns for file in sorted(PACKAGE.glob(pattern))]
