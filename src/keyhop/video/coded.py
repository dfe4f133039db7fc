"""The frames of a container: a file, a pipe or a URL."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from threading import Event

import av
from av.codec.hwaccel import HWAccel

from keyhop.errors import KeyhopError
from keyhop.video.decoder import Decoder, Warn
from keyhop.video.frame import Frame
from keyhop.video.opening import READ_SECONDS, is_mp4, open_container
from keyhop.video.seeking import can_count_packets, pass_over, seek_by_index
from keyhop.video.sources import Source
from keyhop.video.urls import is_endless


class CodedVideo:
    def __init__(
        self,
        source: Source,
        warn: Warn,
        stack: ExitStack,
        interrupted: Event,
        *,
        vectors: bool,
        device: HWAccel | None,
    ) -> None:
        self.container = container = open_container(source, stack, interrupted, device)
        self.live = source.live or (source.kind == "url" and is_endless(container))
        self.decoder = Decoder(container, warn, vectors=vectors, live=self.live, rate=source.fps)
        self.rate = self.decoder.rate
        seconds = (container.duration or 0) / av.time_base
        self.total_frames = self.decoder.stream.frames or round(seconds * self.rate) or None
        self._source = source
        self._warn = warn

    def frames(self) -> Generator[Frame, None, None]:
        """From the source's start, or from a little before it."""
        decoder = self.decoder
        for position, packet in enumerate(self._packets_from(self._source.start)):
            if position == 0 and not (packet.is_keyframe or self.live):
                self._warn("the start is missing", "so results begin at the first whole picture")
            yield from decoder.decode(packet)
        yield from decoder.decode(None)
        if not decoder.count:
            raise decoder.nothing_decoded()
        if decoder.lost:
            self._warn("the file is cut short", f"after frame {decoder.count - 1}")

    def _packets_from(self, start: float | None) -> Iterator[av.Packet]:
        packets, decoder = self._packets(), self.decoder
        if not start or self.live or not can_count_packets(decoder):
            return packets
        indexed = is_mp4(self.container) and 0 < decoder.stream.frames == len(decoder.stream.index_entries)
        if indexed and self._source.rereadable:
            try:
                packets = seek_by_index(self.container, decoder, packets, start)
            except av.FFmpegError as error:
                raise KeyhopError(
                    f"the start cannot be reached ({error.strerror}). Check that it plays."
                ) from None
        return pass_over(decoder, packets, start)

    def _packets(self) -> Iterator[av.Packet]:
        try:
            yield from (packet for packet in self.container.demux(self.decoder.stream) if packet.size)
            return
        except av.FFmpegError as error:
            stalled = isinstance(error, av.error.ExitError)
            cause = f"nothing came for {READ_SECONDS:g} seconds" if stalled else error.strerror
        # Damage to a file is for good, but a lost connection must not pass for a whole result.
        if self.live and not stalled:
            self._warn("the stream has ended", f"({cause})")
        elif self._source.kind == "url":
            raise KeyhopError(f"the connection was lost ({cause}). Check the network, and run again.")
        else:
            self._warn("the rest of the file cannot be read", f"({cause})")
