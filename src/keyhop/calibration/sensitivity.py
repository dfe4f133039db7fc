"""Finding the blocks that INT8 harms most, and leaving as few of them in float as will do."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import dataclass

import onnx
from tqdm import tqdm

from keyhop.backends.onnx_runtime import OnnxRuntimeBackend
from keyhop.bundle import Bundle
from keyhop.calibration.probes import Probes
from keyhop.errors import KeyhopError
from keyhop.export.ranges import RangeWatcher
from keyhop.graph_edits.int8 import Block, find_blocks, make_unsigned, quantize

RANKING_TAKES = 10


@dataclass(frozen=True)
class Layers:
    graph: str
    block: Block

    def __str__(self) -> str:
        return f"{self.graph}: {self.block.name}"


class Quantizer:
    """Makes the bundle's graphs with any choice of blocks in INT8."""

    def __init__(self, bundle: Bundle, watcher: RangeWatcher) -> None:
        self._bundle = bundle
        self._cuda = watcher.cuda
        self._models = {name: onnx.load(bundle.graph_path(name)) for name in bundle.manifest.graphs}
        self._ranges = {name: watcher.int8_ranges(name) for name in self._models}
        # A graph that never ran has no ranges.
        self.candidates = [
            Layers(name, block)
            for name, model in self._models.items()
            if self._ranges[name]
            for block in find_blocks(model.graph)
        ]

    def model(self, graph: str, chosen: Collection[Layers]) -> onnx.ModelProto:
        model = deepcopy(self._models[graph])
        quantize(model, [each.block for each in chosen if each.graph == graph], self._ranges[graph])
        return model

    def backend(self, chosen: Collection[Layers]) -> OnnxRuntimeBackend:
        def load(graph: str) -> bytes:
            model = self.model(graph, chosen)
            make_unsigned(model)
            return model.SerializeToString()

        return OnnxRuntimeBackend(load, "int8", cuda=self._cuda, heavy=self._bundle.manifest.heavy_graphs)


def without_named(candidates: list[Layers], names: list[str]) -> list[Layers]:
    for name in names:
        if not any(name in str(each) for each in candidates):
            raise KeyhopError(
                f"keep_float names {name!r}, which is in no block's name, such as {candidates[0]}."
            )
    return [each for each in candidates if not any(name in str(each) for name in names)]


def rank(quantizer: Quantizer, candidates: list[Layers], probes: Probes) -> dict[Layers, float]:
    """The drift that each block causes on its own, least first. One that cannot be judged is left out."""
    drifts = {
        each: probes.drift_of(each.graph, quantizer.backend([each]), RANKING_TAKES)
        for each in tqdm(candidates, "Finding sensitive layers", unit="block", leave=False, disable=None)
        if probes.reach(each.graph)
    }
    return dict(sorted(drifts.items(), key=lambda entry: entry[1]))


def most_that_fit(ranked: list[Layers], fits: Callable[[list[Layers]], bool]) -> list[Layers]:
    """The longest start of `ranked` that fits. It holds at least one block.

    A try takes a minute and nearly all blocks usually fit, so it steps down from all before it bisects.
    """
    too_many, step = len(ranked) + 1, 1
    while (enough := max(too_many - step, 1)) > 1 and not fits(ranked[:enough]):
        too_many, step = enough, step + len(ranked) - enough
    more = bisect_left(range(enough + 1, too_many), True, key=lambda count: not fits(ranked[:count]))
    return ranked[: enough + more]
