"""Build a bundle from a recipe. `export.cache` runs this module as a program."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from keyhop.backends.pytorch import TorchBackend
from keyhop.bundle import REFERENCE_NAME, WEIGHTS_NAME, Bundle, Manifest, Preprocessing
from keyhop.calibration.ranges import RangeWatcher
from keyhop.errors import KeyhopError
from keyhop.export.cache import LOADED, REFUSED
from keyhop.export.graphs import check_graph, describe_graph, export_graph
from keyhop.export.recipe import Recipe
from keyhop.export.reference import TOLERANCES, first_excess, reference_inputs, replay, strays
from keyhop.files import cache_folder, replacing, sha256_of
from keyhop.models.detr import load_detr
from keyhop.models.mmnet import load_mmnet
from keyhop.models.sources import Source, detector_source, temporal_sources

SLOTS = [2, 4, 6, 8, 10, 12, 14, 16]


def build_bundle(recipe: Recipe, folder: Path) -> None:
    network = load_mmnet(recipe.weights)
    network.without = recipe.without
    detr = load_detr(recipe.model)
    print(f"\n{LOADED}", flush=True)
    detector, temporal = detector_source(detr), temporal_sources(network)
    sources = [detector, *temporal]
    reference = reference_inputs()
    for size in recipe.sizes:
        reference |= replay(TorchBackend(sources), SLOTS, size, reference)

    with replacing(folder) as draft:
        draft.mkdir()
        _copy_detector(detector, recipe, draft)
        for source in temporal:
            export_graph(source, draft)
        graphs = {source.name: describe_graph(source.name) for source in sources}
        for source in sources:
            check_graph(source, draft / graphs[source.name].file, recipe.sizes[-1], batch=2, slots=SLOTS[1])
        # The replay also finds what would overflow, so that FP16 is sound before it is calibrated.
        watcher = RangeWatcher(lambda name: draft / graphs[name].file, histograms=False)
        if excess := first_excess(strays(watcher, SLOTS, recipe.sizes, reference), TOLERANCES["fp32"]):
            raise KeyhopError(f"The exported graphs drift from PyTorch ({excess}). Please report this.")
        for name, graph in graphs.items():
            graph.large_tensors = watcher.large_tensors(name)
        np.savez_compressed(draft / REFERENCE_NAME, allow_pickle=False, **reference)
        shutil.copyfile(recipe.weights, draft / WEIGHTS_NAME)
        manifest = Manifest(
            labels=detr.labels,
            preprocessing=Preprocessing(sizes=list(recipe.sizes)),
            slots=SLOTS,
            graphs=graphs,
            provenance=_provenance(recipe),
        )
        Bundle.seal(draft, manifest)


def _copy_detector(detector: Source, recipe: Recipe, folder: Path) -> None:
    """The detector is the slow graph to export, and serves every size and weights, so it is cached alone."""
    kept = cache_folder() / "detectors" / recipe.detector_key
    file = describe_graph(detector.name).file
    # The marker is named for the checksum, so a damaged copy is exported again.
    if not ((kept / file).is_file() and (kept / sha256_of(kept / file)).exists()):
        with replacing(kept) as draft:
            draft.mkdir()
            export_graph(detector, draft)
            (draft / sha256_of(draft / file)).touch()
    shutil.copyfile(kept / file, folder / file)


def _provenance(recipe: Recipe) -> dict[str, str]:
    model = Path(recipe.model)
    return {
        **({"model_folder": model.resolve().name} if model.is_dir() else {"hub_model": recipe.model}),
        "weights_sha256": sha256_of(recipe.weights),
        **({"without": recipe.without} if recipe.without else {}),
        **{package: version(package) for package in ("keyhop", "torch", "transformers", "onnx")},
    }


if __name__ == "__main__":
    try:
        build_bundle(Recipe.model_validate_json(sys.argv[1]), Path(sys.argv[2]))
    except KeyhopError as error:
        print(f"\n{error}", file=sys.stderr)
        sys.exit(REFUSED)
