"""The daemon's load benchmarks. They need mediamtx, mosquitto and ffmpeg, and a quiet machine."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from daemon_rig.capacity import Bench
from daemon_rig.soak import soak
from keyhop.evaluation.labels import labels_beside

parser = argparse.ArgumentParser(prog="PYTHONPATH=tests python -m daemon_rig", description=__doc__)
parser.add_argument("job", choices=["capacity", "soak"])
parser.add_argument("clip", type=Path, help="with NAME.gt.txt beside it, accuracy is compared too")
parser.add_argument("--bundle", type=Path, required=True)
parser.add_argument("--rate", type=int, default=2, help="frames a second")
parser.add_argument("--size", help="such as 1280x720")
parser.add_argument("--seconds", type=float, default=45, help="of each trial, or of the soak")
parser.add_argument("--frame", type=int, default=1, help="cameras to try first in frame mode, or 0 for none")
parser.add_argument("--fast", type=int, help="the same in fast mode, or the soak's cameras")
parsed = parser.parse_args()

with TemporaryDirectory() as scratch:
    scored = parsed.job == "capacity" and not parsed.size and labels_beside(parsed.clip)
    settings = parsed.rate, parsed.size, 15, parsed.seconds, 0.05 if scored else 0.5
    bench = Bench(Path(scratch), parsed.bundle.absolute(), parsed.clip, *settings)
    if parsed.job == "soak":
        clips = [bench.footage(start) for start in bench.starts(parsed.fast or 4)]
        print(soak(bench.folder, bench.bundle, clips, seconds=parsed.seconds, pause=20, patient=False))
    else:
        per_frame = bench.most_held("frame", parsed.frame)[0] if parsed.frame else None
        fast, results = bench.most_held("fast", parsed.fast or max(1, 6 * (per_frame or 0)))
        print(f"Cameras held: {per_frame} in frame mode, {fast} in fast mode. With three times as many:")
        bench.trial("fast", 3 * max(fast, 1))
        if scored and fast:
            print("AP50 and AP:", bench.accuracy(results))
