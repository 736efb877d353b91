"""Judges TCP segments by the rules that Wireshark's user guide gives for `tcp.analysis`."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntFlag, auto

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather
from ibscope.decode.batch import Batch
from ibscope.wire import numbers as n

_FAST_NS = 20_000_000  # A fast retransmission follows the last duplicate ACK within this time.
_REORDERING_NS = 3_000_000  # This stands in for the round trip if the handshake was not seen.
_MOST_STREAMS = 1 << 16
_MOST_UNACKNOWLEDGED = 10_000
_FLAGS_AT, _WINDOW_AT = 104, 112  # in bits
_OPTIONS_AT = 20
_END_OF_OPTIONS, _NO_OPERATION, _WINDOW_SCALE = 0, 1, 3
_LARGEST_SHIFT = 14


class Flag(IntFlag):
    """Each is named as its field, in the order in which Wireshark shows them."""

    FAST_RETRANSMISSION = auto()
    SPURIOUS_RETRANSMISSION = auto()
    RETRANSMISSION = auto()
    OUT_OF_ORDER = auto()
    LOST_SEGMENT = auto()
    ACK_LOST_SEGMENT = auto()
    WINDOW_UPDATE = auto()
    WINDOW_FULL = auto()
    KEEP_ALIVE = auto()
    KEEP_ALIVE_ACK = auto()
    DUPLICATE_ACK = auto()
    ZERO_WINDOW_PROBE = auto()
    ZERO_WINDOW = auto()
    ZERO_WINDOW_PROBE_ACK = auto()


@dataclass(slots=True)
class _End:
    """What one end has sent. Sequence numbers are relative and do not wrap, and 0 means none yet."""

    next: int = 0
    unbroken: int = 0  # where the first gap in its segments begins
    ack: int = 0
    window: int = -1
    shift: int | None = None  # of its windows; known only if the handshake was seen
    limit: int = 0  # where its window ends, or 0 if that is unknown
    time: int = 0
    length: int = 0
    duplicates: int = 0
    flags: int = 0
    syn_time: int | None = None
    round_trip: int | None = None
    unacknowledged: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_MOST_UNACKNOWLEDGED))


def _unwrapped(number: int, near: int) -> int:
    return near + (number - near + (1 << 31)) % (1 << 32) - (1 << 31)


def _offered_shift(header: bytes | bytearray) -> int | None:
    """Returns the window scale among the options of a SYN's captured header, if it is there."""
    at, stop = _OPTIONS_AT, min(4 * (header[12] >> 4), len(header)) if header[_OPTIONS_AT:] else 0
    while at + 2 < stop and header[at] != _END_OF_OPTIONS:
        if header[at] == _WINDOW_SCALE:
            return min(header[at + 2], _LARGEST_SHIFT)
        at += 1 if header[at] == _NO_OPERATION else max(header[at + 1], 2)
    return None


def _note_scaling(own: _End, peer: _End, offered: int | None) -> None:
    """Windows are scaled only if both ends' SYNs offer it."""
    if offered is None:
        own.shift = peer.shift = 0
    elif own.shift is None:
        own.shift = offered


def _of_plain_segment(own: _End, peer: _End, seq: int, ack: int, length: int, window: int) -> int:
    """Returns the flags that only a segment without SYN, FIN and RST can have."""
    found = 0 if window else Flag.ZERO_WINDOW
    if length and seq + length == peer.limit:
        found |= Flag.WINDOW_FULL
    if length <= 1 and seq == own.next - 1:
        return found | Flag.KEEP_ALIVE
    if length or seq != own.next or ack != own.ack:
        return found
    if not window:
        answers_probe = not own.window and peer.flags & Flag.ZERO_WINDOW_PROBE
        return found | Flag.ZERO_WINDOW_PROBE_ACK if answers_probe else found
    if window != own.window:
        return Flag.WINDOW_UPDATE
    return Flag.KEEP_ALIVE_ACK if peer.flags & Flag.KEEP_ALIVE else Flag.DUPLICATE_ACK


def _of_repeat(own: _End, peer: _End, time: int, seq: int, length: int, end: int) -> int:
    if length and peer.ack and seq + length <= peer.ack:
        return Flag.SPURIOUS_RETRANSMISSION | Flag.RETRANSMISSION
    if seq >= own.next or (length > 1 and seq == own.next - 1):
        return 0
    waited = time - peer.time
    if 0 <= waited < _FAST_NS and peer.duplicates >= 2 and peer.ack == seq:
        return Flag.FAST_RETRANSMISSION | Flag.RETRANSMISSION
    if (
        0 <= waited < (own.round_trip or peer.round_trip or _REORDERING_NS)
        and (end != own.next or not own.length)
        and not any(first <= seq and seq + length <= last for first, last in own.unacknowledged)
    ):
        return Flag.OUT_OF_ORDER
    return Flag.RETRANSMISSION


def _judge(own: _End, peer: _End, time: int, seq: int, ack: int, length: int, bits: int, window: int) -> int:
    seq, ack = _unwrapped(seq, own.next), _unwrapped(ack, peer.next) if bits & n.TCP_ACK else 0
    end = seq + length + bool(bits & (n.TCP_SYN | n.TCP_FIN))
    if bits & (n.TCP_SYN | n.TCP_ACK) == n.TCP_SYN:
        own.syn_time = time
    elif bits & (n.TCP_SYN | n.TCP_ACK) == n.TCP_ACK and own.syn_time is not None and own.round_trip is None:
        own.round_trip = time - own.syn_time
    is_probe = length == 1 and seq == own.next and not peer.window
    found: int = Flag.ZERO_WINDOW_PROBE if is_probe else 0
    if not is_probe and not bits & (n.TCP_SYN | n.TCP_FIN | n.TCP_RST):
        found = _of_plain_segment(own, peer, seq, ack, length, window)
    if 0 < own.next < seq and not bits & n.TCP_RST:
        found |= Flag.LOST_SEGMENT
    own.duplicates = own.duplicates + bool(found & Flag.DUPLICATE_ACK) if ack == own.ack else 0
    if 0 < peer.unbroken < ack:
        found |= Flag.ACK_LOST_SEGMENT
        peer.unbroken = max(peer.next, ack)
    if end > seq:
        if not found & Flag.KEEP_ALIVE:
            found |= _of_repeat(own, peer, time, seq, length, end)
        own.unacknowledged.append((seq, end))
    if not is_probe:
        if end > own.next:
            own.next, own.length = end, length
        if own.unbroken in (0, seq):
            own.unbroken = own.next
    while peer.unacknowledged and peer.unacknowledged[0][1] <= ack:
        peer.unacknowledged.popleft()
    own.ack, own.window, own.time, own.flags = ack, window, time, found
    own.limit = 0 if own.shift is None else ack + (window if bits & n.TCP_SYN else window << own.shift)
    return found


class TcpAnalysis:
    """Gives each frame's flags. Batches must come in order, and only the latest streams are remembered."""

    def __init__(self) -> None:
        self._streams: dict[int, tuple[bytes, _End, _End]] = {}

    def __call__(self, batch: Batch) -> NDArray[np.int64]:
        found = np.zeros(len(batch), np.int64)
        rows = np.flatnonzero(batch.facts[:, slot.TCP])
        facts = batch.facts[rows]
        headers = np.ascontiguousarray(facts[:, slot.TCP])
        numbers = facts[:, [slot.TCP_SEQUENCE, slot.TCP_ACKNOWLEDGED, slot.TCP_LENGTH]].T.tolist()
        bits, windows = (
            gather.numbers(batch.data, headers, *place).tolist()
            for place in ((_FLAGS_AT, 8), (_WINDOW_AT, 16))
        )
        segments = zip(batch.times[rows].tolist(), *numbers, bits, windows, strict=True)
        places = facts[:, [slot.TCP_STREAM, slot.SOURCE, slot.ADDRESS, slot.TCP]].tolist()
        for row, (stream, source, size, tcp), flags, segment in zip(
            rows.tolist(), places, bits, segments, strict=True
        ):
            sender = bytes(batch.data[source : source + size] + batch.data[tcp : tcp + 2])
            known = self._streams.pop(stream) if stream in self._streams else (sender, _End(), _End())
            opener, first, second = self._streams[stream] = known
            own, peer = (first, second) if sender == opener else (second, first)
            if flags & n.TCP_SYN:
                end = int(batch.records.table[row, [record.START, record.CAPTURED]].sum())
                _note_scaling(own, peer, _offered_shift(batch.data[tcp:end]))
            found[row] = _judge(own, peer, *segment)
        for stream in list(self._streams)[:-_MOST_STREAMS]:
            del self._streams[stream]
        return found
