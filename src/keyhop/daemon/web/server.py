"""Listening, on a thread of its own."""

import asyncio
import logging
import socket
import threading

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from keyhop.daemon.service import Service
from keyhop.daemon.web.api import make_app
from keyhop.errors import KeyhopError

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 256
REQUEST_SECONDS = 5


class _Impatient(H11Protocol):
    """uvicorn times only the wait for a second request, so silent connections would shut out the probes."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(REQUEST_SECONDS, lambda: None if self.cycle else transport.close())


def start_server(service: Service) -> threading.Thread:
    host, port = service.config.http.host, service.config.http.port
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise KeyhopError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Set http.host and http.port."
        ) from error
    config = uvicorn.Config(
        make_app(service),
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        lifespan="off",
        http=_Impatient,
        ws="none",
        limit_concurrency=MOST_CONNECTIONS,
    )
    thread = threading.Thread(
        target=uvicorn.Server(config).run, args=[[listener]], name="keyhop-http", daemon=True
    )
    thread.start()
    log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
    return thread
