"""What goes into the bundle of a DETR with the shipped temporal modules."""

from importlib.metadata import version
from pathlib import Path

from keyhop.bundle import TSFA_WEIGHTS_NAME, WEIGHTS_NAME, Bundle
from keyhop.errors import KeyhopError
from keyhop.export.contents import Contents
from keyhop.export.recipe import Recipe
from keyhop.layout import Layout
from keyhop.models.detr import load_detr
from keyhop.models.graph_source import Source
from keyhop.models.mmnet import load_mmnet
from keyhop.models.sources import detector_source, temporal_sources
from keyhop.models.tsfa import tsfa_for
from keyhop.models.tsfa_graphs import accurate_sources
from keyhop.options import SHIPPED_TSFA_WEIGHTS

SLOTS = [2, 4, 6, 8, 10, 12, 14, 16]


def contents_of(recipe: Recipe) -> Contents:
    network = load_mmnet(recipe.weights)
    network.without = recipe.without
    detr = load_detr(recipe.model, for_export=True)
    model = Path(recipe.model)
    by_key = {recipe.detector_key: [detector_source(detr)], recipe.mmnet_key: temporal_sources(network)}
    layout, files = Layout(SLOTS), {WEIGHTS_NAME: recipe.weights}
    if tsfa := tsfa_for(detr, recipe.tsfa_weights):
        by_key[recipe.tsfa_key] = accurate_sources(detr, tsfa)
        layout = Layout(SLOTS, modes=("fast", "accurate", "frame"), sampling=tsfa.sampling)
        files[TSFA_WEIGHTS_NAME] = recipe.tsfa_weights or SHIPPED_TSFA_WEIGHTS
    return Contents(
        sources=[source for sources in by_key.values() for source in sources],
        labels=detr.labels,
        layout=layout,
        files={name: path.read_bytes() for name, path in files.items()},
        provenance={
            **({"model_folder": model.resolve().name} if model.is_dir() else {"hub_model": recipe.model}),
            **({"without": recipe.without} if recipe.without else {}),
            "transformers": version("transformers"),
        },
        cache_keys={source.name: key for key, sources in by_key.items() for source in sources},
    )


def sources_of(bundle: Bundle, model: str | None) -> list[Source]:
    """The temporal weights come from the bundle. The detector's are loaded again from where they came."""
    provenance = bundle.manifest.provenance
    if not (model := model or provenance.get("hub_model")):
        raise KeyhopError(
            "This bundle's detector came from a folder. Give PyTorch that with --model, not --bundle."
        )
    network = load_mmnet(bundle.folder / WEIGHTS_NAME)
    network.without = provenance.get("without")  # type: ignore[assignment]
    detr, weights = load_detr(model), bundle.folder / TSFA_WEIGHTS_NAME
    tsfa = tsfa_for(detr, weights) if weights.exists() else None
    return [
        detector_source(detr),
        *temporal_sources(network),
        *(accurate_sources(detr, tsfa) if tsfa else []),
    ]
