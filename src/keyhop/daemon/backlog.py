"""The packets that wait between a camera's reading thread and its decoding one."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import av

from keyhop.video.decoder import Decoder

MOST_BYTES = 32 << 20
MOST_PACKETS = 1000


@dataclass(frozen=True)
class Arrival:
    decoder: Decoder
    packet: av.Packet | None
    """None at the end of a connection."""
    at: float
    """On the monotonic clock."""
    utc: float
    dropped: int = 0
    """How many packets before it were never decoded."""

    @property
    def size(self) -> int:
        return self.packet.size if self.packet else 0

    @property
    def is_whole_picture(self) -> bool:
        return self.packet is not None and self.packet.is_keyframe


class Backlog:
    """Frames are shed after decoding, as later ones depend on them. If even decoding cannot keep up,
    packets are dropped here, up to a whole picture.
    """

    def __init__(self, longest_wait: float) -> None:
        self._longest_wait = longest_wait
        self._arrivals: deque[Arrival] = deque()
        self._bytes = 0
        self._dropped = 0
        self._closed = False
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._arrivals)

    def put(self, arrival: Arrival) -> None:
        with self._changed:
            waited = arrival.at - self._arrivals[0].at if self._arrivals else 0
            overfull = self._bytes > MOST_BYTES or len(self) >= MOST_PACKETS
            if overfull or (waited > self._longest_wait and arrival.is_whole_picture):
                self._dropped += sum(1 + each.dropped for each in self._arrivals)
                self._arrivals.clear()
                self._bytes = 0
            if self._dropped and not arrival.is_whole_picture:
                self._dropped += 1
                return
            self._arrivals.append(replace(arrival, dropped=self._dropped))
            self._bytes, self._dropped = self._bytes + arrival.size, 0
            self._changed.notify()

    def close(self) -> None:
        """Iteration ends once what is waiting has been taken."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Arrival]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._arrivals or self._closed)
                if not self._arrivals:
                    return
                arrival = self._arrivals.popleft()
                self._bytes -= arrival.size
            yield arrival
