"""What the API says of the daemon. Each field is chosen here, so that no credential can come along."""

from typing import Literal

from pydantic import BaseModel, Field

from keyhop.daemon.camera import Camera
from keyhop.daemon.service import Service
from keyhop.daemon.status import Recent, State
from keyhop.options import DecoderName, Mode

COUNTERS = {
    "frames": "Frames that came.",
    "results": "Frames that were answered.",
    "shed": "Frames that got no result, for want of time.",
    "detector_runs": "Runs of the detector.",
    "late": "Key frames that the detector answered after their deadline.",
    "stretched": "Intervals between key frames that overload made longer.",
    "failures": "Connections that failed or ended.",
}


class CameraReport(BaseModel):
    name: str
    source: str = Field(description="Without credentials, path or query.")
    state: State
    fault: str | None
    degraded: bool = Field(description="The detector has not run for longer than max_gap.")
    detector_age: float
    max_gap: float
    view_moving: bool
    mode: Mode
    decoder: DecoderName | None = Field(description="What really decoded the last frame.")
    classes: list[str]
    threshold: float
    zones: dict[str, list[list[float]]]
    lines: dict[str, list[list[float]]]
    removable: bool = Field(description="It was added through the API.")
    counts: dict[str, int] = Field(description=" ".join(f"{name}: {each}" for name, each in COUNTERS.items()))
    recent: Recent


class SinkReport(BaseModel):
    fault: str | None
    waiting: int
    lost: int


class Health(BaseModel):
    """A caller without the token gets only the status."""

    status: Literal["starting", "ok", "degraded", "stopping"]
    bundle: str | None = None
    device: str | None = None
    config_fault: str | None = None
    store_fault: str | None = None
    cameras: dict[str, CameraReport] = {}
    sinks: dict[str, SinkReport] = {}


def camera_report(service: Service, camera: Camera) -> CameraReport:
    status = camera.status
    return CameraReport(
        name=camera.name,
        source=camera.config.shown(),
        state=status.state,
        fault=status.fault or status.frame_fault,
        degraded=status.degraded,
        detector_age=round(status.detector_age(), 3),
        view_moving=status.view_moving,
        mode=camera.mode,
        decoder=status.decoder,
        removable=camera.name not in service.config.cameras,
        counts={name: getattr(status, name) for name in COUNTERS},
        recent=status.recent(),
        **camera.config.model_dump(include={"max_gap", "classes", "threshold", "zones", "lines"}),
    )


def health(service: Service) -> Health:
    if not (model := service.model):
        return Health(status="starting")
    cameras = {name: camera_report(service, camera) for name, camera in service.cameras.items()}
    sinks = {
        name: SinkReport(fault=each.fault, waiting=each.waiting, lost=each.lost)
        for name, each in service.sinks.deliveries.items()
    }
    faults = [service.config_fault, service.store.fault, *(each.fault for each in sinks.values())]
    unwell = any(faults) or any(each.state in ("degraded", "offline") for each in cameras.values())
    return Health(
        status="stopping" if service.stopping else "degraded" if unwell else "ok",
        bundle=model.id,
        device=model.device,
        config_fault=service.config_fault,
        store_fault=service.store.fault,
        cameras=cameras,
        sinks=sinks,
    )
