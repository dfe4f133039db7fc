"""Reaching a start time without decoding what comes before it, while still counting its frames.

Decoding starts two key frames early. The frames just after one may need what came before it, as in
an open GOP or under intra refresh.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

import av

from keyhop.video.decoder import Decoder

MOST_HELD_BYTES = 64 << 20

Packets = Iterator[av.Packet]


def can_count_packets(decoder: Decoder) -> bool:
    """Whether each packet is one frame, and its place in display order can be told without decoding it."""
    codec = decoder.stream.codec_context
    # Interlaced H.264 may have a packet for each field. Orders above 1 are the interlaced ones.
    fields_apart = codec.name in ("h264", "hevc") and getattr(codec, "field_order", 2) > 1
    return not fields_apart and (decoder.has_display_stamps or not codec.has_b_frames)


def seek_by_index(
    container: av.container.InputContainer, decoder: Decoder, packets: Packets, start: float
) -> Packets:
    """In an MP4, whose index lists every frame, nothing before the start is even read."""
    entries = decoder.stream.index_entries
    near = min(entries.search_timestamp(decoder.stamp_at(start)), len(entries) - 1)
    # The index has decoding times, so its last key frame before the start may be shown after it.
    keys = (place for place in range(near, 0, -1) if entries[place].is_keyframe)
    if (earlier := next(islice(keys, 2, None), None)) is None:
        return packets
    container.seek(entries[earlier].timestamp, stream=decoder.stream)
    if (first := next(packets, None)) is None:
        return packets
    landed = bisect_left(range(len(entries)), first.dts or 0, key=lambda place: entries[place].timestamp)
    decoder.count = sum(not entries[place].is_discard for place in range(landed))
    return chain([first], packets)


def pass_over(decoder: Decoder, packets: Packets, start: float) -> Packets:
    """Drop whole groups of pictures that end before `start`, and have the decoder count them."""
    held: deque[list[av.Packet]] = deque()
    size = 0
    for packet in packets:
        if packet.is_keyframe or not held:
            if packet.is_keyframe and decoder.time_after([*held, [packet]]) > start:
                held.append([packet])
                break
            if len(held) > 1:
                dropped = held.popleft()
                size -= sum(each.size for each in dropped)
                decoder.skip(dropped if decoder.count else _decodable(dropped))
            held.append([])
        held[-1].append(packet)
        if (size := size + packet.size) > MOST_HELD_BYTES:
            break
    if held and decoder.count:
        decoder.expect(held[0])
    return chain(*held, packets)


def _decodable(group: list[av.Packet]) -> list[av.Packet]:
    """Of the first group in a stream, which may start anywhere."""
    key = group[0]
    if not key.is_keyframe:
        return []
    return [each for each in group if each.pts is None or key.pts is None or each.pts >= key.pts]
