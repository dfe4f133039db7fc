from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyhop import Detection
from keyhop.daemon.places import Places
from keyhop.daemon.scene import Scene
from keyhop.video.geometry import Size

PLACES = Places({"yard": [[0.4, 0], [0.7, 0], [0.7, 1], [0.4, 1]]}, {"gate": [[0.3, 0.9], [0.3, 0.2]]})
ARRIVAL = ["appeared", "crossed_line", "entered_zone"]


def car(x, track=1, *, score=0.95, bottom=600, width=100, label="car"):
    return Detection((x - width / 2, bottom - 80, x + width / 2, bottom), score, label, track, 0)


class Film:
    """Ten results a second, with the detector on every fifth."""

    def __init__(self, stored=None):
        self.scene = Scene(PLACES, 0.5, stored)
        self.frame = 0

    def play(self, frames, **conditions):
        self.events = []
        for detections in frames:
            time, key = self.frame / 10, self.frame % 5 == 0
            self.events += self.scene.update(detections, Size(1000, 1000), time, key=key, **conditions)
            self.frame += 1
        return [event["type"] for event in self.events]

    def hold(self, seconds, *detections):
        return self.play([detections] * round(seconds * 10))

    def drive(self, start, end, track=1, beside=(), **looks):
        return self.play(
            [car(x, track, **looks), *beside] for x in range(start, end, 10 if end > start else -10)
        )


@pytest.fixture
def parked():
    film = Film()
    assert film.drive(100, 550) + film.hold(60, car(550)) == ARRIVAL
    return film


def test_a_passing_object_sends_each_event_once_and_in_order():
    film = Film()
    assert film.drive(100, 900) == [*ARRIVAL, "left_zone"]
    assert len({event["object"]["id"] for event in film.events}) == 1
    assert (film.events[1]["line"], film.events[1]["direction"], film.events[2]["zone"]) == (
        "gate",
        "right",
        "yard",
    )
    assert film.hold(2) == [] and film.hold(2) == ["left"]
    assert film.drive(380, 200, track=2) == ["appeared", "crossed_line"]
    assert film.events[1]["direction"] == "left"


def test_passing_beyond_the_end_of_a_line_does_not_cross_it():
    assert Film().drive(100, 380, bottom=960) == ["appeared"]


def test_a_box_that_trembles_on_an_edge_sends_nothing_more():
    random = np.random.default_rng(0)
    for edge, expected in ((400, ["appeared", "entered_zone"]), (300, ["appeared"])):
        assert Film().play([car(edge + random.uniform(-12, 12))] for _ in range(300)) == expected


def test_an_unsure_object_needs_a_second_detector_run_and_keeps_its_crossing():
    assert Film().play([[car(100, score=0.6)]] * 5 + [[]] * 60) == []
    assert Film().play([car(x, score=0.6)] for x in range(270, 390, 20)) == ["appeared", "crossed_line"]


def test_a_parked_object_does_not_alert_again(parked):
    assert parked.hold(20) + parked.hold(5, car(552, track=7)) == [], "hidden, then a new track"
    assert parked.hold(100, car(550, track=7, score=0.3)) == [], "under the threshold"
    assert parked.hold(5, car(550, track=8, label="truck"), car(551, track=9)) == [], "doubled"
    assert parked.hold(5, car(520, 8, width=40), car(585, 10, width=30)) == [], "split by a passer"
    assert parked.hold(400) == ["left_zone", "left"]
    assert parked.hold(30, car(550, track=11)) == [], "back after the night"
    assert parked.drive(550, 680, track=11) == ["appeared", "entered_zone"], "but nothing moves unannounced"


def test_a_parked_object_does_not_alert_after_a_restart_and_is_seen_to_leave(parked):
    identity = parked.scene.stored()
    film = Film(identity)
    assert film.hold(10, car(548, track=3)) == []
    assert film.drive(550, 900, track=3) + film.hold(5) == ["left_zone", "left"]
    assert film.events[0]["object"]["id"] in identity


def test_a_small_marginal_object_whose_box_wanders_alerts_once():
    random, film, events = np.random.default_rng(0), Film(), []
    for track in range(1, 40):
        left, top, right, bottom = np.array([800, 300, 812, 320]) + random.uniform(-3, 3, 4)
        seen = Detection((left, top, right, bottom), random.uniform(0.5, 0.8), "car", track, 0)
        drifted = Detection((left + 30, top, right + 30, bottom), 0.3, "car", track, 0)
        events += film.hold(1, seen) + film.hold(0.5, drifted) + film.hold(random.choice([0, 8]))
    assert events.count("appeared") == 1


def test_one_caller_does_not_silence_the_next_in_the_same_place():
    film, visit = Film(), ["appeared", "entered_zone", "left_zone", "left"]
    assert film.hold(0.1, car(550, label="dog")) + film.hold(10) == visit
    assert film.hold(10, car(550, 2, label="person")) + film.hold(120) == visit
    assert film.hold(10, car(550, 3, label="person")) + film.hold(20) == visit


def test_an_outage_makes_nothing_leave(parked):
    parked.frame += 36_000
    assert parked.hold(1) + parked.hold(5, car(550, track=2)) == []


def test_a_passer_that_hides_a_parked_object_is_not_taken_for_it(parked):
    events = parked.drive(100, 500, 2, [car(550)]) + parked.drive(500, 620, 2)
    events += parked.drive(620, 900, 2, [car(550, 3)]) + parked.hold(10, car(550, 3))
    assert events == [*ARRIVAL, "left_zone", "left"]


def test_another_car_in_the_same_place_is_announced(parked):
    assert parked.drive(550, 900) + parked.hold(5) == ["left_zone", "left"]
    assert parked.drive(100, 550, track=2) + parked.hold(10, car(550, 2)) == ARRIVAL


def test_zones_and_lines_are_silent_while_the_view_moves(parked):
    assert parked.play(([car(x)] for x in range(550, 150, -10)), view_moving=True) == []
    assert parked.hold(10, car(160)) == []
    assert parked.drive(160, 500) == ["crossed_line", "entered_zone"]


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_events_pair_up_whatever_the_tracks_do(seed):
    random, film, events = np.random.default_rng(seed), Film(), []
    for _ in range(12):
        count = random.integers(4)
        starts, speeds = random.choice([200, 450, 550], count), random.choice([0, 0, 2, -2], count)
        tracks, scores = random.permutation(5)[:count].tolist(), random.uniform(0.3, 1, count).tolist()
        cars = list(zip(starts, speeds, tracks, scores, strict=True))
        frames = range(random.integers(70))
        film.play([car(x + v * n, track + 1, score=score) for x, v, track, score in cars] for n in frames)
        events += film.events
        if random.random() < 0.3:
            film = Film(film.scene.stored())
    film.hold(60)
    open_counts = Counter()
    for event in events + film.events:
        identity, kind = event["object"]["id"], event["type"]
        assert (kind == "appeared") != bool(open_counts[identity])
        open_counts[identity] += {"appeared": 1, "left": -1}.get(kind, 0)
        open_counts[identity, "yard"] += {"entered_zone": 1, "left_zone": -1}.get(kind, 0)
        assert open_counts[identity, "yard"] in (0, 1)
    assert not any(open_counts.values())
