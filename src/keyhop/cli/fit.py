"""Train a mode on unlabelled video, against the detector's own output. Run it again to resume."""

import argparse
import logging
from pathlib import Path

from keyhop.cli.model_arguments import add_model_arguments, detector_settings, model_choice
from keyhop.errors import KeyhopError, require_extra
from keyhop.options import DEFAULT_REACH, SHIPPED_TSFA_WEIGHTS, FitOptions

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("videos", nargs="+", type=Path, metavar="VIDEO")
    add(
        "--mode",
        choices=("fast", "accurate"),
        default="fast",
        help="whose network: MMNet's (default) or TSFA's",
    )
    add("-o", "--output", type=Path, metavar="FILE", help="default mmnet.safetensors or tsfa.safetensors")
    add("--steps", type=int, default=FitOptions.steps, metavar="N", help="default %(default)s")
    add(
        "--frames",
        type=int,
        default=FitOptions.frames,
        metavar="N",
        help="the most to use of each video (default %(default)s)",
    )
    add("--from-scratch", action="store_true", help="start untrained, not from --weights or the shipped ones")
    add(
        "--reach", type=int, metavar="K", help=f"TSFA's support frames on each side (default {DEFAULT_REACH})"
    )
    add("--seed", type=int, default=FitOptions.seed, metavar="N")
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    require_extra("export", "keyhop fit", "torch", "safetensors")
    from keyhop.export.recipe import Recipe
    from keyhop.training.checks import NOT_FOR_PRESETS, check_files

    options = FitOptions(parsed.steps, parsed.frames, parsed.seed, parsed.from_scratch, parsed.reach)
    recipe = Recipe.of(parsed.model, parsed.size, parsed.weights, detector_settings(parsed))
    accurate = parsed.mode == "accurate"
    if recipe.preset:
        raise KeyhopError(NOT_FOR_PRESETS)
    if accurate and (parsed.bundle or parsed.precision or parsed.backend != "auto"):
        raise KeyhopError(
            "Accurate mode trains through the detector in PyTorch. Choose it with --model alone."
        )
    if parsed.reach and not accurate:
        raise KeyhopError("--reach belongs to accurate mode. Add --mode accurate.")
    output = parsed.output or Path("tsfa.safetensors" if accurate else "mmnet.safetensors")
    start = (recipe.tsfa_weights or SHIPPED_TSFA_WEIGHTS) if accurate else recipe.weights
    check_files(parsed.videos, [] if options.from_scratch else [start, *(parsed.weights or [])], output)

    if accurate:
        from keyhop.training.tsfa.fit import fit_tsfa

        agreement = fit_tsfa(recipe, parsed.videos, output, options)
    else:
        from keyhop.pipeline import Pipeline
        from keyhop.training.fit import fit

        # Only the bundle's detector is used, at its best. The weights are where training starts.
        parsed.weights, parsed.precision = None, parsed.precision or "fp32"
        pipeline = Pipeline(**model_choice(parsed))
        log.info("The detector runs on %s", pipeline.device)
        agreement = fit(pipeline, recipe.weights, parsed.videos, output, options)
    print("Agreement with the detector on held-back frames (F1, in percent):")
    print(f"  {'':18}{'IoU 0.5':>9}{'0.5:0.95':>10}")
    for name, (loose, strict) in agreement.items():
        print(f"  {name:18}{loose:9.1f}{strict:10.1f}")
    *_, (_, before), (_, after) = agreement.values()
    print(f"Gain: {after - before:+.1f} points at 0.5:0.95.")
    if after <= before:
        print("That is no better than before. Keep your present weights, or fit on more video.")
    print(
        f"Wrote {output}. Use it with: keyhop detect VIDEO{' --mode accurate' * accurate} --weights {output}"
    )
    return 0
