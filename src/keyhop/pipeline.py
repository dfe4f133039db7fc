"""The Python API: a loaded model, and the iterator of frames that it makes from a video."""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keyhop.bundle import WEIGHTS_NAME, Bundle
from keyhop.choice import open_fastest
from keyhop.classes import choose_classes
from keyhop.detectors.function import open_function
from keyhop.detectors.label_files import given_labels
from keyhop.detectors.settings import listed_settings
from keyhop.errors import KeyhopError, require_extra
from keyhop.export.cache import cached_bundle
from keyhop.export.recipe import Recipe
from keyhop.options import (
    DEFAULT_MIN_SCORE,
    BackendName,
    DecoderName,
    FitOptions,
    Mode,
    Part,
    Precision,
    RunOptions,
    Settings,
    Weights,
    require_choice,
)
from keyhop.results import FrameResult
from keyhop.runtime.modes import make_stream
from keyhop.runtime.report import Reporter
from keyhop.runtime.streams import Stream
from keyhop.video.prefetch import prefetch
from keyhop.video.reader import VideoReader, probe
from keyhop.video.sources import PathLike, Source, one_source

Video = Source | PathLike | Sequence[PathLike]
Model = PathLike | Callable[[np.ndarray], Any]
Labels = PathLike | Sequence[str] | Mapping[int, str]
Results = Generator[FrameResult, None, None]
PREFETCHED_FRAMES = 12


class Pipeline:
    """A model, loaded once for any number of videos.

    Give either a `bundle` folder, or the `model`, `size` and `weights` of one to build and cache.
    The model is a hub name, a folder, an ONNX file, or a function from an RGB frame to its boxes.
    `settings` say how to run an ONNX file, and `labels` name its classes or a function's.
    With no `backend` or `precision`, the fastest that is right on this machine is taken.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        bundle: PathLike | None = None,
        size: int | str | None = None,
        weights: Weights | None = None,
        settings: Settings | None = None,
        labels: Labels | None = None,
        backend: BackendName = "auto",
        precision: Precision | None = None,
    ) -> None:
        require_choice("backend", backend, BackendName)
        if precision is not None:
            require_choice("precision", precision, Precision)
        if callable(model):
            if settings:
                raise KeyhopError("A function does its own preprocessing. Settings are for ONNX files.")
            names = None if labels is None else given_labels(labels)
            memory = (
                find_bundle(bundle, None, size, weights)
                if bundle
                else cached_bundle(Recipe.for_function(size, weights))
            )
            self.bundle, self.backend = open_function(model, names, memory, backend, precision)
            return
        name = None if model is None else os.fspath(model)
        if labels is not None:
            settings = [*listed_settings(settings), {"labels": labels}]
        self.bundle = find_bundle(bundle, name, size, weights, settings=settings)
        self.backend = open_fastest(self.bundle, backend, precision, name)

    @property
    def device(self) -> str:
        """What the model really runs on."""
        return self.backend.device

    def detect(
        self,
        video: Video,
        *,
        mode: Mode | None = None,
        lookahead: bool = True,
        interval: int | None = None,
        min_score: float = DEFAULT_MIN_SCORE,
        images: bool = False,
        classes: Sequence[str] | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        fps: float | None = None,
        decoder: DecoderName = "cpu",
    ) -> Results:
        """One result for each frame, in display order. See `keyhop.detect` for the options."""
        options = RunOptions(mode, lookahead, interval, min_score, images, classes, decoder)
        probe(source := one_source(video, start, end, fps))
        return self.run(source, options)

    def fit(
        self,
        videos: Sequence[PathLike],
        output: PathLike,
        *,
        steps: int = FitOptions.steps,
        frames: int = FitOptions.frames,
        seed: int = FitOptions.seed,
    ) -> dict[str, tuple[float, float]]:
        """`keyhop fit`: train fast mode on this detector's own boxes, and write the weights to `output`.

        Gives the F1 on held-back frames, at IoU 0.5 and 0.5:0.95, before and after.
        """
        require_extra("export", "Fitting", "torch", "safetensors")
        from keyhop.training.checks import check_files
        from keyhop.training.fit import fit

        options, start = FitOptions(steps, frames, seed), self.bundle.folder / WEIGHTS_NAME
        paths = list(map(Path, [videos] if isinstance(videos, str | os.PathLike) else videos))
        check_files(paths, [start], Path(output))
        return fit(self, start, paths, Path(output), options)

    def run(self, video: Source | Path, options: RunOptions, **replaced_parts: Any) -> Results:
        """`detect` with its options gathered, and any parts to replace as in `make_stream`."""
        classes = choose_classes(self.bundle.manifest.labels, options.classes, None)
        options = replace(options, mode=self.bundle.choose_mode(options.mode), classes=classes)
        return self._results(video, options, replaced_parts)

    def _results(self, video: Source | Path, options: RunOptions, replaced_parts: dict[str, Any]) -> Results:
        labels = self.bundle.manifest.labels
        reporter = Reporter(labels, options.min_score, images=options.images, classes=options.classes)
        with VideoReader(video, vectors=options.mode == "fast", decoder=options.decoder) as reader:
            options = replace(options, lookahead=options.lookahead and not reader.live)
            stream = make_stream(self.backend, self.bundle, options, **replaced_parts)
            yield from push_frames(reader, stream, reporter)
        yield from map(reporter.report, stream.finish())


def push_frames(reader: VideoReader, stream: Stream[Any], reporter: Reporter) -> Results:
    """Frames are decoded and prepared on another thread. It is for the caller to finish the stream."""
    prepared = ((frame, stream.prepare(frame)) for frame in reader)
    with closing(prefetch(prepared, PREFETCHED_FRAMES, reader.interrupt)) as ready:
        for frame, work in ready:
            yield from map(reporter.report, stream.push(frame, work))


def find_bundle(
    folder: PathLike | None,
    model: str | None,
    size: int | str | None,
    weights: Weights | None,
    without: Part | None = None,
    *,
    settings: Settings | None = None,
) -> Bundle:
    if folder is None:
        recipe = Recipe.of(model, size, weights, settings)
        if without and recipe.preset:
            raise KeyhopError("Only the shipped memory can be ablated, not a preset. Leave out --ablation.")
        return cached_bundle(recipe.model_copy(update={"without": without}))
    if (model, size, weights) != (None, None, None) or settings:
        raise KeyhopError(
            "A bundle fixes its own model, size and weights. Give those, and any settings, to keyhop export."
        )
    return Bundle.open(Path(folder))


def detect(
    video: Video,
    *,
    mode: Mode | None = None,
    lookahead: bool = True,
    interval: int | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
    images: bool = False,
    classes: Sequence[str] | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    fps: float | None = None,
    decoder: DecoderName = "cpu",
    model: Model | None = None,
    bundle: PathLike | None = None,
    size: int | str | None = None,
    weights: Weights | None = None,
    settings: Settings | None = None,
    labels: Labels | None = None,
    backend: BackendName = "auto",
    precision: Precision | None = None,
) -> Results:
    """Detect objects in every frame of a video, and yield one result a frame in display order.

    `video` is a file, a URL, "-" for standard input, or images: a folder, a pattern or a list, at `fps`
    frames a second. `start` and `end` choose a part of it, in seconds or as "H:MM:SS".
    `mode` is "fast" (the detector on key frames only), "accurate" (helped by nearby frames) or "frame"
    (alone on each). The default is fast mode, where the model has one. `lookahead` lets results
    wait for later frames, and `interval` fixes the spacing of fast mode's key frames.
    `classes` names the only ones to report. `decoder` may be "nvdec", and each result says which it got.
    `images` adds each frame's pixels to its result. The rest choose the model, as in `Pipeline`,
    which is the way to load it once for several videos. Bad input raises `KeyhopError`.
    """
    options = RunOptions(mode, lookahead, interval, min_score, images, classes, decoder)
    probe(source := one_source(video, start, end, fps))
    pipeline = Pipeline(
        model,
        bundle=bundle,
        size=size,
        weights=weights,
        settings=settings,
        labels=labels,
        backend=backend,
        precision=precision,
    )
    return pipeline.run(source, options)
