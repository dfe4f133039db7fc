"""Train MMNet on unlabelled video, against the detector's own output. Run it again to resume."""

import argparse
import logging
from pathlib import Path

from keyhop.cli.model_arguments import add_model_arguments, model_choice
from keyhop.errors import KeyhopError, require_extra
from keyhop.files import refuse_overwriting, require_writable
from keyhop.options import SHIPPED_WEIGHTS, FitOptions

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("videos", nargs="+", type=Path, metavar="VIDEO")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("mmnet.safetensors"),
        metavar="FILE",
        help="default %(default)s",
    )
    add("--steps", type=int, default=FitOptions.steps, metavar="N", help="default %(default)s")
    add(
        "--frames",
        type=int,
        default=FitOptions.frames,
        metavar="N",
        help="the most to use of each video (default %(default)s)",
    )
    add("--from-scratch", action="store_true", help="start untrained, not from --weights or the shipped ones")
    add("--seed", type=int, default=FitOptions.seed, metavar="N")
    add_model_arguments(parser)


def run(parsed: argparse.Namespace) -> int:
    require_extra("export", "keyhop fit", "torch", "safetensors")
    from keyhop.pipeline import Pipeline
    from keyhop.video.reader import probe

    start = None if parsed.from_scratch else parsed.weights or SHIPPED_WEIGHTS
    options = FitOptions(parsed.steps, parsed.frames, parsed.seed, start)
    refuse_overwriting([*parsed.videos, *filter(None, [start])], [parsed.output])
    if parsed.output.suffix != ".safetensors":
        raise KeyhopError(f"Weights cannot be written to {parsed.output}. Name a .safetensors file.")
    for video in parsed.videos:
        probe(video)
    require_writable(parsed.output)

    from keyhop.training.fit import fit

    # Only the bundle's detector is used, at its best. The weights are where training starts.
    parsed.weights, parsed.precision = None, parsed.precision or "fp32"
    pipeline = Pipeline(**model_choice(parsed))
    log.info("The detector runs on %s", pipeline.device)
    agreement = fit(pipeline, parsed.videos, parsed.output, options)
    print("Agreement with the detector on held-back frames (F1, in percent):")
    print(f"  {'':18}{'IoU 0.5':>9}{'0.5:0.95':>10}")
    for name, (loose, strict) in agreement.items():
        print(f"  {name:18}{loose:9.1f}{strict:10.1f}")
    *_, (_, before), (_, after) = agreement.values()
    print(f"Gain: {after - before:+.1f} points at 0.5:0.95.")
    if after <= before:
        print("That is no better than before. Keep your present weights, or fit on more video.")
    print(f"Wrote {parsed.output}. Use it with: keyhop detect VIDEO --weights {parsed.output}")
    return 0
