"""Fast mode on synthetic video with the shipped network, where a script stands in for the detector."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import encode, pan, read_frames, texture
from keyhop.backends.pytorch import TorchBackend
from keyhop.boxes import iou
from keyhop.evaluation.baselines import HoldCarrier, NoMotion
from keyhop.models.mmnet import load_mmnet
from keyhop.models.sources import temporal_sources
from keyhop.options import SHIPPED_WEIGHTS
from keyhop.runtime.memory import Estimate, MemoryCarrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import BURST, LIVE_PACE, MAX_AGE, AdaptiveScheduler, FixedScheduler
from keyhop.runtime.streams import LOOKAHEAD_FRAMES, FastStream
from keyhop.video.estimator import MotionEstimator
from keyhop.video.geometry import Size

SIZE = Size(448, 320)
BACKEND = TorchBackend(temporal_sources(load_mmnet(SHIPPED_WEIGHTS)))


def sure_of(boxes):
    boxes = (np.reshape(boxes, (-1, 4)) / SIZE.box_scale).astype(np.float32)
    return Objects.detected(boxes, np.full(len(boxes), 0.99, np.float32), np.ones(len(boxes), int))


def fast_stream(script, scheduler, *, lookahead, slots=(4, 8), carrier=None, estimator=MotionEstimator):
    carrier = carrier or partial(MemoryCarrier, BACKEND, slots)
    return FastStream(
        lambda frame: sure_of(script(frame.index)),
        [SIZE],
        carrier,
        scheduler,
        estimator(),
        lookahead=lookahead,
    )


def answers(frames, *arguments, **settings):
    stream = fast_stream(*arguments, **settings)
    return [answer for frame in frames for answer in stream.push(frame, stream.prepare(frame))] + list(
        stream.finish()
    )


def film(path, frames, script):
    pictures = [texture(*SIZE) // 2 + 100 for _ in range(frames)]
    for index, picture in enumerate(pictures):
        for number, (left, top, right, bottom) in enumerate(script(index)):
            picture[top:bottom, left:right] = texture(right - left, bottom - top, seed=number + 1) // 2
    return read_frames(encode(path / "clip.mp4", pictures))


def keys(results):
    return [answer.frame.index for answer in results if answer.key]


def walker(index):
    return [(40 + 6 * index, 60 + index, 90 + 6 * index, 180 + index)]


@pytest.mark.parametrize("lookahead", [False, True])
def test_a_moving_object_is_followed_under_one_id(tmp_path, lookahead):
    results = answers(film(tmp_path, 30, walker), walker, FixedScheduler(10), lookahead=lookahead)
    assert keys(results) == [0, 10, 20]
    for index, (_, _, objects) in enumerate(results):
        assert objects.tracks.tolist() == [0] and objects.scores[0] > 0.8
        assert iou(objects.boxes, sure_of(walker(index)).boxes) > 0.8


def test_waiting_frames_can_give_up_their_pictures(tmp_path):
    frames = film(tmp_path, 8, walker)

    def detect(frame):
        assert frame.rgb().shape[:2] == SIZE[::-1]
        return sure_of(walker(frame.index))

    def run(images):
        parts = HoldCarrier, FixedScheduler(5), MotionEstimator()
        stream = FastStream(detect, [SIZE], *parts, lookahead=True, images=images)
        pushed = [answer for frame in frames for answer in stream.push(frame, stream.prepare(frame))]
        return [(answer.frame.time, answer.frame.picture.width) for answer in [*pushed, *stream.finish()]]

    assert run(images=True) == [(frame.time, SIZE.width) for frame in frames]
    assert run(images=False) == [(each.time, SIZE.width * (each.index in (0, 4, 5, 7))) for each in frames]


def test_look_ahead_supplies_an_object_that_appeared_between_key_frames(tmp_path):
    def script(index):
        return walker(index) if index >= 4 else []

    frames = film(tmp_path, 11, script)

    def reported(lookahead):
        results = answers(frames, script, FixedScheduler(10), lookahead=lookahead)
        return [frame.index for frame, _, objects in results if (objects.scores >= 0.5).any()]

    assert reported(lookahead=False) == [10]
    # The head can take a frame to be sure that an object is not there.
    assert reported(lookahead=True) in (list(range(3, 11)), list(range(4, 11)))


def test_an_object_that_vanishes_loses_its_score(tmp_path):
    def script(index):
        return walker(index) if index < 4 else []

    results = answers(film(tmp_path, 9, script), script, FixedScheduler(10), lookahead=False)
    assert results[3].objects.scores[0] > 0.5 > results[8].objects.scores[0]


def test_more_objects_than_slots_changes_nothing(tmp_path):
    def crowd(index):
        return [
            (left + 2 * index, top, left + 2 * index + 30, top + 60)
            for left in range(20, 400, 60)
            for top in (20, 120, 220)
        ]

    frames = film(tmp_path, 4, crowd)
    few, many = (
        answers(frames, crowd, FixedScheduler(9), lookahead=False, slots=[n])[-1].objects for n in (4, 32)
    )
    assert len(few) == 21
    assert few.boxes == pytest.approx(many.boxes, abs=1e-4)


@pytest.mark.parametrize("lookahead", [False, True])
def test_a_cut_gets_a_key_frame_and_nothing_crosses_it(tmp_path, lookahead):
    frames = read_frames(encode(tmp_path / "cut.mp4", pan(5, size=SIZE) + pan(5, size=SIZE, seed=1)))
    results = answers(
        frames, lambda _: walker(9), AdaptiveScheduler(lookahead=lookahead), lookahead=lookahead
    )
    assert 5 in keys(results)
    before, after = (
        {int(track) for _, _, objects in shot for track in objects.tracks}
        for shot in (results[:5], results[5:])
    )
    assert before and after and not before & after


@pytest.mark.parametrize("grain", [0, 8, 25])
def test_a_still_night_scene_gets_few_key_frames_however_noisy(tmp_path, grain):
    dark, random = texture(*SIZE) * 0.15 + 15, np.random.default_rng(0)
    pictures = [
        (dark + random.normal(0, grain, (*SIZE[::-1], 1))).clip(0, 255).astype(np.uint8) for _ in range(60)
    ]
    frames = read_frames(encode(tmp_path / "night.mp4", pictures, options={"preset": "ultrafast", "g": "5"}))
    assert (
        len(keys(answers(frames, lambda _: [], AdaptiveScheduler(lookahead=False), lookahead=False)))
        <= 60 // 10
    )


def test_an_object_entering_an_empty_scene_brings_a_key_frame_forward(tmp_path):
    def script(index):
        return walker(index) if index >= 6 else []

    results = answers(film(tmp_path, 20, script), script, AdaptiveScheduler(lookahead=False), lookahead=False)
    assert 6 <= keys(results)[1] <= 12


@pytest.fixture(scope="module")
def eighty_frames(tmp_path_factory):
    return read_frames(encode(tmp_path_factory.mktemp("pan") / "pan.mp4", pan(80, size=(64, 48))))


@given(st.integers(1, 80), st.integers(1, 90), st.booleans())
def test_every_frame_is_answered_once_in_order_and_soon(eighty_frames, count, interval, lookahead):
    stream = fast_stream(
        walker, FixedScheduler(interval), lookahead=lookahead, carrier=HoldCarrier, estimator=NoMotion
    )
    results = []
    for frame in eighty_frames[:count]:
        results += stream.push(frame, stream.prepare(frame))
        assert frame.index + 1 - len(results) <= (LOOKAHEAD_FRAMES if lookahead else 0)
    results += stream.finish()
    assert [answer.frame.index for answer in results] == list(range(count))
    assert keys(results) == list(range(0, count, interval))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_key_frames_stay_within_the_budget_and_the_maximum_age(doubts):
    scheduler, objects, due = AdaptiveScheduler(lookahead=False), sure_of(walker(0)), [0]
    for index in range(1, 300):
        doubt = doubts[index % len(doubts)]
        if scheduler.is_due(
            objects, Estimate(objects.boxes, np.array([1 - doubt]), np.array([doubt]), doubt)
        ):
            scheduler.restart()
            due.append(index)
    assert np.diff([*due, 300]).max() <= MAX_AGE
    assert len(due) <= 300 * LIVE_PACE.key_share + BURST + 1
