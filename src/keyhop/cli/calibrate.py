"""Make an INT8 or FP16 bundle from your own video, and refuse it if it loses too much."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from keyhop.cli.model_arguments import add_model_arguments, detector_settings
from keyhop.errors import KeyhopError, require_extra
from keyhop.files import replacing
from keyhop.tables import markdown

if TYPE_CHECKING:
    from keyhop.calibration.calibrate import Report
    from keyhop.calibration.recipe import CalibrationRecipe
    from keyhop.calibration.verdict import Tally


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("videos", nargs="+", type=Path, metavar="VIDEO", help="footage like that which the bundle will see")
    add("-o", "--output", type=Path, required=True, metavar="BUNDLE")
    add("--precision", choices=("int8", "fp16"), help="default int8")
    add(
        "--budget",
        type=float,
        metavar="PERCENT",
        help="the most of any clip's objects that may change (default 5)",
    )
    add(
        "--recipe",
        type=Path,
        metavar="FILE.yaml",
        help="these and further settings, as in calibration/recipes",
    )
    add("--backend", choices=("auto", "cpu", "cuda"), default="auto", help="where ONNX Runtime runs")
    add("--json", action="store_true", help="print JSON, not tables")
    add_model_arguments(parser, runs=False).add_argument(
        "--bundle", type=Path, metavar="DIR", help="the bundle to start from"
    )


def run(parsed: argparse.Namespace) -> int:
    require_extra("cpu", "keyhop calibrate", "onnxruntime")
    from keyhop.bundle import require_replaceable
    from keyhop.calibration.calibrate import calibrate
    from keyhop.pipeline import find_bundle
    from keyhop.video.reader import probe

    recipe = _recipe(parsed)
    # A clip that is named twice must not count as twice the evidence.
    videos = list({video.resolve(): video for video in parsed.videos}.values())
    for video in videos:
        probe(video)
    output = parsed.output.resolve()
    require_replaceable(output)
    with replacing(output) as draft:
        source = find_bundle(
            parsed.bundle, parsed.model, parsed.size, parsed.weights, settings=detector_settings(parsed)
        )
        report = calibrate(source, videos, recipe, parsed.backend, draft)
        objection = report.objection(recipe)
        print(
            json.dumps({**asdict(report), "refused": objection}, indent=2) if parsed.json else _text(report)
        )
        if objection:
            raise KeyhopError(f"No bundle was written: {objection}.")
        require_replaceable(output)
    if not parsed.json:
        print(f"\nWrote {parsed.output}. Use it with: keyhop detect VIDEO --bundle {parsed.output}")
    return 0


def _recipe(parsed: argparse.Namespace) -> "CalibrationRecipe":
    from keyhop.calibration.recipe import CalibrationRecipe
    from keyhop.settings import read_settings

    if parsed.budget is not None and not 0 <= parsed.budget <= 100:
        raise KeyhopError(f"The budget is {parsed.budget:g}. Give a percentage, from 0 to 100.")
    recipe = read_settings(parsed.recipe, CalibrationRecipe) if parsed.recipe else CalibrationRecipe()
    given = {"precision": parsed.precision, "budget": parsed.budget}
    return recipe.model_copy(update={name: value for name, value in given.items() if value is not None})


def _text(report: "Report") -> str:
    def table(title: str, tallies: dict[str, "Tally"]) -> str:
        rows = [
            [name, str(each.objects), f"{each.agreement:.1f}%" if each.sure else "-", f"{each.loss:.1f}%"]
            for name, each in sorted(tallies.items(), key=lambda entry: -entry[1].objects)
        ]
        return markdown([title, "objects", "agreement with FP32", "loss"], rows)

    as_run = report.cpu or report
    verdict = as_run.verdict
    ours, exact = (verdict.frames / seconds for seconds in verdict.seconds)
    layers = [f"{report.large_tensors} tensors come near FP16's limit, so their layers stay FP32."]
    if report.int8_blocks:
        layers.append(
            f"{len(report.int8_blocks)} blocks are INT8. {len(report.float_blocks)} are too sensitive."
        )
        layers += [f"  {name} (drift {drift:.2f}%)" for name, drift in report.float_blocks.items()]
    if report.cpu:
        worst = max(each.loss for each in report.verdict.clips.values())
        layers += [
            f"That is for TensorRT, where the worst clip's loss is {worst:.1f}%.",
            f"A CPU takes {len(report.cpu.int8_blocks)} blocks of the heavy graphs, with these losses:",
        ]
    speed = f"Speed on {as_run.device}: {ours:.1f} frames a second, {ours / exact:.2f}x FP32's {exact:.1f}."
    return "\n\n".join(
        ["\n".join(layers), table("clip", verdict.clips), table("class", verdict.classes), speed]
    )
