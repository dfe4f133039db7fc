"""Score results against labels: COCO AP, the ImageNet VID protocol, and HOTA and IDF1 for tracks."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "results", nargs="+", type=Path, metavar="RESULTS", help="from keyhop detect: NAME.jsonl, or a folder"
    )
    add(
        "--labels",
        type=Path,
        required=True,
        metavar="FILE|DIR",
        help="MOTChallenge, ImageNet VID, COCO-style JSON or NAME.box.csv",
    )
    add(
        "--rename",
        type=_rename,
        action="append",
        default=[],
        metavar="DETECTED=LABELLED",
        help="score one label as another, such as cow=cattle (may be repeated)",
    )
    add("--vid", action="store_true", help="add the ImageNet VID protocol for labels in another format")
    add("--json", action="store_true", help="print JSON, not tables")


def run(parsed: argparse.Namespace) -> int:
    from keyhop.evaluation.scoring import describe, score

    report = score(parsed.results, parsed.labels, renames=dict(parsed.rename), with_vid=parsed.vid)
    print(json.dumps(report, indent=2) if parsed.json else describe(report))
    return 0


def _rename(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old.strip() and new.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not two labels in the form cow=cattle")
    return old, new
