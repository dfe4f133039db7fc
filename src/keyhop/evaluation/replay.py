"""Running without the detector, on the boxes that `frame` mode stored."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keyhop.bundle import Bundle
from keyhop.evaluation.results_file import read_results
from keyhop.pipeline import push_frames
from keyhop.results import FrameResult
from keyhop.runtime.objects import Objects
from keyhop.runtime.report import Reporter
from keyhop.runtime.streams import Stream
from keyhop.video.frame import Frame
from keyhop.video.reader import VideoReader


def stored_detector(results: Path, bundle: Bundle) -> Callable[[Frame], Objects]:
    """It still scales each key frame for the detector, since the time that is charged leaves that out."""
    run, _ = read_results(results)
    ids = {name: number for number, name in enumerate(bundle.manifest.labels)}
    frames = [
        (found["box"], found["score"], np.array([ids[name] for name in found["label"]], np.int32))
        for found in run.by_frame(run.found)
    ]

    def detect(frame: Frame) -> Objects:
        frame.rgb(frame.view.closest_shape(bundle.sizes))
        boxes, scores, labels = frames[frame.index]
        unit_boxes = (boxes / frame.view.displayed.box_scale).astype(np.float32)
        return Objects.detected(unit_boxes, scores.astype(np.float32), labels)

    return detect


def peer_results(
    video: Path, start: Callable[[float], Stream[Any]], reporter: Reporter
) -> Iterator[FrameResult]:
    """With keyhop's own decoder, on its own thread. `start` makes the stream, given the frame rate."""
    with VideoReader(video, vectors=False, warn=False) as reader:
        yield from push_frames(reader, start(reader.rate), reporter)
