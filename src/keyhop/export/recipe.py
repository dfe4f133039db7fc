"""What a bundle is built from."""

import os
from pathlib import Path

from pydantic import BaseModel

from keyhop.detectors.settings import Stated, gather_settings, is_onnx_model
from keyhop.errors import KeyhopError, require_extra
from keyhop.files import fingerprint, sha256_of
from keyhop.input_sizes import input_sizes, preset_sizes
from keyhop.layout import Architecture
from keyhop.options import (
    DEFAULT_MODEL,
    DEFAULT_SIZE,
    SHIPPED_TSFA_WEIGHTS,
    SHIPPED_WEIGHTS,
    Part,
    Settings,
    Weights,
)
from keyhop.preset_config import PresetConfig, find_preset
from keyhop.video.geometry import Size

PACKAGE = Path(__file__).parents[1]
BUILDING_MODULES = ("build", "detr*", "functions", "graphs", "memory*", "reference", "sway")
GRAPH_CODE = ("models/*.py", "export/functions.py", "export/graphs.py")
PRESET_CODE = ("models/presets/*.py", "export/presets*.py", "runtime/preset_graphs.py")
OPAQUE_CODE = ("models/families/*.py", "export/opaque*.py", "runtime/candidates.py", "runtime/pictures.py")
ONNX_CODE = ("detectors/*.py", "export/adapt.py", "layout/reading.py")


class Recipe(BaseModel):
    model: str
    sizes: tuple[Size, ...]
    weights: Path
    tsfa_weights: Path | None = None
    """Without them, the shipped ones serve if the detector is the one that they know."""
    without: Part | None = None
    """For ablations."""
    preset: PresetConfig | None = None
    asked_size: str | None = None
    """For the detectors that have a size of their own, which this replaces."""
    onnx: Stated | None = None
    function: bool = False
    """The detector is a Python function, so the bundle holds only the memory."""

    @classmethod
    def of(
        cls,
        model: str | None = None,
        size: int | str | None = None,
        weights: Weights | None = None,
        settings: Settings | None = None,
    ) -> "Recipe":
        memory, tsfa = sort_weights(weights)
        if is_onnx_model(str(model)) or (settings and not model):
            stated = gather_settings(model and str(model), settings, size)
            name, start = str(stated.settings.model), memory or SHIPPED_WEIGHTS
            recipe = cls(model=name, sizes=(), weights=start, tsfa_weights=tsfa, onnx=stated)
            recipe.refuse_tsfa_weights()
            return recipe
        if settings:
            raise KeyhopError(f"{model} has its own labels and preprocessing. Settings are for ONNX files.")
        if model and (found := find_preset(str(model), memory or tsfa)):
            preset, path = found
            sizes = preset_sizes(preset) if size is None else input_sizes(size)
            return cls(model=str(model), sizes=sizes, weights=path, preset=preset)
        return cls(
            model=str(model or DEFAULT_MODEL),
            sizes=input_sizes(DEFAULT_SIZE if size is None else size),
            weights=memory or SHIPPED_WEIGHTS,
            tsfa_weights=tsfa,
            asked_size=None if size is None or model in (None, DEFAULT_MODEL) else str(size),
        )

    @classmethod
    def for_function(cls, size: int | str | None, weights: Weights | None) -> "Recipe":
        recipe = cls.of(None, size, weights).model_copy(
            update={"model": "a Python function", "function": True}
        )
        recipe.refuse_tsfa_weights()
        return recipe

    def refuse_tsfa_weights(self) -> None:
        """For an opaque detector."""
        if self.tsfa_weights:
            raise KeyhopError(
                f"{self.tsfa_weights} was fitted to the features of another detector, and those of "
                f"{self.model} cannot be read. Leave it out: accurate mode then works on boxes alone."
            )

    @property
    def architecture(self) -> Architecture:
        """Any model from transformers counts as a DETR, until the builder has read its config."""
        if self.preset:
            return self.preset.architecture
        return "opaque" if self.onnx or self.function else "detr"

    @property
    def detector_key(self) -> str:
        """Changes whenever the detector's graph would. A hub model is known by its name."""
        folder = Path(self.model)
        files = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
        return fingerprint(
            [sha256_of(file) for file in files] or self.model, _code_key("models/detr.py", "export/graphs.py")
        )

    @property
    def whole_key(self) -> str:
        """The same for a detector from transformers that runs whole."""
        return fingerprint(self.detector_key, self.asked_size, _code_key("models/families/*.py"))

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
        return fingerprint(self._model_facts(), self.sizes, sha256_of(self.weights), self.without, code)

    def _model_facts(self) -> object:
        if self.preset:
            return self.preset.to_json(), _code_key(*PRESET_CODE)
        if self.onnx:
            from keyhop.detectors.onnx_file import digest_of  # onnx is slow to import.

            stated = self.onnx.model_dump_json(exclude={"settings": {"model"}})
            return digest_of(Path(self.model)), stated, _code_key(*OPAQUE_CODE, *ONNX_CODE)
        if self.function:
            return _code_key(*OPAQUE_CODE)
        if self.model == DEFAULT_MODEL:
            return self.tsfa_key
        return self.tsfa_key, bool(self.tsfa_weights), self.asked_size, _code_key(*OPAQUE_CODE)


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


def _code_key(*patterns: str) -> list[str]:
    return [sha256_of(file) for pattern in patterns for file in sorted(PACKAGE.glob(pattern))]
