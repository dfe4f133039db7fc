"""From an ONNX file and what is stated about it to a bundle's detector. What is left open is refused."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from keyhop.backends.onnx_runtime import open_session
from keyhop.bundle import Graph
from keyhop.detectors import wrapping
from keyhop.detectors.formats import CONTENTS, CONVENTIONS, Outputs, fitting_formats
from keyhop.detectors.metadata import input_settings, output_settings
from keyhop.detectors.onnx_file import MASK, TARGET_SIZES, Picture, find_picture, load_onnx, shown
from keyhop.detectors.settings import DetectorSettings, Role, Stated
from keyhop.errors import KeyhopError, first_line
from keyhop.export.reference import reference_inputs
from keyhop.input_sizes import exact_size, input_sizes
from keyhop.layout.reading import Output, Reading
from keyhop.runtime.candidates import candidates_of
from keyhop.runtime.pictures import fit_pixels
from keyhop.shapes import Shape, picture_axes
from keyhop.video.geometry import Size

MOST_SIDE = 4096
QUESTIONS = {
    "labels": "labels=FILE (the classes' names, one a line)",
    "size": "size=WIDTHxHEIGHT (its input has no fixed size)",
    "color": "color=rgb or bgr",
    "scale": "scale=1/255 or 1 (what pixels are multiplied by, before any mean and std)",
    "resize": "resize=stretch, letterbox or letterbox-corner",
    "pad": "pad=114 or 0 (the letterbox's grey level)",
    "box": "box=xyxy, cxcywh, xywh or yxyx",
    "units": "units=pixels or fractions",
    "scores": "scores=sigmoid, softmax or probabilities",
    "nms": "nms=off if the model has done NMS or needs none, else an IoU such as nms=0.45",
}


@dataclass(frozen=True)
class Adapted:
    name: str
    model: bytes
    graph: Graph
    reading: Reading
    labels: list[str]
    sizes: tuple[Size, ...]
    """For motion and the memory, which are apart from the detector's own."""


def memory_sizes(size: Size) -> tuple[Size, ...]:
    """Of every shape, and about as fine as a detector of that size sees."""
    return input_sizes(min(max(*size, 256), 1280))


def adapt(stated: Stated) -> Adapted:
    path = Path(stated.settings.model or "")
    model = load_onnx(path)
    metadata = {each.key: each.value for each in model.metadata_props}
    picture, takes = find_picture(model, path), {each.name for each in model.graph.input}
    settings = stated.settings.over(input_settings(metadata, path))
    if picture.element_type == TensorProto.UINT8:
        if (settings.scale or 1) != 1 or any(settings.mean or ()) or set(settings.std or [1]) != {1}:
            raise KeyhopError(f"{path} takes uint8 pixels. Leave out scale, mean and std.")
        settings = settings.model_copy(update={"scale": 1})
    sizes = _sizes(picture, settings.size, stated.settings.size, path)
    if not sizes:
        _require(settings, path, ["size"])
    scale, mean, std = (
        settings.scale or 1,
        np.array(settings.mean or [0] * 3),
        np.array(settings.std or [1] * 3),
    )
    wrapping.wrap_input(
        model, picture, bgr=settings.color == "bgr", offsets=[*mean / scale], factors=[*scale / std]
    )

    trial = _Trial(model, picture, sizes[0], path)
    _require_names(settings, trial.outputs, path)
    if settings.labels is None:
        _require(settings, path, ["labels", "color", "scale", "resize"])
    fitting = fitting_formats(trial.outputs, len(settings.labels), settings.names or {})
    implied = output_settings(metadata, path, list(fitting))
    settings = settings.over(implied).over(_evident(fitting, stated.usual_output, takes))
    if not fitting or (settings.output and settings.output not in fitting):
        raise KeyhopError(
            f"{path} gives {trial}, which with {len(settings.labels)} labels is not "
            f"{settings.output or 'a format that keyhop reads'}. Check the labels, or say which output is "
            "which, as in: --set 'names={boxes: A, scores: B}'."
        )
    settings = _completed(settings, list(fitting), takes, f"{path}, which gives {trial},")
    reading = _reading(settings, sizes)
    roles = fitting[reading.output]
    _require_plausible({role: trial.outputs[name] for role, name in roles.items()}, reading, path)

    most_batch = trial.most_batch(list(roles.values()))
    by_role = {str(role): name for role, name in roles.items()}
    wrapping.wrap_outputs(model, by_role, unbatched=trial.unbatched, padded=(picture.batch or 1) > 1)
    del trial
    model = wrapping.with_types(model)
    sides: Shape = [sizes[0].height, sizes[0].width] if len(sizes) == 1 else picture_axes(1)
    graph = Graph(
        file="detector.onnx",
        inputs={"image": ["batch", *sides, 3]},
        outputs=list(roles),
        most_batch=most_batch,
        fixed_precision=not wrapping.can_be_lowered(model),
    )
    finest = memory_sizes(sizes[0]) if len(sizes) == 1 else sizes
    return Adapted(path.name, model.SerializeToString(), graph, reading, settings.labels, finest)


class _Trial:
    """A run on the reference scene, since the shapes that a file declares are often only names."""

    def __init__(self, model: onnx.ModelProto, picture: Picture, size: Size, path: Path) -> None:
        self._picture = picture
        self._data_shaped = wrapping.data_shaped_operators(model)
        self._image = fit_pixels(reference_inputs()["scene"], Reading(sizes=(size,))).pixels[None]
        try:
            self._session = open_session(model.SerializeToString(), cuda=False, all_cores=True)
            outputs = self._run(self._image)
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            raise KeyhopError(
                f"ONNX Runtime cannot run {path} at {size} ({first_line(error)[:300]}). "
                "Check the size, and export it with standard operators and no TensorRT plugins."
            ) from error
        self._shapes = ", ".join(f"{name} {shown(each.shape)}" for name, each in outputs.items())
        self.unbatched = (picture.batch or 1) == 1 and all(each.ndim < 3 for each in outputs.values())
        self.outputs = {name: each[None] if self.unbatched else each[:1] for name, each in outputs.items()}

    def __str__(self) -> str:
        return self._shapes

    def most_batch(self, names: list[str]) -> int | None:
        """A batch axis that is declared free may not be, least of all around NMS."""
        if self._picture.batch or self.unbatched or self._data_shaped:
            return self._picture.batch or 1
        try:
            pair = self._run(np.concatenate([np.flip(self._image, 1), self._image]))
        except Exception:
            return 1
        for name in names:
            ours, alone = pair[name][1:].astype(float), self.outputs[name]
            if ours.shape != alone.shape or np.isclose(ours, alone, 1e-2, 1e-3).mean() < 0.9:
                return 1
        return None

    def _run(self, images: np.ndarray) -> dict[str, np.ndarray]:
        names = [each.name.removeprefix(wrapping.THEIRS) for each in self._session.get_outputs()]
        outputs = zip(names, self._session.run(None, {"image": images}), strict=True)
        return {name: np.atleast_1d(each) for name, each in outputs if isinstance(each, np.ndarray)}


def _sizes(picture: Picture, size: str | None, asked: str | None, path: Path) -> tuple[Size, ...]:
    """A size is taken as it is given, since only the model knows what it must be a multiple of."""
    if picture.width and picture.height and not asked:
        size = f"{picture.width}x{picture.height}"
    if size is None:
        return ()
    if exact := exact_size(size):
        sizes: tuple[Size, ...] = (exact,)
    elif picture.width and picture.height and size.strip() == str(picture.width):
        sizes = (Size(picture.width, picture.height),)
    else:
        sizes = input_sizes(size)
    for width, height in sizes:
        if not 1 <= min(width, height) <= max(width, height) <= MOST_SIDE:
            raise KeyhopError(f"The input of {path} would be {size}. Give sides from 1 to {MOST_SIDE}.")
        if picture.width not in (None, width) or picture.height not in (None, height):
            fixed = f"{picture.width or '?'}x{picture.height or '?'}"
            raise KeyhopError(
                f"{path} takes {fixed} alone, not {size}. Leave out the size, or export it again."
            )
    return sizes


def _evident(
    fitting: dict[Output, dict[Role, str]], usual: Output | None, takes: set[str]
) -> DetectorSettings:
    """What a well-known exporter's names or shapes leave no doubt of."""
    if TARGET_SIZES in takes and "lists" in fitting:
        return DetectorSettings(output="lists", box="xyxy", units="fractions", nms="off")
    if usual in fitting:
        return DetectorSettings(output=usual)
    if fitting.get("detr", {}).get("boxes") in ("pred_boxes", "dets"):
        return DetectorSettings(output="detr")
    return DetectorSettings(output=next(iter(fitting)) if list(fitting) in (["yolov8"], ["lists"]) else None)


def _completed(
    settings: DetectorSettings, fitting: list[Output], takes: set[str], subject: str
) -> DetectorSettings:
    """With its format's conventions. All that is still open is asked for at once."""
    conventions = [CONVENTIONS[each] for each in ([settings.output] if settings.output else fitting)]
    open_ends = [
        name for name in ("box", "units", "scores", "nms") if any(name not in each for each in conventions)
    ]
    padded = ["pad"] if settings.resize not in (None, "stretch") else []
    formats = " or ".join(f"output={each} ({CONTENTS[each]})" for each in fitting)
    _require(settings, subject, ["color", "scale", "resize", *padded, "output", *open_ends], output=formats)
    if padded and MASK in takes:
        raise KeyhopError(f"{subject} masks its padding, which keyhop does not do. Give resize=stretch.")
    if TARGET_SIZES in takes:
        # It is told that the picture is 1 by 1, whatever a config says of its pixels.
        settings = settings.model_copy(update={"units": "fractions"})
    return settings.over(DetectorSettings(**conventions[0]))


def _require(settings: DetectorSettings, subject: object, names: list[str], **questions: str) -> None:
    if missing := [(QUESTIONS | questions)[name] for name in names if getattr(settings, name) is None]:
        raise KeyhopError(
            f"{subject} does not say how to run it. State with --set NAME=VALUE, or in a --settings file: "
            f"{'; '.join(missing)}."
        )


def _require_names(settings: DetectorSettings, outputs: Outputs, path: Path) -> None:
    if unknown := [name for name in (settings.names or {}).values() if name not in outputs]:
        raise KeyhopError(f"{path} has no output {unknown[0]!r}. Choose from: {', '.join(outputs)}.")


def _reading(settings: DetectorSettings, sizes: tuple[Size, ...]) -> Reading:
    shared = {"resize", "pad", "antialias", "output", "box", "units", "scores"}
    fields: dict[str, Any] = settings.model_dump(include=shared, exclude_none=True)
    reading = Reading(sizes=sizes, classes=len(settings.labels), **fields)
    return replace(reading, nms=settings.nms if isinstance(settings.nms, float) else None)


def _require_plausible(outputs: dict[Any, np.ndarray], reading: Reading, path: Path) -> None:
    """The reference scene cannot prove settings right, but it shows many that are wrong."""

    def refuse(finding: str, remedy: str) -> KeyhopError:
        return KeyhopError(f"Read as {reading.output}, {path} gives {finding}. {remedy}.")

    if reading.output == "detr":
        width, wanted = outputs["scores"].shape[2], reading.classes + (reading.scores == "softmax")
        if width != wanted:
            raise refuse(
                f"{width} scores a box, where {reading.scores} with {reading.classes} labels needs {wanted}",
                "Check the labels and the scores setting",
            )
    elif reading.scores == "softmax":
        raise refuse("no class for the background, which softmax needs", "Check the scores setting")
    found = candidates_of({role: each[0].astype(np.float32) for role, each in outputs.items()}, reading)
    if ((found.scores < -1.001) | (found.scores > 1.001)).any():
        raise refuse(
            f"scores of {found.scores.min():.3g} to {found.scores.max():.3g}", "Check output and scores"
        )
    found = found[found.scores > 0]
    if len(wrong := found.labels[(found.labels % 1 != 0) | (found.labels >= reading.classes)]):
        raise refuse(f"the class {wrong[0]:.3g}, with {reading.classes} labels", "Check output and labels")
    if len(found):
        reach = np.median(np.abs(found.boxes).max(1))
        if reach > 4 if reading.units == "fractions" else np.abs(found.boxes).max() < 2:
            other = "pixels" if reading.units == "fractions" else "fractions"
            raise refuse(f"boxes with coordinates of about {reach:.3g}", f"Give units={other}")
        if np.mean((found.boxes[:, 2:] < found.boxes[:, :2]).any(1)) > 0.5:
            raise refuse("boxes that end before they begin", "Check the box setting")
