"""What goes into the bundle of one of the papers' presets."""

from importlib.metadata import version

from keyhop.bundle import Bundle
from keyhop.errors import require_extra
from keyhop.export.contents import Contents
from keyhop.export.recipe import Recipe
from keyhop.models.graph_source import GraphSource


def contents_of(recipe: Recipe) -> Contents:
    from keyhop.models.presets.sources import preset_layout, preset_sources
    from keyhop.models.presets.store import load_weights, preset_files, seeded_preset

    assert recipe.preset
    network = load_weights(seeded_preset(recipe.preset), recipe.weights)
    return Contents(
        sources=preset_sources(network),
        labels=list(recipe.preset.labels),
        layout=preset_layout(recipe.preset),
        files=preset_files(network),
        provenance={"backbone": recipe.preset.backbone, "timm": version("timm")},
    )


def sources_of(bundle: Bundle, model: str | None) -> list[GraphSource]:
    """The bundle is a model folder too."""
    require_extra("train", "A preset on the PyTorch backend", "timm", "torchvision")
    from keyhop.models.presets.sources import preset_sources
    from keyhop.models.presets.store import load_preset

    return preset_sources(load_preset(bundle.folder))
