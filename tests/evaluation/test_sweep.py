from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyhop.evaluation.comparison import EqualAccuracy
from keyhop.evaluation.sweep import cheapest_match, sweep

FRAME = SimpleNamespace(series="frame", interval=None, seconds=600, ap50=90)
INTERVALS = (2, 3, 4, 6, 8, 12, 16)


def row(peer, own_seconds, loss, interval):
    """Of a peer that loses `loss` of AP50 with each frame between key frames."""
    charged, ap50 = FRAME.seconds / interval, FRAME.ap50 - loss * (interval - 1)
    return SimpleNamespace(
        series=peer, interval=interval, seconds=charged + own_seconds, detector_seconds=charged, ap50=ap50
    )


def swept(peer, own_seconds, loss, others, ap50):
    rows = []
    notes = sweep(
        lambda each: rows.append(row(peer, own_seconds, loss, each)) or rows[-1], FRAME, others, ap50
    )
    return rows, notes


def test_a_match_between_two_intervals_is_interpolated_in_the_peers_favour():
    rows = [row("Norfair", 0, 2, 4), row("Norfair", 0, 2, 8), row("KCF", 90, 2, 6)]
    match = cheapest_match(FRAME, rows, ap50=80)
    assert (match.peer, match.interval, match.seconds) == ("Norfair", 6, pytest.approx(100))
    assert cheapest_match(FRAME, rows, ap50=88).seconds == pytest.approx(300)
    assert cheapest_match(FRAME, rows, ap50=10).seconds == 75
    assert cheapest_match(FRAME, rows, ap50=91) is None


def test_a_ratio_is_only_a_floor_where_the_peer_might_have_gone_further():
    rows = [FRAME, *(row("Norfair", 0, 1, each) for each in INTERVALS)]
    within, beyond = (EqualAccuracy.of(row("keyhop", 0, loss, 24), rows) for loss in (0.2, 1))
    assert not within.at_least and within.peer_interval == pytest.approx(5.6)
    assert beyond.cost == "at least 0.67"


def test_a_leading_or_quick_peer_gets_its_whole_curve_and_a_hopeless_one_a_single_row():
    leader, notes = swept("MedianFlow", 30, 1, [], ap50=86)
    assert sorted(each.interval for each in leader) == list(INTERVALS) and not notes
    assert len(swept("Norfair", 3, 4, leader, ap50=86)[0]) == len(INTERVALS)
    assert [each.interval for each in swept("MOSSE", 30, 4, leader, ap50=86)[0]] == [4]
    slow, notes = swept("CSRT", 300, 0.5, leader, ap50=86)
    assert len(slow) == 1 and len(notes) == 2
    assert notes[1].endswith("CSRT was not run above interval 4: MedianFlow reaches keyhop's AP50 for less.")


@given(st.floats(0, 700), st.floats(0.1, 5), st.floats(0.1, 5), st.floats(50, 89.9))
def test_the_rows_left_out_never_change_the_figure(own_seconds, loss, rival_loss, ap50):
    others = [row("Norfair", 3, rival_loss, each) for each in INTERVALS]
    some, _ = swept("KCF", own_seconds, loss, others, ap50)
    every = [row("KCF", own_seconds, loss, each) for each in INTERVALS]
    found, wanted = (cheapest_match(FRAME, others + rows, ap50).seconds for rows in (some, every))
    assert found <= wanted * (1 + 1e-9)
