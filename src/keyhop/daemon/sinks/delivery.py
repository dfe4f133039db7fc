"""Getting the store's events to one sink, in order and at least once."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from keyhop.daemon.store import Store, StoredEvent
from keyhop.errors import KeyhopError

log = logging.getLogger(__name__)

MOST_RESULTS = 5000
POLL_SECONDS = 0.1
FIRST_RETRY = 0.25
LONGEST_RETRY = 5.0

Result = tuple[str, str]
"""A camera's name, and a line of JSON."""


class Sink(Protocol):
    takes_results: bool
    most_events: int
    """How many one call of `send` is given."""

    def send(self, events: Sequence[StoredEvent], results: Sequence[Result]) -> None:
        """Return only once the events are safe, or raise. It is also called with nothing to send."""

    def close(self) -> None:
        """Also after a failure, and then `send` is called again."""


class Delivery:
    """Events wait on disk. Results are soon worthless, so they wait in memory, and not through a failure."""

    def __init__(self, name: str, sink: Sink, store: Store) -> None:
        self.sink = sink
        self.fault: str | None = None
        self.delivered = self.lost = self.results_dropped = 0
        self._name = name
        self._store = store
        self._results: deque[Result] = deque(maxlen=MOST_RESULTS)
        self._stopped = threading.Event()
        self._draining = False
        self._place: int = store.notes("sink").get(name, store.newest)
        store.note("sink", name, self._place)

    def start(self, after: "Delivery | None") -> None:
        self._thread = threading.Thread(target=self._run, args=[after], name="keyhop-sink", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return self._store.newest - self._place

    def offer(self, camera: str, line: str) -> None:
        self.results_dropped += len(self._results) == MOST_RESULTS
        self._results.append((camera, line))

    def stop(self, *, drain: bool = False) -> None:
        self._draining = drain
        self._stopped.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self, predecessor: "Delivery | None") -> None:
        if predecessor:
            # Two would write one file, or the old one's farewell would follow the new one's greeting.
            predecessor.join(LONGEST_RETRY)
            self._place = max(self._place, predecessor._place)
        pause = FIRST_RETRY
        while not self._stopped.is_set():
            if self._send():
                pause = FIRST_RETRY
                with self._store.written:
                    self._store.written.wait_for(lambda: self.waiting, POLL_SECONDS)
            else:
                self._stopped.wait(pause)
                pause = min(2 * pause, LONGEST_RETRY)
        while self._draining and (self.waiting or self._results) and self._send():
            pass
        self.sink.close()

    def _send(self) -> bool:
        results = [self._results.popleft() for _ in range(len(self._results))]
        try:
            events = self._store.after(self._place, self.sink.most_events)
            if events and (lost := events[0].number - self._place - 1):
                self._place, self.lost = self._place + lost, self.lost + lost
                log.warning("%s: the queue was full, and its %d oldest events are lost", self._name, lost)
            self.sink.send(events, results)
            if events:
                self._place, self.delivered = events[-1].number, self.delivered + len(events)
                self._store.note("sink", self._name, self._place)
        except Exception as error:
            self.results_dropped += len(results)
            self._fail(error)
            return False
        if self.fault:
            log.info("%s: working again", self._name)
        self.fault = None
        return True

    def _fail(self, error: Exception) -> None:
        # A library's own message may quote a URL or a header.
        cause = error if isinstance(error, KeyhopError) else getattr(error, "strerror", None)
        if (fault := str(cause or type(error).__name__)) != self.fault:
            log.warning("%s: %s. Events wait on disk.", self._name, fault.rstrip("."))
        self.fault = fault
        self.sink.close()
