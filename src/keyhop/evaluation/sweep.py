"""A peer's curve of speed against accuracy, and what it costs to match keyhop's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import get_args

from keyhop.evaluation.bench import Row
from keyhop.evaluation.variants import Peer

PEERS: tuple[Peer, ...] = get_args(Peer)
FIRST_INTERVAL = 4
SHORTER, LONGER = (3, 2), (6, 8, 12, 16)
"""At an interval of 1, every peer is `frame` mode."""
SLOW_SHARE, SLOW_SECONDS = 0.03, 10
"""A peer is slow if its own work on a row passes that share of `frame` mode's time, and those seconds."""


@dataclass(frozen=True)
class Match:
    """The cheapest point on a peer's curve that reaches an AP50."""

    peer: str
    seconds: float
    interval: float


def cheapest_match(frame: Row, rows: Sequence[Row], ap50: float) -> Match | None:
    """Of all the peers in `rows`. None if not even `frame` mode reaches `ap50`.

    Between two intervals, it is speed that is interpolated, which never costs the peer more than time would.
    """
    matches = []
    for peer in PEERS:
        curve = sorted((row for row in rows if row.series == peer), key=lambda row: row.interval or 1)
        matches += [Match(peer, row.seconds, row.interval or 1) for row in curve if row.ap50 >= ap50]
        for near, far in pairwise([frame, *curve]):
            if near.ap50 >= ap50 > far.ap50:
                share = (near.ap50 - ap50) / (near.ap50 - far.ap50)
                speed = (1 - share) / near.seconds + share / far.seconds
                interval = (1 - share) * (near.interval or 1) + share * (far.interval or 1)
                matches.append(Match(peer, 1 / speed, interval))
    if frame.ap50 >= ap50:
        matches.append(Match("frame mode", frame.seconds, 1))
    return min(matches, key=lambda match: match.seconds, default=None)


def sweep(measure: Callable[[int], Row], frame: Row, others: Sequence[Row], ap50: float) -> list[str]:
    """Measure one peer at each interval that is worth its time, and say why any were left out.

    A longer interval is taken to be cheaper and no more accurate. A slow peer runs only the rows that
    could give it a cheaper match of `ap50` than `others` have.
    """
    first = measure(FIRST_INTERVAL)
    own_seconds = first.seconds - (first.detector_seconds or 0)
    slow = own_seconds > max(SLOW_SHARE * frame.seconds, SLOW_SECONDS)
    match = cheapest_match(frame, others, ap50)
    to_beat = match.seconds if match else math.inf
    beaten = f"{match.peer if match else 'nothing'} reaches keyhop's AP50 for less"

    def against_shorter(last: Row) -> str | None:
        if last.seconds >= frame.seconds:
            return "it already costs more than frame mode"
        if slow and last.ap50 >= ap50:
            return "it is slow, and already reaches keyhop's AP50"
        return f"it is slow, and {beaten}" if slow and last.seconds >= to_beat else None

    def against_longer(last: Row) -> str | None:
        saving = (last.detector_seconds or 0) * (1 - (last.interval or 1) / LONGER[-1])
        if slow and last.ap50 < ap50:
            return "it is slow, and already below keyhop's AP50"
        return f"it is slow, and {beaten}" if slow and last.seconds - saving >= to_beat else None

    notes = []
    for intervals, side, against in ((SHORTER, "below", against_shorter), (LONGER, "above", against_longer)):
        last = first
        for interval in intervals:
            if reason := against(last):
                notes.append(f"{last.series} was not run {side} interval {last.interval}: {reason}.")
                break
            last = measure(interval)
    return notes
