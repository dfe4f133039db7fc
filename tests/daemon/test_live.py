"""Fast mode against the clock, with the real memory and a detector that answers when it is told to."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from daemon_rig import until
from footage import encode, pan, read_frames
from keyhop.backends import open_backend
from keyhop.boxes import iou
from keyhop.daemon.live import MOST_STEPS, Access, live_stream
from keyhop.daemon.status import Status
from keyhop.daemon.turns import Turns
from keyhop.options import RunOptions
from keyhop.runtime.modes import make_stream
from keyhop.runtime.objects import Objects

DEADLINE = 100
NOW, DUE, STALE = 0, DEADLINE, 3 * DEADLINE


def true_box(frame):
    left = 250 - 2 * round(frame.time * 25)
    return np.array([[left / 320, 0.3, (left + 60) / 320, 0.7]], np.float32)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return read_frames(encode(tmp_path_factory.mktemp("live") / "pan.mp4", pan(100, step=(2, 0))))


class Camera:
    def __init__(self, bundle):
        self.answering = threading.Event()
        self.answering.set()
        self.status, self.turns = Status(max_gap=1e4), Turns()
        options = RunOptions("fast", lookahead=False)
        self.parts = make_stream(open_backend(bundle, "cpu"), bundle, options, detect=self._detect)
        self.live = live_stream(self.parts, Access(self.turns, self.status, DEADLINE))

    def _detect(self, frame):
        self.answering.wait(60)
        return Objects.detected(true_box(frame), np.float32([0.9]), np.int32([0]))

    def push(self, frames, age=NOW):
        return [self.live.push(frame, time.monotonic() - age, newest=True) for frame in frames]


@pytest.fixture
def camera(small_bundle):
    camera = Camera(small_bundle)
    yield camera
    camera.answering.set()


@pytest.fixture(scope="module")
def as_a_file(small_bundle, frames):
    stream = Camera(small_bundle).parts
    return [answer for frame in frames for answer in stream.push(frame, stream.prepare(frame))]


def assert_same(answers, expected):
    for answer, other in zip(answers, expected, strict=True):
        assert np.array_equal(answer.objects.boxes, other.objects.boxes)
        assert np.array_equal(answer.objects.tracks, other.objects.tracks)


def test_in_time_the_results_are_those_of_a_file(camera, frames, as_a_file):
    answers = camera.push(frames)
    assert_same(answers, as_a_file)
    assert [each.key for each in answers] == [each.key for each in as_a_file]
    assert (camera.status.late, camera.status.stretched) == (0, 0)


def test_a_late_answer_holds_no_frame_up_and_is_caught_up(camera, frames, as_a_file):
    key = next(n for n, answer in enumerate(as_a_file) if n and answer.key)
    camera.push(frames[:key])
    camera.answering.clear()
    meanwhile = camera.push(frames[key : key + 3], DUE)
    assert not any(each.key for each in meanwhile)
    assert iou(meanwhile[-1].objects.boxes, true_box(frames[key + 2])) > 0.7
    camera.answering.set()
    after = camera.push(frames[key + 3 :])
    assert after[0].key and (camera.status.late, camera.status.stretched) == (1, 0)
    assert_same(after, as_a_file[key + 3 :])


def test_a_key_frame_that_had_to_wait_for_another_camera_moves_into_a_lull(camera, frames, as_a_file):
    key, next_key = [n for n, answer in enumerate(as_a_file) if answer.key][1:3]
    camera.push(frames[:key])
    camera.turns.ask("another", 0, 10)
    camera.answering.clear()
    camera.push([frames[key]], DUE)
    camera.turns.end("another")
    camera.answering.set()
    keys = [answer.key for answer in camera.push(frames[key + 1 : next_key + 1])]
    assert not keys[-1] and any(keys[-4:-1])


def test_a_very_late_answer_is_caught_up_in_bounded_memory(camera, frames):
    camera.push(frames[:1])
    camera.answering.clear()
    camera.push(frames[1:90], DUE)
    assert len(camera.live._asked.steps) <= MOST_STEPS
    camera.answering.set()
    until(lambda: not camera.turns.stuck_seconds())
    assert iou(camera.push(frames[90:91])[0].objects.boxes, true_box(frames[90])) > 0.6


def test_a_busy_detector_stretches_the_interval_and_sheds_nothing(camera, frames):
    camera.push(frames[:1])
    camera.turns.cost = 5
    camera.turns.ask("another", 0, 10)
    assert not any(answer.key for answer in camera.push(frames[1:40]))
    camera.turns.end("another")
    assert camera.push(frames[40:41])[0].key and camera.status.stretched == 1


def test_shed_frames_leave_the_motion_right(camera, frames):
    camera.push(frames[:1])
    camera.turns.cost = 5
    camera.turns.ask("another", 0, 10)
    for start in range(1, 25, 3):
        assert camera.push(frames[start : start + 2], STALE) == [None, None]
        (answer,) = camera.push([frames[start + 2]])
    assert (
        iou(answer.objects.boxes, true_box(frames[24]))
        > 0.75
        > iou(true_box(frames[0]), true_box(frames[24]))
    )


def test_a_frame_that_gets_no_core_in_time_is_shed_before_any_work(camera, frames, monkeypatch):
    camera.push(frames[:1])
    camera.turns.cores = threading.Semaphore(0)
    with monkeypatch.context() as patch:
        patch.setattr(camera.parts, "prepare", lambda frame: pytest.fail("worked without a core"))
        assert camera.push(frames[1:2], 2.5 * DEADLINE - 0.05) == [None]
    camera.turns.cores.release()
    assert iou(camera.push(frames[2:3])[0].objects.boxes, true_box(frames[2])) > 0.75


def test_a_camera_that_waits_for_the_detector_or_fails_keeps_no_core(camera, frames, monkeypatch):
    cores = camera.turns.cores = threading.BoundedSemaphore(1)
    camera.answering.clear()
    with ThreadPoolExecutor(1) as thread:
        pushed = thread.submit(camera.push, frames[:1])
        until(lambda: not camera.turns.idle)
        was_free = cores.acquire(timeout=30)
        camera.answering.set()
        assert was_free and pushed.result()[0].key
    cores.release()
    monkeypatch.setattr(camera.parts, "prepare", lambda frame: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        camera.push(frames[1:2])
    assert cores.acquire(blocking=False)


def test_nothing_is_carried_across_a_break_that_was_shed(camera, frames):
    camera.push(frames[:2])
    camera.turns.cost = 5
    camera.turns.ask("another", 0, 10)
    camera.push([replace(frames[2], continues=False)], STALE)
    assert camera.push(frames[3:5]) == [None, None], "no result, rather than an empty scene"


def test_accurate_mode_gives_a_files_results_and_sheds_what_is_old(coarse_pipeline, frames):
    def stream():
        return make_stream(
            coarse_pipeline.backend, coarse_pipeline.bundle, RunOptions("accurate", lookahead=False)
        )

    live, plain = live_stream(stream(), Access(Turns(), Status(max_gap=10), DEADLINE)), stream()
    answers = [live.push(frame, time.monotonic(), newest=True) for frame in frames[:2]]
    assert_same(answers, [next(plain.push(frame, plain.prepare(frame))) for frame in frames[:2]])
    assert live.push(frames[2], time.monotonic() - DUE, newest=False) is None
