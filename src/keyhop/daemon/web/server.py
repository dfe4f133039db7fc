"""Listening, on a thread of its own."""

import logging
import socket
import threading

import uvicorn

from keyhop.daemon.service import Service
from keyhop.daemon.web.api import make_app
from keyhop.errors import KeyhopError

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 256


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
        ws="none",
        limit_concurrency=MOST_CONNECTIONS,
    )
    thread = threading.Thread(
        target=uvicorn.Server(config).run, args=[[listener]], name="keyhop-http", daemon=True
    )
    thread.start()
    log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
    return thread
