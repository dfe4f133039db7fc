"""Run many cameras on one model, unattended, with events, metrics and a web page."""

import argparse
import signal
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG.yaml", help="as in runtime/keyhop.yaml")
    parser.add_argument(
        "--check", action="store_true", help="only check the config, and its classes if it names a bundle"
    )


def run(parsed: argparse.Namespace) -> int:
    if not parsed.check:
        # Before the slow imports, so that a stop that comes during them is as clean as any other.
        received: set[int] = set()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: received.add(number))
        from keyhop.daemon.process import serve

        serve(parsed.config, received)

    from keyhop.bundle import Bundle
    from keyhop.daemon.config import read_config

    config = read_config(parsed.config, needs_files=True)
    if config.model.bundle:
        read_config(parsed.config, Bundle.open(config.model.bundle))
    print(f"{parsed.config} is valid. Cameras: {len(config.cameras)}")
    return 0
