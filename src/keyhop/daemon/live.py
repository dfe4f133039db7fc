"""The modes against the clock. A live stream answers a frame at once, or sheds it by giving None."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from keyhop.daemon.status import Status
from keyhop.daemon.turns import Turns
from keyhop.daemon.view import THUMBNAIL
from keyhop.runtime.lookahead import carried
from keyhop.runtime.memory import Carrier
from keyhop.runtime.objects import Objects
from keyhop.runtime.scheduler import AdaptiveScheduler
from keyhop.runtime.streams import Answer, FastStream, Stream
from keyhop.runtime.tracks import Tracks, overlaps
from keyhop.video.frame import Frame
from keyhop.video.motion import Motion

# How old a frame is, in deadlines, when its camera...
BEHIND = 1.5
"""...leaves the detector alone, so that there is time for every frame."""
STALE = 2.5
"""...sheds it."""
TOO_LATE = 3.5
"""...sheds it even though the work is done."""
OVERDUE = 0.6
"""The share of its longest allowed gap after which a camera asks for the detector, whatever else holds."""
MOST_EARLY = 2
"""Frames by which a key frame may be brought forward."""
MOST_STEPS = 32
"""Frames kept for a late answer to catch up through. Past this they are merged in pairs."""

Outcome = TypeVar("Outcome")


class Live(Protocol):
    def push(self, frame: Frame, arrived_at: float, *, newest: bool) -> Answer | None:
        """`arrived_at` is on the monotonic clock, and `newest` says that no later frame is waiting."""

    def glance(self, frame: Frame) -> np.ndarray:
        """A small RGB picture of the frame that was just answered."""


class Access:
    """One camera's way to the detector and the cores."""

    def __init__(self, turns: Turns, status: Status, deadline: float) -> None:
        self.status = status
        self.deadline = deadline
        self.queued = False
        """Whether the last turn had to wait for another camera's."""
        self._turns = turns
        self._has_core = False
        self._served_at = time.monotonic() - status.max_gap
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="keyhop-turn")

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self._served_at > OVERDUE * self.status.max_gap

    @property
    def idle(self) -> bool:
        return self._turns.idle

    def take_core(self, until: float) -> bool:
        """False if `until`, on the monotonic clock, comes first."""
        seconds = until - time.monotonic()
        self._has_core = seconds > 0 and self._turns.cores.acquire(timeout=seconds)
        return self._has_core

    def leave_core(self) -> None:
        if self._has_core:
            self._has_core = False
            self._turns.cores.release()

    def has_answer(self, turn: Future[Any], until: float) -> bool:
        """A camera that waits leaves its core to the others. So few do that none need queue again."""
        if not turn.done() and (seconds := until - time.monotonic()) > 0:
            self.leave_core()
            wait([turn], seconds)
        return turn.done()

    def start(self, work: Callable[[], Outcome]) -> Future[Outcome] | None:
        """None if there is no room now. Asking again soon keeps the camera's place."""
        if (ahead := self._turns.ask(self, self._served_at, self.status.max_gap)) is None:
            return None
        self._served_at, self.queued = time.monotonic(), ahead > 0

        def turn() -> Outcome:
            try:
                return work()
            finally:
                self._turns.end(self)

        return self._thread.submit(turn)


class _Shedding:
    """A stream never sees a shed frame, so it measures its motion from the last one that it did see."""

    def __init__(self) -> None:
        self._steps = 0
        self._continues = False

    def skip(self, frame: Frame) -> None:
        self._continues &= frame.continues

    def keep(self, frame: Frame) -> Frame:
        kept = replace(frame, index=self._steps, continues=frame.continues and self._continues)
        self._steps, self._continues = self._steps + 1, True
        return kept


class EveryFrame:
    """For the modes in which any frame may need the detector. They have no interval to stretch."""

    def __init__(self, stream: Stream[Any], access: Access) -> None:
        self._stream = stream
        self._access = access
        self._shedding = _Shedding()

    def push(self, frame: Frame, arrived_at: float, *, newest: bool) -> Answer | None:
        age = (time.monotonic() - arrived_at) / self._access.deadline
        wanted = age < (STALE if newest else 0.5)
        if not (wanted and (turn := self._access.start(lambda: self._answer(frame)))):
            self._shedding.skip(frame)
            return None
        if (answer := turn.result()).key:
            self._access.status.detector_ran(arrived_at)
        return answer

    def glance(self, frame: Frame) -> np.ndarray:
        return frame.glance(THUMBNAIL)[0]

    def _answer(self, frame: Frame) -> Answer:
        kept = self._shedding.keep(frame)
        return next(self._stream.push(kept, self._stream.prepare(kept)))


class _Key(NamedTuple):
    objects: Objects
    carrier: Carrier


@dataclass
class _Asked:
    """A key frame that the detector has yet to answer."""

    found: Future[Objects]
    frame: Frame
    arrived_at: float
    glance: np.ndarray
    expected: np.ndarray | None
    """The last key frame's boxes, carried to this one."""
    steps: list[tuple[np.ndarray, Motion]] = field(default_factory=list)
    late: bool = False

    def add_step(self, glance: np.ndarray, motion: Motion) -> None:
        if len(self.steps) == MOST_STEPS:
            pairs = zip(self.steps[::2], self.steps[1::2], strict=True)
            self.steps = [(last, first.then(second)) for (_, first), (last, second) in pairs]
        self.steps.append((glance, motion))


class LiveFast:
    """Fast mode with no look-ahead, in which no frame waits past its deadline for the detector.

    A frame that would is answered with carried boxes. When the detector's answer does come, it is
    carried up through the frames since, so that from there on the results are those of a file.
    """

    def __init__(self, parts: FastStream, access: Access) -> None:
        self._parts = parts
        self._access = access
        self._status = access.status
        self._scheduler = AdaptiveScheduler(lookahead=False)
        self._shedding = _Shedding()
        self._tracks = Tracks()
        self._key: _Key | None = None
        self._asked: _Asked | None = None
        self._stretching = self._crowded = self._has_news = False
        self._glance = np.empty(0)

    def push(self, frame: Frame, arrived_at: float, *, newest: bool) -> Answer | None:
        if not self._access.take_core(until=arrived_at + STALE * self._access.deadline):
            self._shedding.skip(frame)
            return None
        try:
            return self._answer(self._shedding.keep(frame), arrived_at)
        finally:
            self._access.leave_core()

    def _answer(self, frame: Frame, arrived_at: float) -> Answer | None:
        age = (time.monotonic() - arrived_at) / self._access.deadline
        observation = self._parts.prepare(frame)
        self._glance, motion = observation.glance, observation.motion
        if motion is None:
            self._key = self._asked = None
            self._tracks.forget()
        self._adopt_in_time(arrived_at)

        estimate = self._key.carrier.step(self._glance, motion) if self._key and motion else None
        if self._asked and motion:
            self._asked.add_step(self._glance, motion)
        elif not (self._key and estimate):
            self._ask(frame, arrived_at, None)
        elif self._scheduler.is_due(self._key.objects, estimate) or self._access.overdue:
            if age < BEHIND or self._access.overdue:
                self._ask(frame, arrived_at, estimate.boxes)
            if not self._asked:
                self._count_stretch()
        elif self._crowded and self._access.idle and self._scheduler.is_due_within(MOST_EARLY):
            # Cameras whose key frames meet would go on meeting, so one that had to wait moves into a lull.
            self._ask(frame, arrived_at, estimate.boxes)

        if self._asked and self._asked.frame is frame and self._adopt_in_time(arrived_at) and self._key:
            objects = self._key.objects
        elif self._key and estimate:
            objects = carried(self._key.objects, estimate)
        else:
            return None  # With nothing to carry, a result would pass for an empty scene.
        if time.monotonic() - arrived_at > TOO_LATE * self._access.deadline:
            return None
        has_news, self._has_news = self._has_news, False
        return Answer(frame, has_news, objects)

    def glance(self, frame: Frame) -> np.ndarray:
        return self._glance

    def _ask(self, frame: Frame, arrived_at: float, expected: np.ndarray | None) -> None:
        if found := self._access.start(lambda: self._parts.detect(frame)):
            self._asked = _Asked(found, frame, arrived_at, self._glance, expected)

    def _adopt_in_time(self, arrived_at: float) -> bool:
        """Wait for the detector for as long as the frame that arrived then can."""
        if not (asked := self._asked):
            return False
        patience = self._access.deadline * (1 if self._key else STALE)
        if not self._access.has_answer(asked.found, until=arrived_at + patience):
            asked.late = True
            return False
        found = asked.found.result()
        agreement = None if asked.expected is None else overlaps(asked.expected, found.boxes)
        objects = self._tracks.link(found, asked.frame.index, asked.frame.time, agreement)
        self._key, self._asked = _Key(objects, self._parts.start_carrier(asked.glance, objects)), None
        self._status.detector_ran(asked.arrived_at, late=asked.late)
        self._stretching, self._has_news = False, True
        self._scheduler.restart()
        self._crowded = asked.late and self._access.queued
        for step in asked.steps:
            if self._scheduler.is_due(objects, self._key.carrier.step(*step)):
                self._count_stretch()
        return True

    def _count_stretch(self) -> None:
        self._status.stretched += not self._stretching
        self._stretching = True


def live_stream(stream: Stream[Any], access: Access) -> Live:
    return LiveFast(stream, access) if isinstance(stream, FastStream) else EveryFrame(stream, access)
