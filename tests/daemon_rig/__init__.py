"""Real servers on loopback, and a daemon in a process of its own, for the tests and the load benchmarks."""

import socket
import time

PATIENCE = 120
"""Seconds that any wait may take. It is generous, as it only ends a failed test."""

_held = []


def free_port():
    """It refuses connections until a server takes it, as one with SO_REUSEADDR can.

    It stays bound here, or the kernel could give it to another process while that server starts.
    """
    _held.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=PATIENCE):
    """The first true value of `condition()`."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"Not true after {seconds} seconds."
        time.sleep(0.1)
    return value
