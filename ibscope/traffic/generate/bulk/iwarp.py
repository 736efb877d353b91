"""A model of endpoints.IwarpEnd, with its Tcp and its Rdmap.

A method does what its namesake there does, given that the link only drops frames and no request is refused.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import cython

from ibscope.traffic import endpoints
from ibscope.traffic.endpoints import mpa, rdmap, tcp
from ibscope.traffic.endpoints.settings import READS_AT_ONCE
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import inet, iwarp

if not cython.compiled:
    from ibscope.native import Flag, WritableBytes, copy_bytes, i64
    from ibscope.traffic.endpoints.routes import finish_ip_header, put16
    from ibscope.traffic.generate.bulk import constants
    from ibscope.traffic.generate.bulk.ends import NEVER, End, Flight, Message, Queue, Workload
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.checksums import checksum_of_sum, word_sum

_DATA = cython.declare(i64, endpoints.DATA)
_SETUP = cython.declare(i64, endpoints.SETUP)
_SIGNAL = cython.declare(i64, endpoints.SIGNAL)
_FIN = cython.declare(i64, tcp.FIN)
_PSH = cython.declare(i64, tcp.PSH)
_DUPLICATES_FOR_RETRY = cython.declare(i64, tcp.DUPLICATES_FOR_RETRY)
_WORD = cython.declare(i64, 0xFFFFFFFF)
_VERSIONS = cython.declare(i64, 0x0140)  # of DDP and RDMAP, in their two control bytes

_tagged = struct.Struct(">HIQ").pack  # control, STag, offset
_untagged = struct.Struct(">HIIII").pack  # control, STag to invalidate, queue, MSN, offset
_read_request = struct.Struct(">IQIIQ").pack  # the sink's STag and offset, size, the source's
_atomic_request = struct.Struct(">IIIQQQQQ").pack  # operation, ID, STag, offset, data, mask, compare, mask
_atomic_response = struct.Struct(">IQ").pack  # ID, original value


@cython.final
@cython.no_gc
@cython.cclass
class _Segment:
    sequence: i64
    end: i64
    flags: i64
    data: bytes
    purpose: i64
    message: i64
    fetch: Message | None  # the READ or atomic whose request or answer ends with this segment


@cython.final
@cython.no_gc
@cython.cclass
class _Transmission(Flight):
    segment: _Segment
    flags: i64
    acknowledged: i64


@cython.cclass
class _Tcp(End):
    """TCP, whose subclass takes the segments that arrive in order."""

    is_established: Flag
    is_dead: Flag
    unacked: Queue
    window: i64
    _mss: i64
    _timeout_ns: i64
    _retries: i64
    _head: bytes  # every frame's headers, but for their numbers, lengths and checksums
    _syn_head: bytes
    _ip: i64
    _tcp: i64
    _pseudo_sum: i64
    _next: i64
    _expected: i64  # 0 until a SYN arrives
    _early: dict[int, _Segment]
    _owed: i64
    _duplicates: i64
    _retried: i64
    _recovery_end: i64
    _must_ack: Flag
    timer: i64

    def __init__(
        self,
        connection: Connection,
        role: int,
        work: Workload,
        drops: Sequence[tuple[int, Trigger]],
        settings: tcp.TcpSettings,
    ) -> None:
        End.__init__(self, connection, role, work, drops)
        self.is_established = self.is_dead = self._must_ack = False
        self.unacked, self._early, self.timer = Queue(), {}, NEVER
        self._next, self._mss, self.window, self._timeout_ns, self._retries = settings[2:]
        self._expected = self._owed = self._duplicates = self._retried = self._recovery_end = 0
        path = connection.paths[role]
        link, ip = inet.ethernet(path, path.ip_ethertype), inet.ip_header(path, n.IP_TCP, 0)
        self._ip, self._tcp = len(link), len(link) + len(ip)
        self._head = link + ip + tcp.header(settings, 0, 0, 0)
        self._syn_head = link + ip + tcp.header(settings, 0, 0, n.TCP_SYN)
        addresses: bytes = path.source + path.destination
        self._pseudo_sum = word_sum(addresses, 0, len(addresses)) + n.IP_TCP

    @cython.cfunc
    def deliver(self, segment: _Segment) -> cython.void:
        raise NotImplementedError

    @cython.cfunc
    def write(self, data: bytes, now: i64, purpose: i64, message: i64, pushes: Flag) -> i64:
        """Queue data, starting a new segment, and return the total size of its frames."""
        at: i64 = 0
        framing: i64 = 0
        while at < len(data):
            part: bytes = data if len(data) <= self._mss else data[at : at + self._mss]
            at += len(part)
            framing += len(self._head)
            self.queue(_PSH if pushes and at == len(data) else 0, part, purpose, message, now)
        return framing + len(data)

    @cython.cfunc
    def queue(self, flags: i64, data: bytes, purpose: i64, message: i64, now: i64) -> cython.void:
        segment: _Segment = self._segment(flags, data, purpose, message)
        self._next = segment.end
        self.unacked.push(segment)
        self.timer = min(self.timer, now + self._timeout_ns)
        self._emit(segment, False, now)

    @cython.cfunc
    def _segment(self, flags: i64, data: bytes, purpose: i64, message: i64) -> _Segment:
        segment: _Segment = _Segment.__new__(_Segment)
        segment.sequence, segment.end = self._next, self._next + len(data) + (flags & (n.TCP_SYN | _FIN) != 0)
        segment.flags, segment.data, segment.purpose, segment.message = flags, data, purpose, message
        segment.fetch = None
        return segment

    @cython.cfunc
    def _emit(self, segment: _Segment, is_repeat: Flag, now: i64) -> cython.void:
        sent: _Transmission = _Transmission.__new__(_Transmission)
        sent.segment, sent.acknowledged, sent.is_repeat = segment, self._expected, is_repeat
        sent.flags = segment.flags | (n.TCP_ACK if self._expected else 0)
        sent.purpose, sent.sequence, sent.message = segment.purpose, segment.sequence, segment.message
        self._owed, self._must_ack = 0, False
        self.send(sent, now)

    @cython.cfunc
    def transmit(self, now: i64) -> cython.void:
        if self.timer <= now:
            self._retried += 1
            self.is_dead = self._retried > self._retries
            self.timer = NEVER if self.is_dead else now + (self._timeout_ns << self._retried)
            if not self.is_dead:
                self._retransmit(now)
        if self._must_ack:
            self._emit(self._segment(0, b"", _SIGNAL, 0), False, now)

    @cython.cfunc
    def _retransmit(self, now: i64) -> cython.void:
        self._recovery_end = max(self._recovery_end, self._next)
        self._emit(self.unacked.at(0), True, now)

    @cython.cfunc
    def receive(self, flight: Flight, now: i64) -> cython.void:
        sent: _Transmission = cython.cast(_Transmission, flight)
        segment: _Segment = sent.segment
        if self.is_dead:
            return
        if sent.flags & n.TCP_SYN and not self._expected:
            self._expected, self._must_ack = segment.end, True
            if not sent.flags & n.TCP_ACK:
                self.queue(n.TCP_SYN, b"", _SETUP, 0, now)
        if sent.flags & n.TCP_ACK and self.unacked.size:
            self._acknowledged(sent.acknowledged, len(segment.data) > 0, now)
        if segment.data or segment.flags & _FIN:
            self._accept(segment)

    @cython.cfunc
    def _acknowledged(self, end: i64, has_data: Flag, now: i64) -> cython.void:
        oldest: _Segment = self.unacked.at(0)
        if end < oldest.end:
            self._duplicates += end == oldest.sequence and not has_data
            if self._duplicates == _DUPLICATES_FOR_RETRY and end >= self._recovery_end:
                self._retransmit(now)
            return
        while self.unacked.size and cython.cast(_Segment, self.unacked.at(0)).end <= end:
            self.unacked.pop()
        self.is_established, self._duplicates, self._retried = True, 0, 0
        self.timer = now + self._timeout_ns if self.unacked.size else NEVER
        if self.unacked.size and end < self._recovery_end:
            self._retransmit(now)

    @cython.cfunc
    def _accept(self, segment: _Segment) -> cython.void:
        self._owed += 1
        is_ordinary: Flag = segment.sequence == self._expected and not self._early and not segment.flags
        self._must_ack |= not is_ordinary or self._owed >= min(2, self.window)
        if segment.sequence > self._expected:
            self._early[segment.sequence] = segment
        following: _Segment | None = segment if segment.sequence == self._expected else None
        while following is not None:
            self._expected = following.end
            self.deliver(following)
            following = self._early.pop(self._expected, None) if self._early else None

    @cython.cfunc
    def build(self, flight: Flight, data: WritableBytes, at: i64) -> i64:
        sent: _Transmission = cython.cast(_Transmission, flight)
        head: bytes = self._syn_head if sent.flags & n.TCP_SYN else self._head
        body: bytes = sent.segment.data
        header: i64 = at + self._tcp
        end: i64 = at + len(head) + len(body)
        copy_bytes(data, at, head, 0, len(head))
        copy_bytes(data, at + len(head), body, 0, len(body))
        finish_ip_header(data, at + self._ip, end, sent.identification)
        _put32(data, header + offsets.TCP_SEQ, sent.sequence)
        _put32(data, header + offsets.TCP_ACK, sent.acknowledged)
        data[header + offsets.TCP_DATAOFS + 1] = sent.flags
        total: i64 = self._pseudo_sum + end - header + word_sum(data, header, end)
        put16(data, header + offsets.TCP_CHKSUM, checksum_of_sum(total))
        return end - at


@cython.cfunc
@cython.exceptval(check=False)
def _put32(data: WritableBytes, at: i64, value: i64) -> cython.void:
    put16(data, at, value >> 16)
    put16(data, at + 2, value)


@cython.final
@cython.no_gc
@cython.cclass
class _Transfer:
    """An RDMAP message that is being sent."""

    opcode: i64
    work: Message | None  # The ready signal has none.
    offset: i64


@cython.final
@cython.cclass
class IwarpEnd(_Tcp):
    _is_active: Flag
    _connect_time: i64
    _options: mpa.Options
    _framing: Any
    _mtu: i64
    _key: object
    _most_fetches: i64
    _fetching: i64
    _output: Queue
    _next_msns: list[int]
    _has_heard: Flag
    _has_spoken: Flag
    _is_open: Flag
    _peer_has_closed: Flag
    _has_closed: Flag

    def __init__(
        self,
        connection: Connection,
        role: int,
        work: Workload,
        drops: Sequence[tuple[int, Trigger]],
        settings: tcp.TcpSettings,
        options: mpa.Options,
    ) -> None:
        """Both ends must have the same MPA `options`."""
        _Tcp.__init__(self, connection, role, work, drops, settings)
        flow, framing = connection.flow, mpa.Framing(options)
        framing.peer = self._options = options
        self._framing = framing.frame
        self._is_active, self._connect_time = not role, NEVER if role else connection.start
        self._mtu, self._key = flow.mtu, flow.rkey
        self._most_fetches, self._fetching = min(flow.depth or READS_AT_ONCE, READS_AT_ONCE), 0
        self._output, self._next_msns = Queue(), [1] * 4
        self._has_heard = self._has_spoken = self._is_open = self._peer_has_closed = self._has_closed = False

    @cython.cfunc
    def deadline(self) -> i64:
        return min(self._connect_time, self.timer, self._ready_time())

    @cython.cfunc
    def _ready_time(self) -> i64:
        if not self._is_open or self._has_closed or self.is_dead or self.unacked.size >= self.window:
            return NEVER
        if self._output.size:
            return self.free_time
        if self.work is None or (self.work.op >= constants.READ and self._fetching >= self._most_fetches):
            return NEVER
        return max(self.work.due, self.free_time)

    @cython.cfunc
    def transmit(self, now: i64) -> cython.void:
        if self._connect_time <= now:
            self._connect_time = NEVER
            self.queue(n.TCP_SYN, b"", _SETUP, 0, now)
        while self._ready_time() <= now:
            if not self._output.size:
                self._begin(self.take_work())
            self._send_fpdu(self._output.at(0), now)
        _Tcp.transmit(self, now)

    @cython.cfunc
    def _begin(self, work: Message) -> cython.void:
        self._fetching += work.op >= constants.READ
        if work.op >= constants.READ:
            self._post(n.RDMAP_READ_REQUEST if work.op == constants.READ else n.RDMAP_ATOMIC_REQUEST, work)
        elif work.op <= constants.WRITE_IMM:
            self._post(n.RDMAP_WRITE, work)
            if work.op == constants.WRITE_IMM:
                self._post(n.RDMAP_IMMEDIATE, work)
        else:
            self._post(rdmap.SEND_WITH_INVALIDATE if work.op == constants.SEND_INV else n.RDMAP_SEND, work)

    @cython.cfunc
    def _post(self, opcode: i64, work: Message | None) -> cython.void:
        transfer: _Transfer = _Transfer.__new__(_Transfer)
        transfer.opcode, transfer.work, transfer.offset = opcode, work, 0
        self._output.push(transfer)

    @cython.cfunc
    def _send_fpdu(self, transfer: _Transfer, now: i64) -> cython.void:
        work: Message | None = transfer.work
        body: bytes = b""
        is_last: Flag = True
        if work is not None:
            if iwarp.MESSAGES[transfer.opcode].header:
                body = self._rdmap_header(transfer.opcode, work)
            else:
                body = self.workload.data[transfer.offset : min(transfer.offset + self._mtu, work.size)]
                is_last = transfer.offset + self._mtu >= work.size
        fpdu: bytes = self._framing(self._ddp_header(transfer, is_last) + body)
        self.charge(self.write(fpdu, now, _DATA, 0 if work is None else work.number, is_last), now)
        transfer.offset += self._mtu
        if is_last:
            self._output.pop()
            if work is not None and work.op >= constants.READ:
                cython.cast(_Segment, self.unacked.at(self.unacked.size - 1)).fetch = work

    @cython.cfunc
    def _ddp_header(self, transfer: _Transfer, is_last: Flag) -> bytes:
        work: Message | None = transfer.work
        control: i64 = _VERSIONS | (n.DDP_LAST << 8 if is_last else 0) | transfer.opcode
        tagged: i64 = control | n.DDP_TAGGED << 8
        if work is None:
            return _tagged(tagged, rdmap.READY_KEY, 0)
        if transfer.opcode == n.RDMAP_WRITE:
            return _tagged(tagged, self._key, work.address + transfer.offset)
        if transfer.opcode == n.RDMAP_READ_RESPONSE:
            return _tagged(tagged, rdmap.SINK_KEY, rdmap.SINK_ADDRESS + transfer.offset)
        queue: i64 = iwarp.MESSAGES[transfer.opcode].queue or 0
        msn: i64 = self._next_msns[queue]
        self._next_msns[queue] = msn + is_last & _WORD
        invalidated: i64 = work.immediate if work.op == constants.SEND_INV else 0
        return _untagged(control, invalidated, queue, msn, transfer.offset)

    @cython.cfunc
    def _rdmap_header(self, opcode: i64, work: Message) -> bytes:
        if opcode == n.RDMAP_READ_REQUEST:
            return _read_request(rdmap.SINK_KEY, rdmap.SINK_ADDRESS, work.size, self._key, work.address)
        if opcode == n.RDMAP_IMMEDIATE:
            return struct.pack(">Q", work.immediate)
        if opcode == n.RDMAP_ATOMIC_RESPONSE:
            return _atomic_response(work.number & _WORD, work.atomics)
        target = work.number & _WORD, self._key, work.address
        if work.op == constants.FETCH_ADD:
            return _atomic_request(0, *target, 1, 0, 0, rdmap.ALL_BITS)
        operands = work.atomics + 1, rdmap.ALL_BITS, work.atomics, rdmap.ALL_BITS
        return _atomic_request(rdmap.COMPARE_SWAP, *target, *operands)

    @cython.cfunc
    def deliver(self, segment: _Segment) -> cython.void:
        if segment.flags & _FIN:
            self._peer_has_closed = True
        elif segment.purpose == _SETUP:
            self._has_heard = True
        elif segment.fetch is not None and self._is_active:
            self._fetching -= 1
        elif segment.fetch is not None:
            is_read: Flag = segment.fetch.op == constants.READ
            self._post(n.RDMAP_READ_RESPONSE if is_read else n.RDMAP_ATOMIC_RESPONSE, segment.fetch)

    @cython.cfunc
    def receive(self, flight: Flight, now: i64) -> cython.void:
        _Tcp.receive(self, flight, now)
        if not self._has_spoken and self.is_established and (self._is_active or self._has_heard):
            self._has_spoken = True
            self.write(mpa.startup_frame(self._options, not self._is_active), now, _SETUP, 0, True)
        if self._has_heard and self._has_spoken and not self._is_open:
            self._is_open = True
            if self._is_active and self._options.peer_to_peer:
                self._post(n.RDMAP_WRITE, None)
        is_done: Flag = self.work is None and not (self._output.size or self._fetching or self.unacked.size)
        is_closing: Flag = self._peer_has_closed or (self._is_active and self._is_open and is_done)
        if is_closing and not self._has_closed and not self.is_dead:
            self._has_closed = True
            self.queue(_FIN, b"", _SETUP, 0, now)
