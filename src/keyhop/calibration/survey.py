"""One pass of fast mode over the calibration frames, as users run it, so that state is seen as it drifts."""

from tqdm import tqdm

from keyhop.bundle import Bundle
from keyhop.calibration.footage import Clip
from keyhop.calibration.probes import TAKE_FRAMES, Take
from keyhop.calibration.ranges import RangeWatcher
from keyhop.options import RunOptions
from keyhop.runtime.modes import make_stream

TAKES = 48


def survey(watcher: RangeWatcher, bundle: Bundle, clips: list[Clip]) -> list[Take]:
    """Feed `watcher`, and keep takes from evenly spaced places."""
    total = sum(len(span) for clip in clips for span in clip.seen)
    spacing = max(TAKE_FRAMES, total // TAKES)
    takes: list[Take] = []
    position = 0
    with tqdm(desc="Measuring ranges", total=total, unit="frame", leave=False, disable=None) as bar:
        for frames in (frames for clip in clips for frames in clip.read(clip.seen)):
            stream = make_stream(watcher, bundle, RunOptions())
            for frame in frames:
                seen = stream.prepare(frame)
                if position % spacing == 0:
                    takes.append(Take(frame.rgb(frame.view.closest_shape(bundle.sizes)), seen.glance))
                elif seen.motion and len(takes[-1].steps) + 1 == position % spacing < TAKE_FRAMES:
                    takes[-1].steps.append((seen.glance, seen.motion))
                list(stream.push(frame, seen))
                position += 1
                bar.update()
            list(stream.finish())
    return takes
