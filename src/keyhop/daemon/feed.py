"""A camera's packets, read on a thread that does nothing else.

So a packet's age is known from the moment that it comes, and a backlog builds here, where it is
bounded, and not unseen in the network's buffers.
"""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import av

from keyhop.daemon.config import CameraConfig
from keyhop.daemon.status import Status
from keyhop.errors import KeyhopError
from keyhop.video.decoder import DECODER_LIMITS, Decoder
from keyhop.video.urls import open_url

log = logging.getLogger(__name__)

FIRST_RETRY = 0.25
LONGEST_RETRY = 3.0
HEALTHY_SECONDS = 10.0
"""A connection that lasted this long is retried at once."""
MOST_BYTES = 32 << 20
MOST_PACKETS = 1000
LONGEST_STEP = 5.0
"""A longer step between a recording's timestamps is a jump, and is not waited out."""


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


class Feed:
    """Reconnects until it is stopped, or until a file that does not loop has ended."""

    def __init__(
        self, name: str, config: CameraConfig, status: Status, backlog: Backlog, *, vectors: bool
    ) -> None:
        self._name = name
        self._config = config
        self._status = status
        self._backlog = backlog
        self._vectors = vectors
        self._stopped = threading.Event()

    @property
    def stopped(self) -> bool:
        return self._stopped.is_set()

    def stop(self) -> None:
        """It does not wait: a blocked read ends by its own deadline."""
        self._stopped.set()
        self._backlog.close()

    def run(self) -> None:
        pause = FIRST_RETRY
        while not self._stopped.is_set():
            began = time.monotonic()
            if not (fault := self._play()):
                if self._config.loop:
                    continue
                return self._backlog.close()
            if fault != self._status.fault and not self._stopped.is_set():
                log.warning("%s: %s", self._name, fault)
            self._status.connected, self._status.fault = False, fault
            self._status.failures += 1
            pause = (
                FIRST_RETRY if time.monotonic() - began > HEALTHY_SECONDS else min(2 * pause, LONGEST_RETRY)
            )
            self._stopped.wait(pause * random.uniform(0.7, 1))

    def _play(self) -> str | None:
        """One connection. It gives what went wrong, or None at the end of a recording."""
        try:
            with self._open() as container:
                decoder = Decoder(container, lambda *_: None, vectors=self._vectors, live=True)
                recorded = self._config.is_file or bool(container.duration)
                packets = self._packets(container, decoder)
                if recorded or container.format.name in ("hls", "dash"):
                    packets = self._in_real_time(packets, 1 / decoder.rate)
                count = 0
                for packet in packets:
                    self._status.connected, self._status.fault, count = True, None, count + 1
                    self._backlog.put(Arrival(decoder, packet, time.monotonic(), time.time()))
                self._backlog.put(Arrival(decoder, None, time.monotonic(), time.time()))
                return None if recorded and count else "the stream ended"
        except KeyhopError as error:
            return str(error)
        except (av.ExitError, TimeoutError):
            return f"no video came for {self._config.read_timeout:g} seconds"
        except (av.FFmpegError, OSError) as error:
            return f"reading failed ({error.strerror})"  # The rest of the error holds the URL.
        except Exception as error:
            return f"reading failed ({type(error).__name__})"

    def _open(self) -> av.container.InputContainer:
        config = self._config
        if config.is_file:
            return av.open(config.url, options=DECODER_LIMITS, metadata_errors="replace")
        return open_url(
            config.address(),
            open_seconds=config.open_timeout,
            read_seconds=config.read_timeout,
            transport=config.transport,
            verify=config.verify_tls,
        )

    def _packets(self, container: av.container.InputContainer, decoder: Decoder) -> Iterator[av.Packet]:
        """Every stream is read, as sound that goes on without video would satisfy FFmpeg's own deadline."""
        heard_at = time.monotonic()
        for packet in container.demux():
            if self._stopped.is_set():
                return
            if packet.stream is decoder.stream and packet.size:
                yield packet
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > self._config.read_timeout:
                raise TimeoutError

    def _in_real_time(self, packets: Iterator[av.Packet], period: float) -> Iterator[av.Packet]:
        due, last = time.monotonic(), None
        for packet in packets:
            stamp = None if packet.dts is None else float(packet.dts * packet.time_base)
            step = period if stamp is None or last is None else stamp - last
            last = stamp
            # After a slow download it goes on from now, and does not rush to catch up.
            due = max(due + (step if 0 <= step <= LONGEST_STEP else period), time.monotonic() - period)
            self._stopped.wait(due - time.monotonic())
            yield packet
