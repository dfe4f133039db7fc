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
QUICK_SECONDS = 7
"""A peer that needs no more for its own work on a row always gets its whole curve."""
SLOW_SHARE = 0.15
"""Any other gets it only if no peer before it is better, and it needs no more of `frame` mode's time."""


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

    A longer interval is taken to be cheaper and no more accurate. A peer that is slow or dominated
    runs only the rows that could give it a cheaper match of `ap50` than `others` have.
    """
    first = measure(FIRST_INTERVAL)
    own_seconds = first.seconds - (first.detector_seconds or 0)
    rival = cheapest_match(frame, others, first.ap50)
    dominated = rival is not None and rival.seconds < first.seconds
    pruned = own_seconds > QUICK_SECONDS and (dominated or own_seconds > SLOW_SHARE * frame.seconds)
    match = cheapest_match(frame, others, ap50)
    to_beat = match.seconds if match else math.inf
    beaten = f"{match.peer if match else 'nothing'} reaches keyhop's AP50 for less"

    def against_shorter(last: Row) -> str | None:
        if last.seconds >= frame.seconds:
            return "it already costs more than frame mode"
        if pruned and last.ap50 >= ap50:
            return "it already reaches keyhop's AP50"
        return beaten if pruned and last.seconds >= to_beat else None

    def against_longer(last: Row) -> str | None:
        saving = (last.detector_seconds or 0) * (1 - (last.interval or 1) / LONGER[-1])
        if pruned and last.ap50 < ap50:
            return "it is already below keyhop's AP50"
        return beaten if pruned and last.seconds - saving >= to_beat else None

    notes = []
    for intervals, side, against in ((SHORTER, "below", against_shorter), (LONGER, "above", against_longer)):
        last = first
        for interval in intervals:
            if reason := against(last):
                notes.append(
                    f"To save time, {last.series} was not run {side} interval {last.interval}: {reason}."
                )
                break
            last = measure(interval)
    return notes
