"""`keyhop calibrate`: measure ranges, choose layers, and judge the result before it becomes a bundle."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from keyhop.backends import Backend, open_backend
from keyhop.backends.onnx_runtime import open_onnx_runtime
from keyhop.bundle import REFERENCE_NAME, Bundle
from keyhop.calibration.footage import Clip
from keyhop.calibration.probes import Probes
from keyhop.calibration.recipe import LEAST_FRAMES_PER_VIDEO, CalibrationRecipe
from keyhop.calibration.sensitivity import Layers, Quantizer, most_that_fit, rank, without_named
from keyhop.calibration.survey import survey
from keyhop.calibration.verdict import Judge, Verdict
from keyhop.choice import suits_openvino
from keyhop.detectors.onnx_file import opset_of
from keyhop.errors import KeyhopError
from keyhop.export.ranges import RangeWatcher
from keyhop.export.reference import strays
from keyhop.options import BackendName

DRIFT_PER_BUDGET = 2.0
"""The mean drift on the calibration frames that is aimed for, as a multiple of the worst clip's budget."""
LEAST_INT8_OPSET = 13
"""The first with scales for each channel."""


@dataclass
class CpuReport:
    device: str
    verdict: Verdict
    int8_blocks: list[str]


@dataclass
class Report:
    """In INT8, all but `cpu` is of TensorRT's layers and arithmetic."""

    device: str
    verdict: Verdict
    large_tensors: int
    int8_blocks: list[str] = field(default_factory=list)
    float_blocks: dict[str, float] = field(default_factory=dict)
    """The sensitive ones, with the drift that each would cause."""
    cpu: CpuReport | None = None

    def objection(self, recipe: CalibrationRecipe) -> str | None:
        return (self.cpu or self).verdict.objection(recipe)


def calibrate(
    source: Bundle, videos: list[Path], recipe: CalibrationRecipe, backend: BackendName, folder: Path
) -> Report:
    """Write a bundle into the new `folder`. Whether to keep it is for the report's verdict to say."""
    int8 = recipe.precision == "int8"
    _require_rewritable(source, int8=int8)
    clips = [Clip.of(video, max(LEAST_FRAMES_PER_VIDEO, recipe.frames // len(videos))) for video in videos]
    exact = open_onnx_runtime(source, backend, "fp32")
    watcher = RangeWatcher(
        source.graph_path, histograms=int8, cuda=exact.cuda, heavy=source.manifest.heavy_graphs
    )
    probes = Probes(survey(watcher, source, clips), exact, source)
    if not probes:
        raise KeyhopError(
            "The detector finds too few objects in these videos to tell. Give video that shows some."
        )

    manifest = source.manifest.model_copy(update={"int8_strays": {}, "cpu_int8_strays": {}}, deep=True)
    manifest.provenance["calibration"] = (
        f"{recipe.precision} on {sum(len(span) for clip in clips for span in clip.seen)} frames"
    )
    folder.mkdir()
    outdated = {name for graph in manifest.graphs.values() for name in graph.int8_files}
    for name in manifest.checksums.keys() - outdated:
        shutil.copyfile(source.folder / name, folder / name)
    for name, graph in manifest.graphs.items():
        graph.large_tensors = sorted({*graph.large_tensors, *watcher.large_tensors(name)})
        graph.int8_file = graph.cpu_int8_file = None

    bundle = Bundle(folder, manifest)
    judge = Judge(exact, bundle, clips)
    large_tensors = sum(len(graph.large_tensors) for graph in manifest.graphs.values())
    if not int8:
        candidate = open_onnx_runtime(Bundle.seal(folder, manifest), backend, "fp16")
        _strays(candidate, bundle, "fp16")
        return Report(candidate.device, judge.verdict(candidate), large_tensors)

    quantizer = Quantizer(source, watcher)
    del watcher
    drifts = rank(quantizer, without_named(quantizer.candidates, recipe.keep_float), probes)
    aim = DRIFT_PER_BUDGET * recipe.budget
    chosen = most_that_fit(list(drifts), lambda blocks: probes.drift(quantizer.backend(blocks)) <= aim)
    if not chosen:
        raise KeyhopError("This model has no layers left for INT8. Use --precision fp16.")
    for name in {each.graph for each in chosen}:
        manifest.graphs[name].int8_file = _save(quantizer, name, chosen, folder / f"{name}.int8.onnx")
    candidate = quantizer.backend(chosen)
    manifest.int8_strays = _strays(candidate, bundle, "int8")
    left = {str(each): drift for each, drift in drifts.items() if each not in chosen}
    report = Report(candidate.device, judge.verdict(candidate), large_tensors, list(map(str, chosen)), left)
    del candidate
    if not report.verdict.objection(recipe):
        report.cpu = _extend_for_cpu(bundle, quantizer, list(drifts), len(chosen), judge, recipe)
    Bundle.seal(folder, manifest)
    return report


def _extend_for_cpu(
    bundle: Bundle,
    quantizer: Quantizer,
    ranked: list[Layers],
    safe: int,
    judge: Judge,
    recipe: CalibrationRecipe,
) -> CpuReport:
    """A CPU rounds more finely, so beyond the `safe` first blocks it tries all, then half, of the rest."""
    manifest = bundle.manifest
    engine: BackendName = "openvino" if suits_openvino(bundle) else "cpu"
    for count in sorted({len(ranked), (len(ranked) + safe) // 2, safe}, reverse=True):
        for name in manifest.heavy_graphs:
            (path := bundle.folder / f"{name}.cpu-int8.onnx").unlink(missing_ok=True)
            has_more = any(each.graph == name for each in ranked[safe:count])
            file = _save(quantizer, name, ranked[:count], path) if has_more else None
            manifest.graphs[name].cpu_int8_file = file
        candidate = open_backend(Bundle.seal(bundle.folder, manifest), engine, "int8")
        manifest.cpu_int8_strays = _strays(candidate, bundle, "int8")
        blocks = [str(each) for each in ranked[:count] if each.graph in manifest.heavy_graphs]
        report = CpuReport(candidate.device, judge.verdict(candidate), blocks)
        if not report.verdict.objection(recipe):
            break
    return report


def _save(quantizer: Quantizer, graph: str, chosen: list[Layers], path: Path) -> str:
    path.write_bytes(quantizer.model(graph, chosen).SerializeToString())
    return path.name


def _strays(candidate: Backend, bundle: Bundle, precision: str) -> dict[str, float]:
    """This also loads every graph, which must not count against the candidate's speed."""
    with np.load(bundle.folder / REFERENCE_NAME) as reference:
        measured = strays(candidate, bundle.manifest.layout, bundle.sizes, reference)
    if not np.isfinite(list(measured.values())).all():
        raise KeyhopError(f"In {precision} the model gives NaN on its reference sequence. Use fp32.")
    return measured


def _require_rewritable(bundle: Bundle, *, int8: bool) -> None:
    if "onnx_model" not in bundle.manifest.provenance:
        return
    if bundle.manifest.graphs["detector"].fixed_precision:
        raise KeyhopError(
            "This detector is not one plain FP32 graph, so keyhop cannot change its precision. "
            "Export it in FP32 with no NMS, or run it as it is."
        )
    if int8 and (opset := opset_of(onnx.load(bundle.graph_path("detector")))) < LEAST_INT8_OPSET:
        raise KeyhopError(
            f"INT8 needs opset {LEAST_INT8_OPSET}, and this detector has {opset}. Export it again."
        )
