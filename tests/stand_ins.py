"""A bundle and a video that cost next to nothing, and in which there is really something to find."""

import shutil

from footage import encode
from keyhop.export.recipe import Recipe
from keyhop.files import cache_folder
from keyhop.pipeline import find_bundle
from toy_detectors import PLAIN, crossing, toy_detector

LABELS = ["person", "car", "truck"]


def toy_bundle(folder):
    """It takes a red block for a person, and a blue one for a car. The cache builds it only once."""
    model = toy_detector(folder / "toy.onnx", "yolov8", metadata={"keyhop": PLAIN | {"labels": LABELS}})
    return find_bundle(None, str(model), None, None)


def toy_video(path, frames, **settings):
    """Writes a person and a car crossing, and gives their true boxes."""
    boxes, pictures = crossing(frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    encode(path, pictures, **settings)
    return boxes


def copy_kept_graphs(model, cache, *keys):
    """Spare another cache the export of the graphs that the tests' own has for these keys of a recipe."""
    recipe = Recipe.of(str(model))
    for key in keys:
        for kept in (cache_folder() / "graphs").glob(f"[!.]*-{getattr(recipe, key)}"):
            shutil.copytree(kept, cache / "graphs" / kept.name)
