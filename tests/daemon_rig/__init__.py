"""Real servers on loopback, and a daemon in a process of its own, for the tests and the load benchmarks."""

import socket
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=60):
    """The first true value of `condition()`. The limit is generous, as it only ends a failed test."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"Not true after {seconds} seconds."
        time.sleep(0.1)
    return value
