"""A stage's data, read and checked: each video or folder of stills, with its boxes and its footage."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from keyhop.classes import class_key, first_few
from keyhop.errors import KeyhopError
from keyhop.labels import Labels, read_dataset
from keyhop.training.supervised.footage import Footage, find_footage, require_match
from keyhop.training.supervised.recipe import DataSource, TrainingRecipe

log = logging.getLogger(__name__)

BOX_COLUMNS = [("position", int), ("box", np.float32, 4), ("class", int), ("track", int)]
CHECKING_THREADS = 4


@dataclass(frozen=True)
class Reel:
    footage: Footage
    stills: bool
    length: int
    """Its labelled frames, which count as following one another."""
    boxes: np.ndarray
    """In order of position. Only those to learn from."""

    def boxes_at(self, position: int) -> np.ndarray:
        return self.boxes[slice(*np.searchsorted(self.boxes["position"], [position, position + 1]))]


class Library:
    """Reads every label of a recipe at once. What several stages use is read and checked only once."""

    def __init__(self, recipe: TrainingRecipe) -> None:
        self._sources = [source for stage in recipe.stages for source in stage.data]
        paths = dict.fromkeys(source.labels for source in self._sources)
        for path in [*paths, *(source.footage for source in self._sources)]:
            if path and not path.exists():
                raise KeyhopError(
                    f"{path} does not exist. Check the config, or name the data's folder with --data."
                )
        self._datasets = {path: _read_whole_labels(path) for path in paths}
        self._reels: dict[str, list[Reel]] = {}

    def classes(self) -> list[str]:
        names = {class_key(name): name for source in self._sources for name in self._names(source).values()}
        if not names:
            raise KeyhopError(f"{self._sources[0].labels} has no box to learn from. Check the labels.")
        return sorted(names.values())

    def reels(self, source: DataSource, model_labels: list[str]) -> list[Reel]:
        key = source.model_dump_json(include={"labels", "footage", "rename"})
        if key not in self._reels:
            self._reels[key] = self._load(source, model_labels)
        return self._reels[key]

    def _names(self, source: DataSource) -> dict[str, str]:
        """From the name of each class that has a box to learn from, to the name that it trains under."""
        names = {name for each in self._datasets[source.labels] for name in set(each.classes[~each.ignored])}
        renames = {class_key(old): new for old, new in source.rename.items()}
        if unknown := renames.keys() - set(map(class_key, names)):
            raise KeyhopError(
                f"{source.labels} has no class {min(unknown)!r} to rename. It has {first_few(sorted(names))}."
            )
        return {name: renames.get(class_key(name), name) for name in sorted(names)}

    def _load(self, source: DataSource, model_labels: list[str]) -> list[Reel]:
        known = {class_key(name): number for number, name in enumerate(model_labels)}
        names = self._names(source)
        numbers = {old: known[class_key(new)] for old, new in names.items() if class_key(new) in known}
        if not numbers:
            raise KeyhopError(
                f"{source.labels} has none of the model's labels, only {first_few(list(names))}. "
                "Change model.labels, or add rename to this data."
            )
        if others := names.keys() - numbers.keys():
            log.info(
                "%s: the model has no label for %s: that is background.",
                source.labels,
                first_few(sorted(others)),
            )
        dataset = self._datasets[source.labels]
        parallel = Parallel(CHECKING_THREADS, prefer="threads", return_as="generator")
        loaded = parallel(delayed(_reel)(labels, source, numbers, len(dataset) == 1) for labels in dataset)
        reels = [
            reel for reel in tqdm(loaded, "Checking footage", len(dataset), leave=False, disable=None) if reel
        ]
        if not reels:
            raise KeyhopError(f"{source.labels} has no box with an area to learn from. Check the labels.")
        return reels


def clip_starts(reels: list[Reel], source: DataSource, spacing: int) -> np.ndarray:
    """[N, 2]: the reel and the position of each clip in an epoch. `spacing` is between those of a video."""
    taken: Counter[int] = Counter()
    starts = []
    for number, reel in enumerate(reels):
        if reel.stills:
            positions = []
            for position in np.unique(reel.boxes["position"]).tolist():
                classes = set(reel.boxes_at(position)["class"].tolist())
                if min(taken[each] for each in classes) < (source.pictures_per_class or np.inf):
                    taken.update(classes)
                    positions.append(position)
        elif source.frames_per_video:
            count = min(source.frames_per_video, reel.length)
            positions = [int((part + 0.5) * reel.length / count) for part in range(count)]
        else:
            positions = list(range(0, reel.length, spacing))
        starts += [(number, position) for position in positions]
    return np.array(starts)


def _read_whole_labels(path: Path) -> list[Labels]:
    dataset = read_dataset(path)
    if partial := next((labels for labels in dataset if not labels.every_object), None):
        raise KeyhopError(
            f"{partial.path} labels only one object, so all others would be learned as background. "
            "Train on labels that cover every object."
        )
    return dataset


def _reel(labels: Labels, source: DataSource, numbers: dict[str, int], alone: bool) -> Reel | None:
    boxes = np.zeros(len(labels.frames), BOX_COLUMNS)
    boxes["position"], boxes["box"], boxes["track"] = labels.positions, labels.boxes, labels.tracks
    boxes["class"] = [numbers.get(name, -1) for name in labels.classes]
    solid = (labels.boxes[:, 2:] > labels.boxes[:, :2]).all(1)
    boxes = boxes[(boxes["class"] >= 0) & ~labels.ignored & solid]
    if labels.stills and not len(boxes):
        return None
    footage = find_footage(labels, source.labels, source.footage, alone=alone)
    require_match(
        labels, footage, np.unique(boxes["position"]) if labels.stills else np.arange(len(labels.labelled))
    )
    return Reel(
        footage, labels.stills, len(labels.labelled), boxes[np.argsort(boxes["position"], kind="stable")]
    )
