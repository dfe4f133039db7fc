import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keyhop.runtime.objects import Objects
from keyhop.runtime.tracks import Tracks, overlaps


def at(*lefts, scores=0.9, labels=1):
    boxes = np.array([[left, 0.4, left + 0.05, 0.6] for left in lefts], np.float32).reshape(-1, 4)
    return Objects.detected(boxes, np.full(len(lefts), scores, np.float32), np.full(len(lefts), labels))


def follow(frames):
    tracks = Tracks()
    return [tracks.link(found, index, index / 25).tracks.tolist() for index, found in enumerate(frames)]


def test_objects_that_cross_keep_their_ids():
    ids = follow([at(0.2 + 0.02 * step, 0.61 - 0.02 * step) for step in range(20)])
    assert ids == [[0, 1]] * 20


def ids_at_third_key(first, second, third, carried):
    tracks = Tracks()
    tracks.link(first, 0, 0.0)
    tracks.link(second, 10, 0.4, overlaps(second.boxes, second.boxes))
    return tracks.link(third, 20, 0.8, overlaps(carried.boxes, third.boxes)).tracks.tolist()


def test_an_id_stays_with_its_object_when_its_box_is_carried_off_by_a_passer_by():
    assert ids_at_third_key(at(0.3, 0.7), at(0.45, 0.55), at(0.6, 0.4), carried=at(0.402, 0.42)) == [0, 1]


def test_objects_that_meet_and_turn_back_keep_their_ids():
    assert ids_at_third_key(at(0.3, 0.7), at(0.45, 0.55), at(0.4, 0.6), carried=at(0.4, 0.6)) == [0, 1]


def test_an_id_survives_a_short_occlusion_but_not_a_long_one():
    def hidden_for(frames):
        return follow([at() if 5 <= step < 5 + frames else at(0.01 * step) for step in range(frames + 6)])[-1]

    assert hidden_for(25) == [0]
    assert hidden_for(75) == [1]


def test_an_object_that_one_key_frame_misses_keeps_its_id_however_far_apart_they_are():
    def ids_after(*runs):
        tracks = Tracks()
        return [tracks.link(found, 12 * run, 6.0 * run) for run, found in enumerate(runs)][-1].tracks.tolist()

    assert ids_after(at(0.3), at(), at(0.3)) == [0]
    assert ids_after(at(0.3), at(), at(), at(0.3)) == [1]


def test_an_id_survives_a_change_of_label():
    assert follow([at(0.3, labels=1), at(0.3, labels=2), at(0.3, labels=1)]) == [[0]] * 3


def test_a_weak_duplicate_does_not_take_a_strong_track():
    assert follow([at(0.3), at(0.3, 0.31, scores=[0.1, 0.9])])[1] == [1, 0]


def test_no_id_crosses_a_cut():
    tracks = Tracks()
    tracks.link(at(0.3), 0, 0.0)
    tracks.forget()
    assert tracks.link(at(0.3), 1, 0.04).tracks.tolist() == [1]


@given(st.lists(st.lists(st.floats(0, 0.9), max_size=8), max_size=12))
def test_ids_are_unique_within_a_frame(frames):
    for lefts, ids in zip(frames, follow([at(*lefts) for lefts in frames]), strict=True):
        assert len(set(ids)) == len(lefts)
