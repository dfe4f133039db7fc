"""An object as the scene knows it, and whether it is at rest.

Rest is judged by the detector's confident boxes alone: carried ones drift, and weak ones wander.
"""

import uuid
from dataclasses import dataclass, field
from typing import Literal

from keyhop.daemon.places import Standing

RESTING_SECONDS = 1.5
PARKED_SECONDS = 5.0
LEAST_MEMORY, MOST_MEMORY = 60.0, 24 * 3600.0
JITTER = 0.008
"""How far the detector's edges wander on an object that is still. To a small one, that is a lot."""

Box = tuple[float, float, float, float]
"""In unit coordinates."""


def new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(eq=False)
class Thing:
    label: str
    score: float
    box: Box
    """As last seen."""
    home: Box
    """Where it last came to rest."""
    id: str = field(default_factory=new_id)
    stage: Literal["new", "announced", "remembered"] = "new"
    """A remembered thing is back without a word if it is seen in its place, and new once it moves."""
    track: int | None = None
    runs_seen: int = 0
    runs_missed: int = 0
    runs_astray: int = 0
    seconds_since_move: float = 0.0
    still_seconds: float = 0.0
    """As much of that time as the detector has confirmed."""
    unseen_seconds: float = 0.0
    has_moved: bool = False
    standing: Standing = field(default_factory=Standing)

    @property
    def resting(self) -> bool:
        """It is looked for in its place first, and that place is remembered."""
        return self.stage == "remembered" or self.still_seconds >= RESTING_SECONDS

    @property
    def parked(self) -> bool:
        """Zones and lines take no notice of its box either."""
        return self.stage == "remembered" or (
            self.stage == "announced" and self.still_seconds >= PARKED_SECONDS
        )

    @property
    def memory_seconds(self) -> float:
        """How long its place is kept: a minute for a caller, so that the next one alerts, a day for a car."""
        return min(max(self.still_seconds**2 / 10, LEAST_MEMORY), MOST_MEMORY)

    def has_left_home(self, *, key: bool, confident: bool) -> bool:
        """Called for each sighting. `key` says that its box is the detector's own."""
        confirmed = key and confident
        if not self.parked:
            astray = (
                confirmed and min(share_within(self.box, self.home), share_within(self.home, self.box)) < 0.7
            )
        else:
            within = share_within(self.box, self.home)
            # A box that only shrinks is partly hidden, and one that strays once may have joined a passer's.
            if confirmed:
                self.runs_astray = self.runs_astray + 1 if within < 0.7 else 0
            astray = self.runs_astray >= 2 or (confident and within < 0.3)
        if confirmed and not (astray or self.runs_astray):
            self.still_seconds = self.seconds_since_move
        return astray

    def move_home(self) -> None:
        self.home, self.has_moved = self.box, True
        self.seconds_since_move = self.still_seconds = self.runs_astray = 0


def padded(box: Box) -> Box:
    return box[0] - JITTER, box[1] - JITTER, box[2] + JITTER, box[3] + JITTER


def share_within(box: Box, other: Box) -> float:
    """Of `box`, inside `other` or within jitter of it."""
    left, top, right, bottom = padded(other)
    width, height = min(box[2], right) - max(box[0], left), min(box[3], bottom) - max(box[1], top)
    return max(width, 0) * max(height, 0) / ((box[2] - box[0]) * (box[3] - box[1]))
