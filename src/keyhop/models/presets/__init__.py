"""The papers' own architectures, for training on labelled video. They need timm and torchvision."""

from keyhop.models.presets.clip import TrainingClip
from keyhop.models.presets.store import build_preset, load_preset, load_weights, save_preset
from keyhop.preset_config import PRESETS, PresetConfig

__all__ = [
    "PRESETS",
    "PresetConfig",
    "TrainingClip",
    "build_preset",
    "load_preset",
    "load_weights",
    "save_preset",
]
