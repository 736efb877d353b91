"""Enough of TCP to carry iWARP: the handshake, cumulative ACKs, fast retransmit, a timer, and closing."""

import struct
from collections import deque
from typing import NamedTuple

from ibscope.native import serial_distance
from ibscope.traffic.endpoints import DATA, NEVER, SETUP, SIGNAL, Outgoing
from ibscope.wire import inet
from ibscope.wire import numbers as n
from ibscope.wire.inet import IPV4_SIZE, IPV6_SIZE, Path

FIN, PSH = 0x01, 0x08
HEADER_SIZE = inet.TCP_SIZE
_HEADER = struct.Struct(">HHIIBBHHH")
_MASK = 0xFFFFFFFF
_WINDOW_SCALE = 7
DUPLICATES_FOR_RETRY = 3


class TcpSettings(NamedTuple):
    port: int
    peer_port: int
    first_sequence: int
    mss: int
    window: int  # The window is counted in segments.
    timeout_ns: int
    retries: int


class _Segment(NamedTuple):
    sequence: int  # Unlike the number on the wire, this never wraps.
    flags: int
    data: bytes
    purpose: int
    message: int

    @property
    def end(self) -> int:
        return self.sequence + len(self.data) + bool(self.flags & (n.TCP_SYN | FIN))


def header(settings: TcpSettings, sequence: int, acknowledged: int, flags: int) -> bytes:
    """Return a TCP header without its checksum. A SYN's has options."""
    options = (
        struct.pack(">BBHBBBB", 2, 4, settings.mss, 1, 3, 3, _WINDOW_SCALE) if flags & n.TCP_SYN else b""
    )
    numbers = settings.port, settings.peer_port, sequence & _MASK, acknowledged & _MASK
    return _HEADER.pack(*numbers, (HEADER_SIZE + len(options)) << 2, flags, 0xFFFF, 0, 0) + options


class Tcp:
    def __init__(self, path: Path, settings: TcpSettings) -> None:
        self.path = path
        self.is_established = self.is_dead = self.peer_has_closed = False
        self._settings = settings
        self._link = inet.ethernet(path, path.ip_ethertype)
        self._next = settings.first_sequence
        self._expected: int | None = None
        self._early: dict[int, tuple[bytes, int]] = {}
        self._unacked: deque[_Segment] = deque()
        self._output: list[Outgoing] = []
        self._owed = self._duplicates = self._retried = self._recovery_end = self._identification = 0
        self._must_ack = False
        self._timer = NEVER

    @property
    def has_room(self) -> bool:
        return len(self._unacked) < self._settings.window

    @property
    def is_idle(self) -> bool:
        return not self._unacked

    def deadline(self) -> int:
        return 0 if self._output or self._must_ack else self._timer

    def open(self, now: int) -> None:
        self._queue(n.TCP_SYN, b"", SETUP, 0, now)

    def close(self, now: int) -> None:
        self._queue(FIN, b"", SETUP, 0, now)

    def send(self, data: bytes, now: int, purpose: int = DATA, message: int = 0, pushes: bool = True) -> int:
        """Queue data, starting a new segment, and return the total size of its frames."""
        mss = self._settings.mss
        return sum(
            self._queue(PSH * (pushes and at + mss >= len(data)), data[at : at + mss], purpose, message, now)
            for at in range(0, len(data), mss)
        )

    def _queue(self, flags: int, data: bytes, purpose: int, message: int, now: int) -> int:
        segment = _Segment(self._next, flags, data, purpose, message)
        self._next = segment.end
        self._unacked.append(segment)
        self._timer = min(self._timer, now + self._settings.timeout_ns)
        return self._emit(segment)

    def _emit(self, segment: _Segment, is_repeat: bool = False) -> int:
        flags = segment.flags | n.TCP_ACK * (self._expected is not None)
        head = header(self._settings, segment.sequence, self._expected or 0, flags)
        self._identification += 1
        frame = self._link + inet.ip_packet(self.path, n.IP_TCP, head + segment.data, self._identification)
        self._output.append(Outgoing(frame, segment.purpose, segment.sequence, segment.message, is_repeat))
        self._owed, self._must_ack = 0, False
        return len(frame)

    def transmit(self, now: int) -> list[Outgoing]:
        if self._timer <= now:
            self._retried += 1
            self.is_dead = self._retried > self._settings.retries
            self._timer = NEVER if self.is_dead else now + (self._settings.timeout_ns << self._retried)
            if not self.is_dead:
                self._retransmit()
        if self._must_ack:
            self._emit(_Segment(self._next, 0, b"", SIGNAL, 0))
        frames, self._output = self._output, []
        return frames

    def _retransmit(self) -> None:
        self._recovery_end = max(self._recovery_end, self._next)
        self._emit(self._unacked[0], is_repeat=True)

    def receive(self, frame: bytes, now: int) -> bytes:
        """Take a frame, and return the stream's bytes that it makes available in order."""
        segment = self._segment_of(frame)
        if len(segment) < HEADER_SIZE or self.is_dead:
            return b""
        source, destination, sequence, acknowledged, words, flags, *_ = _HEADER.unpack_from(segment)
        if (destination, source) != (self._settings.port, self._settings.peer_port):
            return b""
        data = segment[words >> 4 << 2 :]
        if flags & n.TCP_RST:
            self.is_dead, self._timer = True, NEVER
        elif flags & n.TCP_SYN and self._expected is None:
            self._expected, self._must_ack = sequence + 1, True
            if not flags & n.TCP_ACK:
                self.open(now)
        if self._expected is None or self.is_dead:
            return b""
        if flags & n.TCP_ACK and self._unacked:
            self._acknowledged(self._next + serial_distance(acknowledged, self._next, 32), bool(data), now)
        if not data and not flags & FIN:
            return b""
        return self._accept(self._expected + serial_distance(sequence, self._expected, 32), data, flags)

    def _segment_of(self, frame: bytes) -> bytes:
        """Return the frame's TCP segment, or no bytes if it is damaged or for another host."""
        ip = frame[inet.after_ethernet(frame) :]
        if len(self.path.source) == 4:
            addresses, segment = ip[12:IPV4_SIZE], ip[IPV4_SIZE : int.from_bytes(ip[2:4])]
        else:
            addresses, segment = ip[8:IPV6_SIZE], ip[IPV6_SIZE : IPV6_SIZE + int.from_bytes(ip[4:6])]
        is_ours = addresses == self.path.destination + self.path.source
        return segment if is_ours and not inet.segment_checksum(addresses, n.IP_TCP, segment) else b""

    def _acknowledged(self, end: int, has_data: bool, now: int) -> None:
        if end < self._unacked[0].end:
            self._duplicates += end == self._unacked[0].sequence and not has_data
            if self._duplicates == DUPLICATES_FOR_RETRY and end >= self._recovery_end:
                self._retransmit()
            return
        while self._unacked and self._unacked[0].end <= end:
            self._unacked.popleft()
        self.is_established, self._duplicates, self._retried = True, 0, 0
        self._timer = now + self._settings.timeout_ns if self._unacked else NEVER
        if self._unacked and end < self._recovery_end:  # there is another hole
            self._retransmit()

    def _accept(self, sequence: int, data: bytes, flags: int) -> bytes:
        assert self._expected is not None
        self._owed += 1
        is_ordinary = sequence == self._expected and not self._early and not flags & (PSH | FIN)
        self._must_ack |= not is_ordinary or self._owed >= min(2, self._settings.window)
        if sequence >= self._expected:
            self._early[sequence] = data, flags
        parts = []
        while self._expected in self._early:
            data, flags = self._early.pop(self._expected)
            parts.append(data)
            self._expected += len(data) + (flags & FIN)
            self.peer_has_closed |= bool(flags & FIN)
        return b"".join(parts)

    def reseal(self, frame: bytearray) -> None:
        """Repairs the checksums of one of its frames that was changed."""
        ip = len(self._link)
        transport = ip + (IPV4_SIZE if len(self.path.source) == 4 else IPV6_SIZE)
        if len(self.path.source) == 4:
            inet.repair_ipv4(frame, ip)
        addresses = self.path.source, self.path.destination
        inet.repair_transport(frame, inet.Layout(ip, *addresses, len(frame), n.IP_TCP, transport))
