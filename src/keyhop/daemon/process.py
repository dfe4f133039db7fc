"""The daemon as a process: signals, the supervisor's watchdog, and the way out."""

import logging
import os
import signal
import socket
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from keyhop.daemon.model import Model
from keyhop.daemon.service import Service
from keyhop.daemon.web.server import start_server
from keyhop.errors import KeyhopError

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
SETTLED_SECONDS = 1.0
"""A config that has changed is read once it has been left alone for this long, and not while it is saved."""


def serve(path: Path, received: set[int]) -> NoReturn:
    """The caller's handlers add signals to `received`."""
    watch = _FileWatch(path)
    service = Service(path)
    server = start_server(service)
    log.info("Its state is in %s", service.store.path.parent)
    code = 1
    try:
        _supervise(service, server, watch, received)
        code = 0
    except KeyhopError as error:
        log.error("%s", error)
    except Exception:
        log.exception("keyhop failed. Please report this.")
    finally:
        _notify("STOPPING=1")
        service.drain()
        logging.shutdown()
        # Threads may be inside FFmpeg or the backend, where nothing can interrupt them.
        os._exit(code)


def _supervise(service: Service, server: threading.Thread, watch: "_FileWatch", received: set[int]) -> None:
    """Until a signal to stop. Whatever can be slow is done on another thread."""

    def start() -> None:
        service.start(model := Model.load(service.config.model))
        log.info("Ready, with %d cameras on %s", len(service.cameras), model.device)
        _notify("READY=1", wait=True)

    def reload() -> None:
        with suppress(KeyhopError):  # It has been logged, and health reports it.
            service.reload()

    chores = ThreadPoolExecutor(1, thread_name_prefix="keyhop-chores")
    chore: Future[None] = chores.submit(start)
    while not received - {signal.SIGHUP}:
        if chore.done():
            chore.result()
            if watch.has_changed() or signal.SIGHUP in received:
                received.discard(signal.SIGHUP)
                chore = chores.submit(reload)
        if service.model and (fault := service.model.fault):
            raise KeyhopError(f"The backend failed: {fault}. keyhop ends, so that it can be restarted.")
        if not server.is_alive():
            raise KeyhopError("The HTTP server failed. keyhop ends, so that it can be restarted.")
        for camera in service.cameras.values():
            camera.report_health()
        _notify("WATCHDOG=1")
        time.sleep(TICK_SECONDS)


class _FileWatch:
    """By polling, which also sees an editor's rename and Kubernetes' swap of a link."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read = self._seen = self._version()
        self._seen_at = 0.0

    def has_changed(self) -> bool:
        if (version := self._version()) != self._seen:
            self._seen, self._seen_at = version, time.monotonic()
        if version == self._read or time.monotonic() - self._seen_at < SETTLED_SECONDS:
            return False
        self._read = version
        return True

    def _version(self) -> object:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns


def _notify(message: str, *, wait: bool = False) -> None:
    """systemd's sd_notify protocol. Without `wait`, a message that finds its queue full is dropped."""
    flags = 0 if wait else socket.MSG_DONTWAIT
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.sendto(message.encode(), flags, address.replace("@", "\0", address[0] == "@"))
