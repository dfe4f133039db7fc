"""Check the driver, TensorRT, the plugins, ONNX Runtime and a bundle, and give a remedy for each fault."""

import argparse
from functools import cache, partial
from pathlib import Path
from typing import get_args

from keyhop.options import BackendName


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, metavar="BUNDLE", help="also check it, and its engines"
    )
    parser.add_argument("--bundle", type=Path, metavar="DIR", help="the same as BUNDLE")
    parser.add_argument(
        "--backend",
        choices=get_args(BackendName),
        default="auto",
        help="fail unless this one works (default: any)",
    )


def run(parsed: argparse.Namespace) -> int:
    from keyhop.bundle import Bundle
    from keyhop.doctor import examine, usable_backends

    folder = parsed.folder or parsed.bundle
    findings = []
    for finding in examine(cache(partial(Bundle.open, folder)) if folder else None):
        print(f"{'ok' if finding.sound else 'NO':4}{finding.subject:15}{finding.text}", flush=True)
        findings.append(finding)
    usable = usable_backends(findings)
    print(f"\nBackends that work: {', '.join(usable) or 'none'}")
    return int(not usable if parsed.backend == "auto" else parsed.backend not in usable)
