"""One pass over the calibration frames, in which every mode runs, so that every graph is seen."""

from tqdm import tqdm

from keyhop.bundle import Bundle
from keyhop.calibration.footage import Clip
from keyhop.calibration.probes import TAKE_FRAMES, Take
from keyhop.export.ranges import RangeWatcher
from keyhop.options import Mode, RunOptions
from keyhop.runtime.modes import make_stream

TAKES: dict[Mode, int] = {"fast": 48, "accurate": 12, "frame": 12}
"""Fewer where each frame costs a run of the detector."""


def survey(watcher: RangeWatcher, bundle: Bundle, clips: list[Clip]) -> list[Take]:
    """Feed `watcher`, and keep takes of the temporal modes from evenly spaced places.

    Fast mode runs on all frames, as users run it, so that its state is seen as it drifts. The others
    have no such state, and run on their takes alone.
    """
    modes = bundle.manifest.modes
    total = sum(len(span) for clip in clips for span in clip.seen)
    spacing = {mode: max(*TAKE_FRAMES.values(), total // TAKES[mode]) for mode in modes}
    takes: dict[Mode, list[Take]] = {mode: [] for mode in modes}
    position = 0
    with tqdm(desc="Measuring ranges", total=total, unit="frame", leave=False, disable=None) as bar:
        for frames in (frames for clip in clips for frames in clip.read(clip.seen)):
            streams = {mode: make_stream(watcher, bundle, RunOptions(mode)) for mode in modes}
            start = position
            for frame in frames:
                for mode, stream in streams.items():
                    prepared, step = stream.prepare(frame), position % spacing[mode]
                    if step == 0:
                        takes[mode].append(Take(mode))
                    if step < TAKE_FRAMES[mode] and position - step >= start:
                        takes[mode][-1].add(frame, prepared, frame.view.closest_shape(bundle.sizes))
                    if mode == "fast":
                        list(stream.push(frame, prepared))
                position += 1
                bar.update()
            if "fast" in streams:
                list(streams["fast"].finish())
    for take in (take for mode in modes if mode != "fast" for take in takes[mode]):
        take.follow(watcher, bundle)
    return [take for mode in modes if mode != "frame" for take in takes[mode]]
