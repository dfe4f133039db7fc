"""Watching the tensors inside each graph while the real runtime drives it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keyhop.backends import DeviceTensor
from keyhop.backends.onnx_runtime import Model, OnnxRuntimeBackend
from keyhop.graph_edits.half import ARITHMETIC, HEAVY, SAFE_MAGNITUDE, half_nodes
from keyhop.graph_edits.int8 import LEVELS, measured_tensors

SAMPLE_STEP = 17
"""A prime, so that the samples fall on every row and column."""
# A float's leading bits make a logarithmic histogram, with 16 bins to an octave and no range to guess.
_DROPPED_BITS = 19
_BIN_MIDDLES = ((np.arange(0xFF << 4, dtype=np.uint32) << _DROPPED_BITS) | 1 << _DROPPED_BITS - 1).view(
    np.float32
)


class RangeWatcher(OnnxRuntimeBackend):
    """An FP32 backend that keeps each tensor's peak, and with `histograms` what INT8 needs too."""

    def __init__(
        self,
        path_of: Callable[[str], Path],
        *,
        histograms: bool,
        cuda: bool = False,
        heavy: Sequence[str] = ("detector",),
        unwatched: Collection[str] = (),
    ) -> None:
        self._peaks: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._counts: dict[str, dict[str, np.ndarray]] = defaultdict(dict)

        def load(graph: str) -> Model:
            return path_of(graph) if graph in unwatched else _instrumented(path_of(graph), histograms)

        super().__init__(load, "fp32", cuda=cuda, heavy=heavy)

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        outputs = super().run(graph, **inputs)
        peaks, counts = self._peaks[graph], self._counts[graph]
        for name in [name for name in outputs if "|" in name]:
            tensor, _, kind = name.rpartition("|")
            magnitudes = np.abs(self.fetch(outputs.pop(name)))
            if kind == "Slice":
                bins = np.bincount(magnitudes.view(np.uint32) >> _DROPPED_BITS, minlength=1 << 12)
                counts[tensor] = counts.get(tensor, 0) + bins[: len(_BIN_MIDDLES)]
            else:
                peaks[tensor] = max(peaks[tensor], float(magnitudes))
        return outputs

    def large_tensors(self, graph: str) -> list[str]:
        return sorted(name for name, peak in self._peaks[graph].items() if peak > SAFE_MAGNITUDE)

    def int8_ranges(self, graph: str) -> dict[str, float]:
        return {
            name: best_range(counts, self._peaks[graph][name]) for name, counts in self._counts[graph].items()
        }


def best_range(counts: np.ndarray, peak: float) -> float:
    """The range that costs least in squared error, between rounding all values and clipping the largest."""
    values, counts = _BIN_MIDDLES[counts > 0].astype(float), counts[counts > 0]
    ranges = peak * np.geomspace(1 / 16, 1, 65)[:, None]
    rounding = np.minimum(values**2, (ranges / LEVELS) ** 2 / 12)
    return float(ranges[(np.maximum(np.maximum(values - ranges, 0) ** 2, rounding) @ counts).argmin(), 0])


def _instrumented(path: Path, histograms: bool) -> bytes:
    """The graph, with more outputs named "tensor|what"."""
    model = onnx.load(path)
    graph = model.graph
    sampled = measured_tensors(graph) if histograms else set()
    weights = {each.name for each in graph.initializer}
    computing = [node for node in half_nodes(graph) if node.op_type in HEAVY | ARITHMETIC]
    watched = ({name for node in computing for name in (*node.input, *node.output)} - weights) | sampled
    for name, value in {"flat": -1, "start": 0, "end": 1 << 40, "step": SAMPLE_STEP}.items():
        graph.initializer.append(numpy_helper.from_array(np.array([value], np.int64), f"watch/{name}"))

    def output(tensor: str, operator: str, inputs: list[str], **attributes: int) -> None:
        graph.node.append(helper.make_node(operator, inputs, [f"{tensor}|{operator}"], **attributes))  # type: ignore[arg-type]
        graph.output.append(
            helper.make_tensor_value_info(f"{tensor}|{operator}", onnx.TensorProto.FLOAT, None)
        )

    for tensor in sorted(watched - {""}):
        output(tensor, "ReduceMax", [tensor], keepdims=0)
        output(tensor, "ReduceMin", [tensor], keepdims=0)
        if tensor in sampled:
            graph.node.append(helper.make_node("Reshape", [tensor, "watch/flat"], [f"{tensor}/flat"]))
            output(
                tensor, "Slice", [f"{tensor}/flat", "watch/start", "watch/end", "watch/start", "watch/step"]
            )
    return model.SerializeToString()
