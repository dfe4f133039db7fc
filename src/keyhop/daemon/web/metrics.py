"""Prometheus metrics, read from the cameras and sinks at each scrape. A removed camera leaves none behind."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from operator import attrgetter
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from keyhop.daemon.service import Service
from keyhop.daemon.status import LATENCY_BUCKETS, Status
from keyhop.daemon.web.reports import COUNTERS

OF_CAMERAS = [
    *((Counter, name, meaning, attrgetter(name)) for name, meaning in COUNTERS.items()),
    (Gauge, "connected", "Whether video is coming.", attrgetter("connected")),
    (Gauge, "degraded", "Whether the detector has not run for longer than max_gap.", attrgetter("degraded")),
    (Gauge, "detector_age_seconds", "Since the last frame that the detector saw.", Status.detector_age),
    (Gauge, "view_moving", "Whether zone and line events are paused.", attrgetter("view_moving")),
    (Gauge, "nvdec", "Whether NVDEC decoded the last frame.", lambda status: status.decoder == "nvdec"),
]
OF_SINKS = [
    (Gauge, "up", "Whether the last attempt worked.", lambda sink: not sink.fault),
    (Gauge, "waiting_events", "Events not yet delivered.", attrgetter("waiting")),
    (Counter, "delivered_events", "Events delivered.", attrgetter("delivered")),
    (Counter, "lost_events", "Events that left the full queue undelivered.", attrgetter("lost")),
    (Counter, "dropped_results", "Results that the sink could not take.", attrgetter("results_dropped")),
]


class _Collector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        statuses = {name: camera.status for name, camera in service.cameras.items()}
        yield from _families("camera", OF_CAMERAS, statuses)
        yield from _families("sink", OF_SINKS, service.sinks.deliveries)
        latency = HistogramMetricFamily(
            "keyhop_camera_latency_seconds", "Packet to result.", labels=["camera"]
        )
        bounds = [*map(str, LATENCY_BUCKETS), "+Inf"]
        for name, status in statuses.items():
            buckets = list(zip(bounds, accumulate(status.latency_counts), strict=True))
            latency.add_metric([name], buckets, status.latency_sum)
        yield latency
        yield Gauge("keyhop_config_ok", "Whether the last reload worked.", not service.config_fault)
        yield Gauge("keyhop_store_ok", "Whether events can be written.", not service.store.fault)
        yield Counter(
            "keyhop_unwritten_events", "Events lost to a failed disk.", service.store.unwritten_lost
        )
        if model := service.model:
            yield InfoMetricFamily("keyhop_model", "What runs.", {"bundle": model.id, "device": model.device})
            yield Counter("keyhop_detector_batches", "Batches that the detector ran.", model.queue.runs)
            yield Counter("keyhop_detector_pictures", "Pictures in those batches.", model.queue.items)


def _families(label: str, table: list[Any], members: Mapping[str, Any]) -> Iterator[Metric]:
    for kind, name, meaning, read in table:
        family = kind(f"keyhop_{label}_{name}", meaning, labels=[label])
        for member_name, member in members.items():
            family.add_metric([member_name], read(member))
        yield family


def make_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(service))
    return registry
