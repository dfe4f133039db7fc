"""What goes into the bundle of a DETR with the shipped temporal modules."""

from dataclasses import replace

from keyhop.bundle import TSFA_WEIGHTS_NAME, Bundle
from keyhop.export import opaque
from keyhop.export.contents import Contents
from keyhop.export.memory import memory_contents, memory_sources, model_provenance, source_model
from keyhop.export.recipe import Recipe
from keyhop.models.families.processing import load_own_detr, normalization_key
from keyhop.models.families.whole import runs_whole
from keyhop.models.graph_source import GraphSource
from keyhop.models.sources import detector_source
from keyhop.models.tsfa import tsfa_for
from keyhop.models.tsfa_graphs import accurate_sources
from keyhop.options import SHIPPED_TSFA_WEIGHTS


def contents_of(recipe: Recipe) -> Contents:
    """Only its config tells a DETR from transformers' other families, which are handed on."""
    if runs_whole(recipe.model):
        return opaque.contents_of(recipe)
    memory = memory_contents(recipe)
    detr = load_own_detr(recipe.model, for_export=True)
    layout, files, accurate = memory.layout, memory.files, []
    if tsfa := tsfa_for(detr, recipe.tsfa_weights):
        accurate = accurate_sources(detr, tsfa)
        layout = replace(layout, modes=("fast", "accurate", "frame"), sampling=tsfa.sampling)
        files = files | {TSFA_WEIGHTS_NAME: (recipe.tsfa_weights or SHIPPED_TSFA_WEIGHTS).read_bytes()}
    return Contents(
        sources=[detector_source(detr), *memory.sources, *accurate],
        labels=detr.labels,
        layout=layout,
        files=files,
        provenance=model_provenance(recipe.model) | memory.provenance,
        cache_keys={
            "detector": recipe.detector_key + normalization_key(detr),
            **memory.cache_keys,
            **{source.name: recipe.tsfa_key for source in accurate},
        },
    )


def sources_of(bundle: Bundle, model: str | None) -> list[GraphSource]:
    detr, weights = load_own_detr(source_model(bundle, model)), bundle.folder / TSFA_WEIGHTS_NAME
    tsfa = tsfa_for(detr, weights) if weights.exists() else None
    return [detector_source(detr), *memory_sources(bundle), *(accurate_sources(detr, tsfa) if tsfa else [])]
