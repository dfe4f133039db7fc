"""Build a bundle from a recipe. `export.cache` runs this module as a program."""

import shutil
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from keyhop.backends import Backend
from keyhop.backends.hosted import HostedDetector
from keyhop.backends.onnx_runtime import open_session
from keyhop.backends.pytorch import TorchBackend
from keyhop.bundle import REFERENCE_NAME, Bundle, Manifest, Preprocessing, least_format
from keyhop.errors import KeyhopError
from keyhop.export.cache import LOADED, REFUSED
from keyhop.export.contents import Contents
from keyhop.export.graphs import check_graph, describe_graph, export_graph
from keyhop.export.ranges import RangeWatcher
from keyhop.export.recipe import Recipe
from keyhop.export.reference import TOLERANCES, first_excess, reference_inputs, replay, strays
from keyhop.files import cache_folder, replacing, sha256_of
from keyhop.layout import module_of
from keyhop.models.graph_source import GraphSource
from keyhop.video.geometry import Size


def build_bundle(recipe: Recipe, folder: Path) -> None:
    contents: Contents = module_of(recipe.architecture, "contents").contents_of(recipe)
    print(f"\n{LOADED}", flush=True)
    sources, layout, sizes = contents.sources, contents.layout, contents.sizes or recipe.sizes
    reference = _reference(contents, sizes)

    with replacing(folder) as draft:
        draft.mkdir()
        graphs, heavy = {}, [source.name for source in sources if source.heavy]
        if contents.detector:
            graphs["detector"], model = contents.detector
            (draft / graphs["detector"].file).write_bytes(model)
            heavy.append("detector")
        graphs |= {source.name: describe_graph(source) for source in sources}
        for source in sources:
            if source.name in contents.cache_keys:
                _export_through_cache(source, contents.cache_keys[source.name], draft)
            else:
                export_graph(source, draft)
            path = draft / graphs[source.name].file
            check_graph(source, path, sizes[-1], batch=2, slots=layout.slots[:2][-1])
        # A Python function's bundle has no detector, and a backend still has to load some graph first.
        heavy = heavy or [sources[0].name]
        # The replay also finds what would overflow, so that FP16 is sound before it is calibrated.
        unwatched = [name for name, graph in graphs.items() if graph.fixed_precision]
        watcher = RangeWatcher(
            lambda name: draft / graphs[name].file, histograms=False, heavy=heavy, unwatched=unwatched
        )
        if excess := first_excess(strays(watcher, layout, sizes, reference), TOLERANCES["fp32"]):
            raise KeyhopError(f"The exported graphs drift from PyTorch ({excess}). Please report this.")
        for name, graph in graphs.items():
            graph.large_tensors = watcher.large_tensors(name)
        np.savez_compressed(draft / REFERENCE_NAME, allow_pickle=False, **reference)
        for name, content in contents.files.items():
            (draft / name).write_bytes(content)
        manifest = Manifest(
            format_version=least_format(layout),
            architecture=layout.architecture,
            modes=list(layout.modes),
            sampling=layout.sampling,
            reading=layout.reading,
            labels=contents.labels,
            preprocessing=Preprocessing(sizes=list(sizes)),
            slots=list(layout.slots),
            graphs=graphs,
            heavy_graphs=heavy,
            provenance={
                **contents.provenance,
                "weights_sha256": sha256_of(recipe.weights),
                **{package: version(package) for package in ("keyhop", "torch", "onnx")},
            },
        )
        Bundle.seal(draft, manifest)


def _reference(contents: Contents, sizes: Sequence[Size]) -> dict[str, np.ndarray]:
    """From PyTorch. A detector that came as ONNX is its own reference."""
    backend: Backend = TorchBackend(contents.sources)
    if contents.detector:
        graph, model = contents.detector
        session = open_session(model, cuda=False, all_cores=True)
        backend = HostedDetector(
            backend,
            lambda image: dict(zip(graph.outputs, session.run(graph.outputs, {"image": image}), strict=True)),
        )
    reference = reference_inputs()
    for size in sizes:
        reference |= replay(backend, contents.layout, size, reference)
    return reference


def _export_through_cache(source: GraphSource, key: str, folder: Path) -> None:
    """A graph is slow to export and serves every size, so it is cached apart from its bundles."""
    kept = cache_folder() / "graphs" / f"{source.name}-{key}"
    file = describe_graph(source).file
    # The marker is named for the checksum, so a damaged copy is exported again.
    if not ((kept / file).is_file() and (kept / sha256_of(kept / file)).exists()):
        with replacing(kept) as draft:
            draft.mkdir()
            export_graph(source, draft)
            (draft / sha256_of(draft / file)).touch()
    shutil.copyfile(kept / file, folder / file)


if __name__ == "__main__":
    try:
        build_bundle(Recipe.model_validate_json(sys.argv[1]), Path(sys.argv[2]))
    except KeyhopError as error:
        print(f"\n{error}", file=sys.stderr)
        sys.exit(REFUSED)
