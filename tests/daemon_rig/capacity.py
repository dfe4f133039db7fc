"""How many cameras a daemon holds in real time, and what it does with three times as many."""

import json
import subprocess
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

import keyhop
from daemon_rig import until
from daemon_rig.daemon import Daemon
from daemon_rig.servers import RtspServer
from keyhop.evaluation.coco_ap import average_precision
from keyhop.evaluation.labels import labels_beside
from keyhop.video.reader import probe

MOST_P99 = 0.5
KEY_SECONDS = 2
FOUND = [("frame", int), ("box", float, 4), ("score", float)]


@dataclass(frozen=True)
class Bench:
    folder: Path
    bundle: Path
    clip: Path
    rate: int
    size: str | None
    warm_seconds: float
    seconds: float
    threshold: float

    def footage(self, start):
        """The clip from one of its frames on, as a camera would send it. It goes round to the same frame."""
        path = self.folder / f"{start}.mp4"
        if not path.exists():
            cut = f"loop=1:32767,trim=start_frame={start}:end_frame={start + probe(self.clip)}"
            filters = f"{cut},setpts=N/{self.rate}/TB,scale={self.size or 'iw:ih'}"
            encoding = (
                f"-r {self.rate} -g {KEY_SECONDS * self.rate} -sc_threshold 0 -bf 0 -refs 1 -preset veryfast"
            )
            subprocess.run(
                ["ffmpeg", "-v", "error", "-i", self.clip, "-vf", filters, *encoding.split(), path],
                check=True,
            )
        return path

    def starts(self, cameras):
        """Spread over the part of the clip from which a whole trial can be played, if there is one."""
        room = probe(self.clip) - round((self.warm_seconds + self.seconds + 20) * self.rate)
        return [n * 37 % room if room > 0 else n % 4 * 37 for n in range(cameras)]

    def trial(self, mode, cameras):
        folder, starts = Path(mkdtemp(dir=self.folder)), self.starts(cameras)
        clips = {f"camera{n}": self.footage(start) for n, start in enumerate(starts)}
        # Long enough that the gap never asks for a key frame that a file would not get.
        settings = {"mode": mode, "threshold": self.threshold, "max_gap": max(10, 45 / self.rate)}
        with RtspServer(folder) as rtsp:
            config = {name: {"url": rtsp.url(name)} | settings for name in clips}
            with Daemon(folder, self.bundle, config, patient=False, model={"backend": "auto"}) as daemon:
                for name, clip in clips.items():
                    rtsp.publish(name, clip)
                    time.sleep(1 / self.rate / cameras)
                until(lambda: all(each["counts"]["frames"] for each in daemon.health()["cameras"].values()))
                time.sleep(self.warm_seconds)
                before, _ = daemon.health()["cameras"], daemon.process.cpu_percent()
                time.sleep(self.seconds)
                after, busy = daemon.health()["cameras"], daemon.process.cpu_percent()
                megabytes = daemon.process.memory_info().rss / 1e6
                daemon.terminate()
        spans = {name: [each[name]["counts"]["frames"] for each in (before, after)] for name in clips}
        results = [
            [each for each in daemon.results(name) if each["frame"] < spans[name][1]] for name in clips
        ]
        timed = [[each for each in own if each["frame"] >= spans[each["camera"]][0]] for own in results]
        gains = {
            counter: [after[name]["counts"][counter] - before[name]["counts"][counter] for name in clips]
            for counter in after["camera0"]["counts"]
        }
        latencies = [each["latency"] for own in timed for each in own] or [np.inf]
        report = {"mode": mode, "cameras": cameras} | {name: sum(each) for name, each in gains.items()}
        report |= dict(
            zip(
                ("p50", "p99", "most"), np.percentile(latencies, (50, 99, 100)).round(3).tolist(), strict=True
            )
        )
        degraded = [after[name]["degraded"] for name in clips]
        report |= {
            "runs a camera": [min(gains["detector_runs"]), max(gains["detector_runs"])],
            "degraded": sum(degraded),
            "neglected": sum(
                not runs and not told for runs, told in zip(gains["detector_runs"], degraded, strict=True)
            ),
            "CPU %": round(busy),
            "MB": round(megabytes),
        }
        # Frame mode is the baseline, and is not held to the latency.
        in_time = mode != "fast" or report["p99"] < MOST_P99
        report["held"] = bool(report["results"] and not (report["shed"] or report["stretched"]) and in_time)
        print(report, flush=True)
        return report, timed

    def most_held(self, mode, guess):
        """From a guess, up while it holds or down until it does. Gives the count, and its results."""
        step = max(1, guess // 6)
        report, best = self.trial(mode, guess)
        rising = report["held"]
        for cameras in count(guess + step, step) if rising else range(guess - step, 0, -step):
            report, results = self.trial(mode, cameras)
            if report["held"] != rising:
                return (cameras - step, best) if rising else (cameras, results)
            best = results
        return 0, []

    def accuracy(self, results):
        """AP50 and AP of the timed results, and of `detect --no-lookahead`'s on the same frames."""
        truth, pipeline = labels_beside(self.clip), keyhop.Pipeline(bundle=self.bundle)
        length, tables, rows = probe(self.clip), {"serve": [], "detect": []}, []
        for camera, (start, served) in enumerate(zip(self.starts(len(results)), results, strict=True)):
            offline = pipeline.detect(self.footage(start), lookahead=False, min_score=self.threshold)
            # The daemon counts frames from the whole picture at which it joined.
            joins = range(0, 20 * self.rate, KEY_SECONDS * self.rate)
            detected = [
                json.loads(frame.to_json())["detections"]
                for frame, _ in zip(offline, range(served[-1]["frame"] + joins[-1] + 1), strict=False)
            ]
            joined = min(joins, key=lambda join: _disagreement(served, detected, join))
            for each in served:
                frame = each["frame"] + joined
                image = camera * length + frame
                tables["serve"] += _people(image, each["detections"])
                tables["detect"] += _people(image, detected[frame])
                rows += [(image, row) for row in np.flatnonzero(truth.frames == start + frame)]
        images, chosen = np.array(rows).T
        return {
            name: average_precision(
                np.array(found, FOUND), images, truth.boxes[chosen], truth.ignored[chosen]
            )
            .round(1)
            .tolist()
            for name, found in tables.items()
        }


def _people(image, detections):
    return [(image, each["box"], each["score"]) for each in detections if each["label"] == "person"]


def _disagreement(served, detected, join):
    """How far the best box of each result is from the nearest in the file's results, on average."""
    return np.mean(
        [
            min(np.abs(np.subtract(each["detections"][0]["box"], other["box"])).sum() for other in others)
            for each in served
            if each["detections"] and (others := detected[each["frame"] + join])
        ]
    )
