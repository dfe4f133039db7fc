"""Finding each labelled video's results, and checking that the two belong together."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from keyhop.errors import KeyhopError
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.runs import Run
from keyhop.labels import Labels
from keyhop.labels.truth import box_text, far_outside, size_text

log = logging.getLogger(__name__)

SUFFIXES = (".jsonl", ".ndjson")


def pair_up(results: Sequence[Path], dataset: Sequence[Labels]) -> list[tuple[Path, Labels]]:
    """A folder must hold results for every labelled video. Files that are named choose their videos."""
    if len(results) == len(dataset) == 1 and not results[0].is_dir():
        return [(results[0], dataset[0])]
    by_name: dict[str, dict[int, Labels]] = {}
    for labels in dataset:
        for name in _names_of(labels):
            by_name.setdefault(name, {})[id(labels)] = labels
    paired: dict[int, tuple[Path, Labels]] = {}
    for place in results:
        for path, name in _files_in(place):
            matches = [*(by_name.get(name) or by_name.get(path.stem) or {}).values()]
            if len(matches) > 1:
                raise KeyhopError(
                    f"{path} could belong to {matches[0].name} in {matches[0].path} or to {matches[1].name} "
                    f"in {matches[1].path}. Name narrower labels, or put the results in folders like theirs."
                )
            if not matches and path == place:
                raise KeyhopError(
                    f"{path}: no labelled video is called {name}. Name it after its video, "
                    f"such as {_file_name(dataset[0])}."
                )
            if not matches:
                log.warning("%s has no labels, so it is left out.", path)
            elif (first := paired.setdefault(id(matches[0]), (path, matches[0]))[0]) != path:
                raise KeyhopError(f"{first} and {path} are both results of {matches[0].name}. Leave one out.")
    missing = [labels for labels in dataset if id(labels) not in paired]
    if missing and (folder := next(filter(Path.is_dir, results), None)):
        raise KeyhopError(
            f"{folder} has no results for {len(missing)} of the {len(dataset)} labelled videos, such as "
            f"{_file_name(missing[0])}. Run keyhop detect on them, or name the results files to score."
        )
    return [paired[id(labels)] for labels in dataset if id(labels) in paired]


def read_matching(path: Path, labels: Labels) -> Run:
    run, lines = read_results(path)
    labels.require_length(len(lines), path)
    if labels.format == "MOTChallenge" and (unscored := len(lines) - len(labels.labelled)):
        log.warning("%s: the last %d frames come after the labels end, and are not scored.", path, unscored)
    if labels.sizes is not None:
        found = run.found[np.isin(run.found["frame"], labels.labelled)]
        sizes = labels.sizes[np.searchsorted(labels.labelled, found["frame"])]
        if (outside := far_outside(found["box"], sizes)).any():
            row = outside.argmax()
            raise KeyhopError(
                f"{path}, line {lines[found['frame'][row]]}: the box {box_text(found['box'][row])} lies "
                f"outside the {size_text(sizes[row])} picture of {labels.path}. Detect on video of that size."
            )
    return run


def _files_in(place: Path) -> Iterator[tuple[Path, str]]:
    if not place.exists():
        raise KeyhopError(f"{place} does not exist. Check the path.")
    if not place.is_dir():
        yield place, place.stem
        return
    for path in sorted(place.rglob("*")):
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            yield path, path.relative_to(place).with_suffix("").as_posix()


def _names_of(labels: Labels) -> set[str]:
    """With and without the folders, and the suffix of a video file."""
    path = PurePosixPath(labels.name)
    return {labels.name, path.name, path.stem, labels.name.removesuffix(path.suffix)}


def _file_name(labels: Labels) -> str:
    return PurePosixPath(labels.name).name.removesuffix(".mp4") + SUFFIXES[0]
