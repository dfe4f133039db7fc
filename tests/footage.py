"""Videos whose true content is known, and ways to run the command."""

import json
import subprocess
import sys
from fractions import Fraction

import av
import cv2
import numpy as np

from keyhop.video.reader import VideoReader

CAMERA = {"bf": "0", "refs": "1", "crf": "18"}
KEYHOP = [sys.executable, "-m", "keyhop"]
SIGNALS_ITSELF = """
import os, sys
from keyhop.archive import jobs
from keyhop.cli import main
from keyhop.outputs.json_lines import JsonLines

number, frame, *arguments = sys.argv[1:]
write_results, write, stops = jobs.write_results, JsonLines.write, []
jobs.write_results = lambda *given: stops.append(given[2]) or write_results(*given)

def write_and_signal(self, result):
    write(self, result)
    if result.frame == int(frame):
        os.kill(os.getpid(), int(number))
        stops[-1].wait(120)

JsonLines.write = write_and_signal
sys.exit(main(arguments))
"""


def texture(width, height, seed=0):
    """Colour detail at several scales, so that motion is never ambiguous."""
    random = np.random.default_rng(seed)
    layers = [
        cv2.resize(
            random.random((height // grain + 2, width // grain + 2, 3)),
            (width, height),
            interpolation=cv2.INTER_CUBIC,
        )
        for grain in (6, 20, 70)
    ]
    return (128 + 400 * (np.mean(layers, axis=0) - 0.5)).clip(0, 255).astype(np.uint8)


def pan(frames, step=(4, 2), size=(320, 240), seed=0):
    """The camera moves right and down by `step` a frame, so content came from `step` further on."""
    (width, height), (right, down) = size, step
    ground = texture(width + right * frames, height + down * frames, seed)
    return [ground[down * n : down * n + height, right * n : right * n + width].copy() for n in range(frames)]


def encode(path, pictures, codec="libx264", options=CAMERA, *, times=None, pixels="yuv420p", prepare=None):
    time_base = Fraction(1, 1000 if times else 25)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, dict(options), pix_fmt=pixels)
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.time_base = time_base
        if prepare:
            prepare(stream)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = round(times[index] / time_base) if times else index, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def give_latin1_tags(path):
    """As old cameras and editors write them: not UTF-8."""
    tagged = path.read_bytes().replace(b"Lavf", b"Caf\xe9").replace(b"Handler", b"H\xe4ndler")
    assert b"Caf\xe9" in tagged
    path.write_bytes(tagged)


def read_frames(path):
    with VideoReader(path) as reader:
        return list(reader)


def reencode(source, path, indices, **settings):
    frames = read_frames(source)
    return encode(path, [frames[index].rgb() for index in indices], **settings)


def run_keyhop(*arguments, **settings):
    return subprocess.run([*KEYHOP, *map(str, arguments)], capture_output=True, text=True, **settings)


def run_interrupted(number, frame, *arguments):
    """The signal comes just after that frame's JSON line. One from outside might come after the last."""
    command = [sys.executable, "-c", SIGNALS_ITSELF, *map(str, [int(number), frame, *arguments])]
    return subprocess.run(command, capture_output=True, text=True)


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()
