"""The part of a bundle that serves any detector, and where a detector came from."""

from importlib.metadata import version
from pathlib import Path

from keyhop.bundle import WEIGHTS_NAME, Bundle
from keyhop.errors import KeyhopError
from keyhop.export.contents import Contents
from keyhop.export.recipe import Recipe
from keyhop.layout import Layout
from keyhop.models.graph_source import GraphSource
from keyhop.models.mmnet import load_mmnet
from keyhop.models.sources import temporal_sources

SLOTS = [2, 4, 6, 8, 10, 12, 14, 16]


def memory_contents(recipe: Recipe) -> Contents:
    network = load_mmnet(recipe.weights)
    network.without = recipe.without
    sources = temporal_sources(network)
    return Contents(
        sources=sources,
        labels=[],
        layout=Layout(SLOTS),
        files={WEIGHTS_NAME: recipe.weights.read_bytes()},
        provenance={"without": recipe.without} if recipe.without else {},
        cache_keys=dict.fromkeys((source.name for source in sources), recipe.mmnet_key),
    )


def memory_sources(bundle: Bundle) -> list[GraphSource]:
    network = load_mmnet(bundle.folder / WEIGHTS_NAME)
    network.without = bundle.manifest.provenance.get("without")  # type: ignore[assignment]
    return temporal_sources(network)


def model_provenance(model: str) -> dict[str, str]:
    folder = Path(model)
    origin = {"model_folder": folder.resolve().name} if folder.is_dir() else {"hub_model": model}
    return origin | {"transformers": version("transformers")}


def source_model(bundle: Bundle, model: str | None) -> str:
    """A bundle holds no PyTorch weights for its detector. They are loaded again from where they came."""
    if not (model := model or bundle.manifest.provenance.get("hub_model")):
        raise KeyhopError(
            "This bundle's detector came from a folder. Give PyTorch that with --model, not --bundle."
        )
    return model
