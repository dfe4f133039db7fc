"""The set of cameras and sinks, as the config and the API change it."""

import json
import logging
import os
import threading
import time
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from keyhop.daemon.camera import Camera
from keyhop.daemon.config import MOST_CAMERAS, CameraConfig, Config, read_config
from keyhop.daemon.config_values import Origin
from keyhop.daemon.model import Model
from keyhop.daemon.sinks import Sinks
from keyhop.daemon.store import EMPTY_SCENE, Store
from keyhop.errors import KeyhopError
from keyhop.files import fingerprint
from keyhop.settings import first_problem

log = logging.getLogger(__name__)

FIXED_SECTIONS = ("model", "http", "state")
CAMERAS_DRAIN_SECONDS, STORE_DRAIN_SECONDS, SINKS_DRAIN_SECONDS = 1.5, 1.0, 1.25


class ConflictError(KeyhopError):
    """A request that is well formed, but does not fit what is running."""


class Service:
    """`cameras` is replaced and never changed, so any thread can read it without the lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = read_config(path)
        self.config_fault: str | None = None
        self.model: Model | None = None
        self.cameras: dict[str, Camera] = {}
        self.store = Store(self.config.state.folder or _default_folder(path), self.config.state.events)
        self.sinks = Sinks(self.store)
        self.stopping = False
        self._added: dict[str, CameraConfig] = {}
        self._lock = threading.RLock()

    def start(self, model: Model) -> None:
        with self._lock:
            config = self._read(model)
            for name, stored in self.store.notes("camera").items():
                try:
                    self._added[name] = _checked(json.loads(stored), model)
                except KeyhopError as error:
                    log.error("%s, which was added through the API, is left out: %s", name, error)
            self._apply(config, model)
            self.model = model

    def reload(self) -> None:
        """All of the new config takes effect, or none of it."""
        with self._lock:
            model = self._running_model()
            try:
                self._apply(self._read(model), model)
            except Exception as error:
                known = isinstance(error, KeyhopError)
                self.config_fault = str(error) if known else f"{type(error).__name__}. Please report this."
                log.error("The old config stays. %s", self.config_fault)
                raise KeyhopError(self.config_fault) from None
            self.config_fault = None
            log.info("The config is reloaded.")

    def add(self, name: str, config: CameraConfig) -> Camera:
        with self._lock:
            model = self._running_model()
            if name in self.cameras:
                raise ConflictError("There is a camera of that name. Remove it, or choose another name.")
            if len(self.cameras) >= MOST_CAMERAS:
                raise ConflictError(f"There are {MOST_CAMERAS} cameras, which is the most. Remove one.")
            config = _checked(config.model_dump(exclude_defaults=True, exclude={"name"}), model)
            self.store.note("camera", name, config.model_dump_json(exclude_defaults=True))
            self._added[name] = config
            self._apply(self.config, model)
            return self.cameras[name]

    def remove(self, name: str) -> None:
        with self._lock:
            model = self._running_model()
            if name in self.config.cameras:
                raise ConflictError("That camera is in the config file. Remove it there.")
            self.store.note("camera", name, None)
            self._added.pop(name, None)
            self._apply(self.config, model)
            self.store.put(name, [], EMPTY_SCENE)

    def drain(self) -> None:
        """Answer what has come, and deliver what the sinks will take. The rest waits on disk."""
        self.stopping = True
        cameras, deliveries = self.cameras.values(), self.sinks.deliveries.values()
        for camera in cameras:
            camera.stop()
        end = time.monotonic() + CAMERAS_DRAIN_SECONDS
        for camera in cameras:
            camera.close(end - time.monotonic())
        if not self.store.flush(STORE_DRAIN_SECONDS):
            log.error("The last events could not be written.")
        for delivery in deliveries:
            delivery.stop(drain=True)
        end = time.monotonic() + SINKS_DRAIN_SECONDS
        for delivery in deliveries:
            delivery.join(end - time.monotonic())

    def _read(self, model: Model) -> Config:
        config = read_config(self.path, model.bundle)
        for section in FIXED_SECTIONS:
            if getattr(config, section) != getattr(self.config, section):
                raise KeyhopError(f"{self.path}: {section} has changed. Restart keyhop, or change it back.")
        return config

    def _running_model(self) -> Model:
        if self.model is None or self.stopping:
            raise ConflictError("keyhop is starting or stopping. Try again when /readyz answers 200.")
        return self.model

    def _apply(self, config: Config, model: Model) -> None:
        """A camera whose settings are the same is not touched."""
        # The file takes over a name for good, or the added camera would come back when it gave that up.
        for name in self._added.keys() & config.cameras.keys():
            self.store.note("camera", name, None)
            del self._added[name]
        self.sinks.configure(config.sinks)
        wanted = config.cameras | self._added
        kept = {name: camera for name, camera in self.cameras.items() if wanted.get(name) == camera.config}
        for name in self.cameras.keys() - kept.keys():
            self.cameras[name].close()
        cameras = {
            name: kept.get(name) or Camera(name, each, model, self.store, self.sinks)
            for name, each in wanted.items()
        }
        for name in cameras.keys() - kept.keys():
            cameras[name].start()
        self.cameras, self.config = cameras, config


def _checked(settings: dict, model: Model) -> CameraConfig:
    try:
        return CameraConfig.model_validate(settings, context=Origin(bundle=model.bundle))
    except ValidationError as error:
        raise KeyhopError(f"{first_problem(error)}.") from None


def _default_folder(config: Path) -> Path:
    """systemd names one. Otherwise each config file has its own, so that two daemons do not meet."""
    own = platformdirs.user_state_path("keyhop") / fingerprint(os.path.abspath(config))  # noqa: PTH100
    return Path(os.environ.get("STATE_DIRECTORY") or own)
