"""The parts that share out time, on a clock of the tests' own."""

from collections import Counter, deque
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from keyhop.daemon.backlog import MOST_BYTES, Arrival, Backlog
from keyhop.daemon.turns import Turns


def crowd(max_gaps, cost):
    """Every camera asks on each of ten frames a second. Gives the turns of each, and the longest wait."""
    now = 0.0
    turns, queue, served, counts = Turns(lambda: now), deque(), [0.0] * len(max_gaps), Counter()
    free_at = longest = 0.0
    for tick in range(1200):
        while queue and queue[0][0] <= tick / 10:
            now, camera = queue.popleft()
            turns.end(camera)
        now = tick / 10
        for camera, max_gap in enumerate(max_gaps):
            if turns.ask(camera, served[camera], max_gap) is not None:
                longest = max(longest, free_at - now) if now > 20 else 0
                served[camera], free_at = now, max(free_at, now) + cost
                queue.append((free_at, camera))
                counts[camera] += 1
    return [counts[camera] for camera in range(len(max_gaps))], longest


@given(st.integers(2, 12), st.floats(0.15, 1.5))
def test_turns_are_fair_and_their_wait_is_bounded(cameras, cost):
    counts, longest = crowd([10] * cameras, cost)
    assert max(counts) - min(counts) <= 3 and longest < 1.1
    assert sum(counts) * cost > 0.85 * 120, "the detector is kept busy"


def test_a_camera_with_a_shorter_gap_gets_more_turns_but_starves_none():
    (urgent, *others), _ = crowd([3] + [12] * 11, 0.4)
    assert 120 / urgent < 3 and 120 / min(others) < 12 and urgent > 2 * max(others)


def test_a_camera_that_has_gone_holds_no_place():
    now = 0.0
    turns = Turns(lambda: now)
    turns.cost = 2
    assert turns.ask("busy", 0, 10) == 0 and turns.ask("gone", -100, 10) is None
    now = 3.0
    assert turns.stuck_seconds() == 3
    turns.end("busy")
    assert turns.ask("busy", 0, 10) == 0


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([10, MOST_BYTES // 3]), st.booleans()), max_size=60))
def test_a_backlog_drops_only_up_to_a_whole_picture_and_counts_it(steps):
    backlog, taken = Backlog(longest_wait=2), []
    arrivals = iter(backlog)
    for number, (whole, size, take) in enumerate([*steps, (True, 10, False)]):
        backlog.put(Arrival(None, SimpleNamespace(is_keyframe=whole, size=size), number / 2, number))
        assert sum(each.size for each in backlog._arrivals) < 1.5 * MOST_BYTES
        if take and backlog:
            taken.append(next(arrivals))
    backlog.close()
    expected = 0
    for arrival in [*taken, *arrivals]:
        assert arrival.utc == expected + arrival.dropped and (arrival.is_whole_picture or not arrival.dropped)
        expected = arrival.utc + 1
    assert expected == len(steps) + 1
