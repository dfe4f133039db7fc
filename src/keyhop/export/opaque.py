"""What goes into the bundle of a detector that keyhop sees only as boxes."""

from dataclasses import replace

from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.export.adapt import adapt, memory_sizes
from keyhop.export.contents import Contents
from keyhop.export.memory import memory_contents, memory_sources, model_provenance, source_model
from keyhop.export.recipe import Recipe
from keyhop.layout import Layout
from keyhop.layout.reading import MODES, Reading
from keyhop.models.graph_source import GraphSource
from keyhop.runtime.voting import VOTING
from keyhop.video.geometry import Size


def contents_of(recipe: Recipe) -> Contents:
    recipe.refuse_tsfa_weights()
    memory = memory_contents(recipe)

    def layout(reading: Reading) -> Layout:
        return Layout(memory.layout.slots, "opaque", MODES, VOTING, reading)

    if recipe.function:
        return replace(memory, layout=layout(Reading()))
    if recipe.onnx:
        adapted = adapt(recipe.onnx)
        return replace(
            memory,
            labels=adapted.labels,
            layout=layout(adapted.reading),
            provenance=memory.provenance | {"onnx_model": adapted.name},
            sizes=adapted.sizes,
            detector=(adapted.graph, adapted.model),
        )
    from keyhop.models.families.whole import load_whole  # transformers is slow to import.

    whole = load_whole(recipe.model, recipe.asked_size, for_export=True)
    return replace(
        memory,
        sources=[whole.source(), *memory.sources],
        labels=whole.labels,
        layout=layout(whole.reading),
        provenance=memory.provenance | model_provenance(recipe.model),
        sizes=memory_sizes(Size(*whole.reading.sizes[0])),
        cache_keys=memory.cache_keys | {"detector": recipe.whole_key},
    )


def sources_of(bundle: Bundle, model: str | None) -> list[GraphSource]:
    reading = bundle.manifest.reading
    if not (reading and reading.sizes):
        return memory_sources(bundle)
    if "onnx_model" in bundle.manifest.provenance:
        raise KeyhopError("PyTorch cannot run an ONNX detector. Choose the cpu, cuda or tensorrt backend.")
    from keyhop.models.families.whole import load_whole

    whole = load_whole(source_model(bundle, model), str(Size(*reading.sizes[0])))
    return [whole.source(), *memory_sources(bundle)]
