"""Short takes kept in memory, on which many candidate models can be tried quickly."""

from dataclasses import dataclass, field, replace
from typing import Any

import av
import numpy as np

from keyhop.backends import Backend, DeviceTensor
from keyhop.backends.wrapper import BackendWrapper
from keyhop.bundle import Bundle
from keyhop.calibration.changes import drift
from keyhop.options import Mode
from keyhop.runtime.modes import make_stream, steady_options
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size, View

TAKE_FRAMES: dict[Mode, int] = {"fast": 8, "accurate": 4, "frame": 1}

Recording = list[dict[str, np.ndarray]]


@dataclass
class Take:
    """A few frames in a row, prepared for one mode. In fast mode the first is the key frame."""

    mode: Mode
    steps: list[tuple[Frame, Any]] = field(default_factory=list)

    def add(self, frame: Frame, prepared: Any, size: Size) -> None:
        """The frame is kept at the network's size, however large the video."""
        picture = av.VideoFrame.from_ndarray(frame.rgb(size), "rgb24")
        self.steps.append((replace(frame, view=View(size), picture=picture), prepared))

    def follow(self, backend: Backend, bundle: Bundle) -> list[Objects]:
        stream = make_stream(backend, bundle, steady_options(self.mode, TAKE_FRAMES[self.mode]))
        answers = [answer for step in self.steps for answer in stream.push(*step)]
        return [answer.objects for answer in (*answers, *stream.finish())]


class _Tap(BackendWrapper):
    """A backend that notes which graphs run. Given a `recording`, it runs no image that is in it."""

    def __init__(self, backend: Backend, recording: Recording | None = None) -> None:
        super().__init__(backend)
        self._recording = recording
        self._images = 0
        self.graphs: set[str] = set()

    def run(self, graph: str, **inputs: np.ndarray | DeviceTensor) -> dict[str, DeviceTensor]:
        self.graphs.add(graph)
        if self._recording is None or "image" not in inputs:
            return self._backend.run(graph, **inputs)
        if self._images == len(self._recording):
            outputs = self._backend.run(graph, **inputs)
            self._recording.append({name: self.fetch(tensor) for name, tensor in outputs.items()})
        self._images += 1
        return {name: self.upload(array) for name, array in self._recording[self._images - 1].items()}


@dataclass
class _Probe:
    take: Take
    truth: list[Objects]
    graphs: set[str]
    recording: Recording = field(default_factory=list)


class Probes:
    def __init__(self, takes: list[Take], exact: Backend, bundle: Bundle) -> None:
        self._bundle = bundle
        self._by_mode: dict[Mode, list[_Probe]] = {}
        for take in takes:
            tap = _Tap(exact)
            truth = take.follow(tap, bundle)
            if (truth[0].scores >= CONFIDENT).any():
                self._by_mode.setdefault(take.mode, []).append(_Probe(take, truth, tap.graphs))

    def __len__(self) -> int:
        return sum(map(len, self._by_mode.values()))

    def reach(self, graph: str) -> bool:
        return bool(self._running(graph))

    def drift(self, backend: Backend) -> float:
        """The mean of `changes.drift` from FP32's objects, in percent, in the mode where that is worst."""
        return max(self._mean_drift(backend, probes, reuse=False) for probes in self._by_mode.values())

    def drift_of(self, graph: str, backend: Backend, most_takes: int) -> float:
        """A quicker `drift`, for a backend that differs from FP32 in that one graph."""
        probes = self._running(graph)
        spread = np.linspace(0, len(probes) - 1, min(most_takes, len(probes))).astype(int)
        reuse = "image" not in self._bundle.manifest.graphs[graph].inputs
        return self._mean_drift(backend, [probes[position] for position in spread], reuse=reuse)

    def _running(self, graph: str) -> list[_Probe]:
        """Those of the first mode that runs the graph."""
        modes = (self._by_mode.get(mode, []) for mode in self._bundle.manifest.modes)
        return next(filter(None, ([each for each in probes if graph in each.graphs] for probes in modes)), [])

    def _mean_drift(self, backend: Backend, probes: list[_Probe], *, reuse: bool) -> float:
        drifts = []
        for probe in probes:
            followed = probe.take.follow(_Tap(backend, probe.recording if reuse else None), self._bundle)
            drifts.append(np.mean(list(map(drift, followed, probe.truth))))
        return 100 * float(np.mean(drifts))
