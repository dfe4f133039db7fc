"""A camera's packets, read on a thread that does nothing else.

So a packet's age is known from the moment that it comes, and a backlog builds where it is
bounded, and not unseen in the network's buffers.
"""

import logging
import random
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

import av

from keyhop.daemon.backlog import Arrival, Backlog
from keyhop.daemon.config import CameraConfig
from keyhop.daemon.status import Status
from keyhop.errors import KeyhopError
from keyhop.video.decoder import Decoder
from keyhop.video.hardware import DecoderChoice
from keyhop.video.opening import open_file
from keyhop.video.urls import is_endless, is_playlist, open_url

log = logging.getLogger(__name__)

FIRST_RETRY = 0.25
LONGEST_RETRY = 3.0
HEALTHY_SECONDS = 10.0
"""A connection that lasted this long is retried at once."""
CATCH_UP = 1.25
"""A live playlist comes in bursts. It is played this much faster than life, so that a delay wears off."""
REMEMBERED_PACKETS = 5000
LONGEST_STEP = 5.0
"""A longer step between a recording's timestamps is a jump, and is not waited out."""


class Feed:
    """Reconnects until it is stopped, or until a file that does not loop has ended."""

    def __init__(
        self, name: str, config: CameraConfig, status: Status, backlog: Backlog, *, vectors: bool
    ) -> None:
        self.choice = DecoderChoice(config.decoder, name)
        self._name = name
        self._config = config
        self._status = status
        self._backlog = backlog
        self._vectors = vectors
        self._stopped = threading.Event()
        self._played: OrderedDict[object, None] = OrderedDict()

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
                recorded = self._config.is_file or not is_endless(container)
                packets = self._packets(container, decoder)
                if recorded:
                    packets = self._paced(packets, 1 / decoder.rate, speed=1)
                elif is_playlist(container):
                    packets = self._paced(filter(self._is_new, packets), 1 / decoder.rate, CATCH_UP)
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
        config, device = self._config, self.choice.device()
        if config.is_file:
            return open_file(Path(config.url), device)
        return open_url(
            config.address(),
            open_seconds=config.open_timeout,
            read_seconds=config.read_timeout,
            transport=config.transport,
            verify=config.verify_tls,
            device=device,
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

    def _is_new(self, packet: av.Packet) -> bool:
        """A playlist whose camera has died still lists its last segments, to each new connection."""
        if (mark := (packet.pts, packet.size)) in self._played:
            return False
        self._played[mark] = None
        if len(self._played) > REMEMBERED_PACKETS:
            self._played.popitem(last=False)
        return True

    def _paced(self, packets: Iterator[av.Packet], period: float, speed: float) -> Iterator[av.Packet]:
        due, last = time.monotonic(), None
        for packet in packets:
            stamp = None if packet.dts is None else float(packet.dts * packet.time_base)
            step = period if stamp is None or last is None else stamp - last
            last = stamp
            # After a slow download it goes on from now, and does not rush to catch up.
            due = max(
                due + (step if 0 <= step <= LONGEST_STEP else period) / speed, time.monotonic() - period
            )
            self._stopped.wait(due - time.monotonic())
            yield packet
