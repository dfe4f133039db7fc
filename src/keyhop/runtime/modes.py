"""Putting a mode's stream together on a backend."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from keyhop.backends import Backend
from keyhop.bundle import Bundle
from keyhop.layout import module_of
from keyhop.options import Mode, RunOptions
from keyhop.runtime.detector import WEAKEST_SCORE
from keyhop.runtime.objects import Objects
from keyhop.runtime.streams import Stream
from keyhop.video.frame import Frame


def make_stream(backend: Backend, bundle: Bundle, options: RunOptions, **replaced_parts: Any) -> Stream[Any]:
    """Benchmarks replace parts of the stream here."""
    layout = bundle.manifest.layout
    options = replace(options, mode=bundle.choose_mode(options.mode))
    streams = module_of(layout.architecture, "streams")
    return streams.make_stream(backend, layout, bundle.sizes, options, **replaced_parts)


def frame_detector(backend: Backend, bundle: Bundle) -> Callable[[Frame], Objects]:
    """The detector alone, of a bundle that has the shipped memory."""
    layout = bundle.manifest.layout
    return module_of(layout.architecture, "streams").frame_detector(
        backend, layout, bundle.sizes, WEAKEST_SCORE
    )


def steady_options(mode: Mode, interval: int) -> RunOptions:
    """Each frame is answered at once, and key frames are fixed, so that any two runs do the same work."""
    return RunOptions(mode, lookahead=False, interval=interval if mode == "fast" else None)
