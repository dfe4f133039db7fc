"""What a preset's temporal mode costs beside its own per-frame detector. It needs neither av nor pydantic."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keyhop.backends.pytorch import TorchBackend
from keyhop.models.presets.sources import preset_layout, preset_sources
from keyhop.models.presets.store import seeded_preset
from keyhop.options import Mode, Precision
from keyhop.preset_config import PresetConfig
from keyhop.runtime.preset_graphs import KEY_INTERVAL, PresetGraphs
from keyhop.runtime.supports import Support
from keyhop.video.motion import Motion

PAPER_COSTS = {"mmnet": 1 / 3, "tsfa": 125 / 53}
"""From MMNet's abstract ("3x faster" than R-FCN), and the milliseconds in TSFA's Table 2."""


@dataclass(frozen=True)
class PresetLatency:
    device: str
    mode: Mode
    frame_ms: float
    mode_ms: float
    paper_cost: float

    @property
    def cost(self) -> float:
        """As a multiple of frame mode's."""
        return self.mode_ms / self.frame_ms


def time_preset(
    config: PresetConfig, image: np.ndarray, motion: Motion, place: str, precision: Precision, rounds: int
) -> PresetLatency:
    """Medians, on seeded random weights. Transfers and NMS count. Decoding and measuring motion do not."""
    backend = TorchBackend(preset_sources(seeded_preset(config)), place, precision)
    layout = preset_layout(config)
    # Random weights score low, and the last NMS must still get its boxes.
    graphs = PresetGraphs(backend, layout, weakest=0)
    times: dict[str, list[float]] = defaultdict(list)

    def timed(work: Callable[..., Any], *arguments: Any) -> Any:
        started = time.perf_counter()
        result = work(*arguments)
        backend.wait()
        times[work.__name__].append(1000 * (time.perf_counter() - started))
        return result

    # The modes take turns, so that other work on the machine slows both alike.
    for _ in range(1 + rounds):
        timed(graphs.detect_still, image)
        if config.architecture == "mmnet":
            timed(graphs.advance, timed(graphs.remember, image)[1], motion)
        else:
            entry = timed(graphs.extract, image)
            timed(graphs.motion_iou, entry, entry)
            timed(graphs.detect, entry, [Support(entry, 0, [], [])] * 2 * config.reach)
    medians = {name: float(np.median(each[1:])) for name, each in times.items()}
    frame_ms = medians.pop("detect_still")
    shares = {"remember": 1 / KEY_INTERVAL, "advance": 1 - 1 / KEY_INTERVAL}
    mode_ms = sum(shares.get(name, 1) * spent for name, spent in medians.items())
    return PresetLatency(backend.device, layout.modes[0], frame_ms, mode_ms, PAPER_COSTS[config.architecture])
