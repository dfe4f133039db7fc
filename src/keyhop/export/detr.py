"""What goes into the bundle of a DETR with the shipped temporal modules."""

from importlib.metadata import version
from pathlib import Path

from keyhop.bundle import WEIGHTS_NAME, Bundle
from keyhop.errors import KeyhopError
from keyhop.export.contents import Contents
from keyhop.export.recipe import Recipe
from keyhop.layout import Layout
from keyhop.models.detr import load_detr
from keyhop.models.graph_source import Source
from keyhop.models.mmnet import load_mmnet
from keyhop.models.sources import detector_source, temporal_sources

SLOTS = [2, 4, 6, 8, 10, 12, 14, 16]


def contents_of(recipe: Recipe) -> Contents:
    network = load_mmnet(recipe.weights)
    network.without = recipe.without
    detr = load_detr(recipe.model)
    model = Path(recipe.model)
    return Contents(
        sources=[detector_source(detr), *temporal_sources(network)],
        labels=detr.labels,
        layout=Layout(SLOTS),
        files={WEIGHTS_NAME: recipe.weights.read_bytes()},
        provenance={
            **({"model_folder": model.resolve().name} if model.is_dir() else {"hub_model": recipe.model}),
            **({"without": recipe.without} if recipe.without else {}),
            "transformers": version("transformers"),
        },
        cache_keys={"detector": recipe.detector_key},
    )


def sources_of(bundle: Bundle, model: str | None) -> list[Source]:
    """MMNet's weights come from the bundle. The detector's are loaded again from where they came."""
    provenance = bundle.manifest.provenance
    if not (model := model or provenance.get("hub_model")):
        raise KeyhopError(
            "This bundle's detector came from a folder. Give PyTorch that with --model, not --bundle."
        )
    network = load_mmnet(bundle.folder / WEIGHTS_NAME)
    network.without = provenance.get("without")  # type: ignore[assignment]
    return [detector_source(load_detr(model)), *temporal_sources(network)]
