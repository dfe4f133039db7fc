"""The routes."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from keyhop.daemon.camera import Camera, Sight
from keyhop.daemon.config import CameraConfig
from keyhop.daemon.config_values import Name
from keyhop.daemon.service import ConflictError, Service
from keyhop.daemon.store import Store
from keyhop.daemon.web.guard import Guard
from keyhop.daemon.web.metrics import make_registry
from keyhop.daemon.web.pictures import jpeg
from keyhop.daemon.web.reports import CameraReport, Health, camera_report, health
from keyhop.errors import KeyhopError
from keyhop.settings import describe_problem

PAGE = Path(__file__).parent / "page"
POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 10

# The guard checks the token. This only puts it into the OpenAPI description.
routes = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))])


class NewCamera(CameraConfig, frozen=True):
    name: Name


async def _service(request: Request) -> Service:
    return request.app.state.service


Running = Annotated[Service, Depends(_service)]


async def _camera(name: str, service: Running) -> Camera:
    if camera := service.cameras.get(name):
        return camera
    raise HTTPException(404, "There is no camera of that name.")


Named = Annotated[Camera, Depends(_camera)]


async def _sight(camera: Named) -> Sight:
    if sight := camera.latest:
        return sight
    raise HTTPException(503, "The camera has given no result yet.")


Latest = Annotated[Sight, Depends(_sight)]
Width = Annotated[int | None, Query(ge=16, le=8192)]


@routes.get("/healthz", response_model_exclude_unset=True)
async def get_health(request: Request, service: Running) -> Health:
    """Answers 200 while the process works, whatever its cameras do: a restart would not mend those."""
    report = health(service)
    return report if request.scope["trusted"] else Health(status=report.status)


@routes.get("/readyz", responses={503: {"description": "Starting or stopping"}})
async def get_readiness(service: Running, response: Response) -> dict[str, bool]:
    """Answers 200 once the model is loaded and the cameras are started."""
    ready = service.model is not None and not service.stopping
    response.status_code = 200 if ready else 503
    return {"ready": ready}


@routes.get("/metrics", response_class=Response)
def get_metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@routes.get("/api/cameras")
async def list_cameras(service: Running) -> list[CameraReport]:
    return list(health(service).cameras.values())


@routes.post("/api/cameras", status_code=201)
def add_camera(camera: NewCamera, service: Running) -> CameraReport:
    """It is kept across restarts. It cannot be a file, and cannot read the environment."""
    return camera_report(service, service.add(camera.name, camera))


@routes.get("/api/cameras/{name:path}")
async def get_camera(camera: Named, service: Running) -> CameraReport:
    return camera_report(service, camera)


@routes.delete("/api/cameras/{name:path}", status_code=204)
def remove_camera(camera: Named, service: Running) -> None:
    """Only one that was added through the API."""
    service.remove(camera.name)


@routes.post("/api/reload", status_code=204)
def reload_config(service: Running) -> None:
    service.reload()


@routes.get(
    "/api/snapshots/{name:path}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}
)
def get_snapshot(sight: Latest, width: Width = None, boxes: bool = False) -> Response:
    """The latest frame that has a result. X-Frame-Time says when that came."""
    headers = {"X-Frame-Time": sight.facts["utc"]}
    return Response(jpeg(sight, width, boxes=boxes), media_type="image/jpeg", headers=headers)


@routes.get("/api/results/{name:path}", response_model=None, responses={204: {"description": "Nothing new"}})
def get_result(sight: Latest, width: Width = None, unless_frame: int | None = None) -> Response:
    """The latest result. With a width, it has its picture as a data URL."""
    if sight.result.frame == unless_frame:
        return Response(status_code=204)
    picture = (
        {"picture": f"data:image/jpeg;base64,{base64.b64encode(jpeg(sight, width)).decode()}"}
        if width
        else {}
    )
    return JSONResponse(sight.record() | picture)


@routes.get("/api/events")
def list_events(
    service: Running, camera: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> list[dict[str, Any]]:
    """Newest first."""
    return [json.loads(event.body) for event in service.store.latest(limit, camera)]


@routes.get("/api/events/stream", response_class=StreamingResponse)
async def stream_events(
    service: Running,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
    recent: Annotated[int, Query(ge=0, le=1000, description="Begin with this many past events.")] = 0,
) -> StreamingResponse:
    """Server-sent events. Last-Event-ID resumes where a connection ended."""
    newest = service.store.newest
    start = newest - recent if last_event_id is None else min(last_event_id, newest)
    return StreamingResponse(_follow(service.store, start), media_type="text/event-stream")


async def _follow(store: Store, number: int) -> AsyncIterator[str]:
    """A listener is only a place in the store, so a slow one costs nothing."""
    spoke_at = -HEARTBEAT_SECONDS - 1.0
    while True:
        if number < store.newest and (events := await asyncio.to_thread(store.after, number, 100)):
            number = events[-1].number
            yield "".join(f"id: {event.number}\ndata: {event.body}\n\n" for event in events)
        elif time.monotonic() - spoke_at > HEARTBEAT_SECONDS:
            spoke_at = time.monotonic()
            yield ": keyhop\n\n"
        else:
            await asyncio.sleep(POLL_SECONDS)


def _refuse(_: Request, error: Exception) -> Response:
    """FastAPI's own answer to a bad request quotes it, password and all."""
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": f"{describe_problem(error.errors()[0]).removeprefix('body.')}."}, 422)
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, ConflictError) else 422)


def make_app(service: Service) -> FastAPI:
    # The interactive docs would load their scripts from the internet.
    app = FastAPI(title="keyhop", version="1", docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service, app.state.registry = service, make_registry(service)
    app.include_router(routes)
    app.get("/", include_in_schema=False)(lambda: FileResponse(PAGE / "index.html"))
    app.mount("/page", StaticFiles(directory=PAGE))
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(KeyhopError, _refuse)
    app.add_middleware(Guard, token=service.config.http.token)
    return app
