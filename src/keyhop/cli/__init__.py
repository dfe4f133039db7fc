"""The `keyhop` command. Each subcommand imports what it needs only when it runs."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence

from keyhop.cli import bench, build, calibrate, detect, doctor, eval, export, fit, serve, train
from keyhop.errors import KeyhopError
from keyhop.files import hide_url, refuse_url

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="keyhop", description="Detect objects in every frame of a video, running the detector on few."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (detect, serve, export, build, calibrate, fit, train, eval, bench, doctor):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)

    logging.basicConfig(format="keyhop: %(message)s")
    log = logging.getLogger("keyhop")
    log.setLevel(logging.INFO)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It reports harmless spare weights at length.
    try:
        parsed = _parse(parser, sys.argv[1:] if arguments is None else arguments)
        return int(parsed.run(parsed))
    except KeyhopError as error:
        log.error("%s", error)
        return 1
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """Only the inputs of `detect` may be URLs. They are hidden first, as argparse quotes what it rejects."""
    refuse_url(next(iter(arguments), ""))
    hidden = parser.parse_args([hide_url(argument) for argument in arguments])
    for name, values in vars(hidden).items():
        if not (hidden.run is detect.run and name == "inputs"):
            for value in values if isinstance(values, list) else [values]:
                refuse_url(str(value))
    return parser.parse_args(arguments)
