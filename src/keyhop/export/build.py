"""Build a bundle from a recipe. `export.cache` runs this module as a program."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from keyhop.backends import open_backend
from keyhop.bundle import MANIFEST_NAME, REFERENCE_NAME, Bundle, Manifest, Preprocessing
from keyhop.errors import KeyhopError
from keyhop.export.cache import LOADED, REFUSED
from keyhop.export.graphs import check_graph, describe_graph, export_graph, require_close
from keyhop.export.recipe import Recipe
from keyhop.export.reference import reference_inputs, replay
from keyhop.export.sources import Source, SourceBackend, temporal_sources
from keyhop.files import cache_folder, replacing, sha256_of
from keyhop.models.detr import load_detr
from keyhop.models.mmnet import load_mmnet

SLOTS = [2, 4, 6, 8, 10, 12, 14, 16]


def build_bundle(recipe: Recipe, folder: Path) -> None:
    network = load_mmnet(recipe.weights)
    network.without = recipe.without
    detr = load_detr(recipe.model)
    print(f"\n{LOADED}", flush=True)
    detector, temporal = Source("detector", detr, detr.forward), temporal_sources(network)
    inputs = reference_inputs(recipe.sizes[0])
    expected = replay(SourceBackend([detector, *temporal]), SLOTS, inputs)

    with replacing(folder) as draft:
        draft.mkdir()
        _copy_detector(detector, recipe, draft)
        graphs = {"detector": describe_graph("detector")} | {
            each.name: export_graph(each, draft) for each in temporal
        }
        for source in [detector, *temporal]:
            check_graph(source, draft / graphs[source.name].file, recipe.sizes[-1], batch=3, slots=SLOTS[1])
        np.savez_compressed(draft / REFERENCE_NAME, allow_pickle=False, **inputs, **expected)
        manifest = Manifest(
            labels=detr.labels,
            preprocessing=Preprocessing(sizes=list(recipe.sizes)),
            slots=SLOTS,
            graphs=graphs,
            provenance=_provenance(recipe),
            checksums={file.name: sha256_of(file) for file in sorted(draft.iterdir())},
        )
        (draft / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        for name, actual in replay(open_backend(Bundle(draft, manifest), "cpu"), SLOTS, inputs).items():
            require_close(name, actual, expected[name])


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
        "model": model.resolve().name if model.is_dir() else recipe.model,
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
