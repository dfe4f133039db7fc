"""What an architecture hands to the builder of bundles."""

from dataclasses import dataclass, field

from keyhop.bundle import Graph
from keyhop.layout import Layout
from keyhop.models.graph_source import GraphSource
from keyhop.video.geometry import Size


@dataclass(frozen=True)
class Contents:
    sources: list[GraphSource]
    labels: list[str]
    layout: Layout
    files: dict[str, bytes]
    """Kept beside the graphs, for the PyTorch backend."""
    provenance: dict[str, str]
    cache_keys: dict[str, str] = field(default_factory=dict)
    """Of the graphs that are slow to export and serve many bundles."""
    sizes: tuple[Size, ...] | None = None
    """Where the model decides them, and not the recipe."""
    detector: tuple[Graph, bytes] | None = None
    """One that came as ONNX, and so has no source."""
