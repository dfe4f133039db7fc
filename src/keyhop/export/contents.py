"""What an architecture hands to the builder of bundles."""

from dataclasses import dataclass, field

from keyhop.layout import Layout
from keyhop.models.graph_source import Source


@dataclass(frozen=True)
class Contents:
    sources: list[Source]
    labels: list[str]
    layout: Layout
    files: dict[str, bytes]
    """Kept beside the graphs, for the PyTorch backend."""
    provenance: dict[str, str]
    cache_keys: dict[str, str] = field(default_factory=dict)
    """Of the graphs that are slow to export and serve many bundles."""
