"""Export a model to a bundle of checked ONNX graphs, which runs without PyTorch."""

import argparse
import shutil
from pathlib import Path

from keyhop.cli.model_arguments import add_model_arguments, detector_settings
from keyhop.files import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: leave it in the cache")
    add_model_arguments(parser, runs=False)


def run(parsed: argparse.Namespace) -> int:
    from keyhop.bundle import require_replaceable
    from keyhop.export.cache import cached_bundle
    from keyhop.export.recipe import Recipe

    recipe = Recipe.of(parsed.model, parsed.size, parsed.weights, detector_settings(parsed))
    if parsed.output is None:
        print(cached_bundle(recipe).folder)
        return 0
    output = parsed.output.resolve()
    require_replaceable(output)
    with replacing(output) as draft:
        shutil.copytree(cached_bundle(recipe).folder, draft)
    print(parsed.output)
    return 0
