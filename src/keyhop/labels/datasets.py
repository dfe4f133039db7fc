"""Telling what kind of labels a file or a folder holds."""

import os
from pathlib import Path

from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from keyhop.errors import KeyhopError
from keyhop.labels.coco import read_coco
from keyhop.labels.imagenet import read_folder
from keyhop.labels.tables import MOT_SUFFIX, ONE_OBJECT_SUFFIX, read_labels
from keyhop.labels.truth import Labels
from keyhop.ordering import natural_order

FILES_WORTH_PROCESSES = 50_000
MOST_PROCESSES = 8


def read_dataset(path: Path) -> list[Labels]:
    """Each video, and each set of still pictures, in a label file or anywhere below a folder."""
    if path.is_dir():
        return _read_tree(path)
    if path.suffix.lower() == ".json":
        return read_coco(path)
    if path.suffix.lower() == ".xml":
        return [read_folder(path.parent, path.parent, [path.name])]
    return [read_labels(path)]


def _read_tree(root: Path) -> list[Labels]:
    tables: list[Path] = []
    documents: list[Path] = []
    xml_folders: dict[Path, list[str]] = {}
    visited = set()
    for place, folders, files in os.walk(root, onerror=_refuse_folder, followlinks=True):
        if (real := os.path.realpath(place)) in visited:
            folders.clear()
            continue
        visited.add(real)
        # Archives made on a Mac hold a hidden twin of every file.
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        folder, files = Path(place), sorted(name for name in files if not name.startswith("."))
        tables += [folder / name for name in files if _is_table(name.lower())]
        documents += [folder / name for name in files if name.lower().endswith(".json")]
        if xml := [name for name in files if name.lower().endswith(".xml")]:
            xml_folders[folder] = sorted(xml, key=natural_order)
    if tables:
        return list(map(read_labels, tables))
    if xml_folders:
        return _read_xml_folders(root, xml_folders)
    if len(documents) == 1:
        return read_coco(documents[0])
    if documents:
        raise KeyhopError(f"{root} holds several JSON files, such as {documents[0]}. Name the one to read.")
    raise KeyhopError(
        f"{root} holds no labels. Name a folder with gt.txt, NAME{MOT_SUFFIX}, NAME{ONE_OBJECT_SUFFIX} or "
        "ImageNet XML files below it, or a COCO-style JSON file."
    )


def _is_table(name: str) -> bool:
    return name == "gt.txt" or name.endswith((MOT_SUFFIX, ONE_OBJECT_SUFFIX))


def _read_xml_folders(root: Path, folders: dict[Path, list[str]]) -> list[Labels]:
    many = sum(map(len, folders.values())) > FILES_WORTH_PROCESSES
    parallel = Parallel(min(MOST_PROCESSES, cpu_count()) if many else 1, return_as="generator")
    found = parallel(delayed(read_folder)(root, *each) for each in folders.items())
    return list(tqdm(found, "Reading labels", len(folders), leave=False, disable=None))


def _refuse_folder(error: OSError) -> None:
    raise KeyhopError(f"{error.filename}: {error.strerror}. Make it readable.") from error
