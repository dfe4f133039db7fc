"""Train one of the papers' models on labelled video. Run it again to resume."""

import argparse
import shlex
from pathlib import Path

from keyhop.errors import KeyhopError, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "config",
        type=Path,
        metavar="CONFIG",
        help="a YAML file, or a paper's recipe: mmnet-r101 or tsfa-r101",
    )
    add(
        "--data",
        type=Path,
        metavar="DIR",
        help="where the config's data paths start (default: its own folder)",
    )
    add("-o", "--output", type=Path, metavar="DIR", help="the model folder to write (default: NAME-model)")
    add("--steps", type=int, metavar="N", help="train each stage for this many steps, as a trial")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--check", action="store_true", help="only check the config, the labels and the footage")
    only("--show", action="store_true", help="only print the config, to copy and edit")


def run(parsed: argparse.Namespace) -> int:
    from keyhop.labels.text import read_text
    from keyhop.training.supervised.recipe import MOST_STEPS, find_recipe, read_recipe

    path = find_recipe(parsed.config)
    if parsed.show:
        print(read_text(path), end="")
        return 0
    recipe = read_recipe(path, parsed.data)
    if parsed.steps is not None:
        if not 1 <= parsed.steps <= MOST_STEPS:
            raise KeyhopError(f"--steps is {parsed.steps}. Give 1 to {MOST_STEPS:,}.")
        for stage in recipe.stages:
            stage.steps = parsed.steps
    require_extra("export,train", "keyhop train", "torch", "safetensors", "accelerate", "timm", "torchvision")
    from keyhop.training.supervised.run import load_data, train

    if parsed.check:
        config, data = load_data(recipe)
        print(f"The labels match their footage. The model's are: {', '.join(config.labels)}.")
        for number, clips in enumerate(data, 1):
            print(f"Stage {number}: {clips.steps} steps, with {len(clips)} clips in an epoch.")
        return 0
    output = parsed.output or recipe.output or Path(f"{path.stem}-model")
    if train(recipe, output):
        print(f"Wrote {output}. Use it with: keyhop detect VIDEO --model {shlex.quote(str(output))}")
    return 0
