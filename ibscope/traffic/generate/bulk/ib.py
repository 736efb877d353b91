# cython: boundscheck=False, wraparound=False
"""Models of endpoints.Requester and endpoints.Responder, for InfiniBand and RoCE.

A method does what its namesake there does, given that the link only drops frames and no request is refused.
"""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Sequence
from functools import lru_cache

import cython

from ibscope.traffic import endpoints
from ibscope.traffic.endpoints import packets, responder, settings
from ibscope.traffic.generate import workload
from ibscope.traffic.generate.bulk.constants import OPERATIONS
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.triggers import Trigger

if not cython.compiled:
    from ibscope.native import Flag, Longs, WritableBytes, copy_bytes, i64, longs_of
    from ibscope.traffic.endpoints.packets import Packet, packet_count, position, put_headers, transport_size
    from ibscope.traffic.endpoints.routes import Route
    from ibscope.traffic.generate.bulk import constants
    from ibscope.traffic.generate.bulk.ends import NEVER, End, Flight, Message, Queue, Workload
    from ibscope.wire import numbers as n
    from ibscope.wire.checksums import long_icrc, short_icrc
    from ibscope.wire.psn import PSN_MASK

_DATA = cython.declare(i64, endpoints.DATA)
_READS_AT_ONCE = cython.declare(i64, settings.READS_AT_ONCE)
_MOST_QUEUED = cython.declare(i64, responder.MOST_QUEUED)
_ACKNOWLEDGE = cython.declare(i64, packets.ACKNOWLEDGE)
_ATOMIC_ACKNOWLEDGE = cython.declare(i64, packets.ATOMIC_ACKNOWLEDGE)
# Opcodes without their transport's base, by a packet's position. Requests have four for each operation.
_REQUESTS = cython.declare(bytes, b"".join([bytes(packets.OPERATIONS[op]) for op in OPERATIONS]))
_READ_RESPONSES = cython.declare(bytes, bytes(packets.READ_RESPONSES))
_WHOLE_READ = cython.declare(i64, -1)  # in place of an opcode: all the responses that a READ asks for
_SHORT_PAYLOAD = cython.declare(i64, 128)  # bytes; for more, calling the CRC library pays


@lru_cache(64)
def _full_payload(pattern: str, seed: int, size: int) -> tuple[bytes, Sequence[int]]:
    """Return a flow's largest payload, and four tables that extend a header's CRC over it and its pad.

    A CRC is linear, so the result is the XOR of one entry for each byte of the header's CRC.
    """
    payload = workload.pattern(pattern, seed)[0:size]
    padded = payload + bytes(-size & 3)
    alone = zlib.crc32(padded)
    effects = [
        zlib.crc32(padded, value << shift) ^ (alone if shift else 0)
        for shift in (0, 8, 16, 24)
        for value in range(256)
    ]
    return payload, array("q", effects)


@cython.final
@cython.no_gc
@cython.cclass
class _Packet(Flight):
    work: Message  # the message that it carries or answers
    opcode: i64
    psn: i64
    size: i64  # of its payload
    answer: i64
    asks_ack: Flag


@cython.cfunc
@cython.inline
def _new_packet(work: Message, opcode: i64, psn: i64, message: i64, is_repeat: Flag) -> _Packet:
    packet: _Packet = _Packet.__new__(_Packet)
    packet.work, packet.opcode, packet.psn = work, opcode, psn
    packet.purpose, packet.sequence, packet.message = _DATA, psn & PSN_MASK, message
    packet.is_repeat, packet.asks_ack, packet.size, packet.answer = is_repeat, False, 0, 0
    return packet


@cython.cclass
class _QueuePair(End):
    """Either end, as far as its frames' bytes go."""

    route: Route
    base: i64
    mtu: i64
    is_reliable: Flag
    _headers: Packet
    _payload: bytes
    _effect_table: object
    _effects: Longs

    def __init__(
        self, connection: Connection, role: int, work: Workload, drops: Sequence[tuple[int, Trigger]]
    ) -> None:
        End.__init__(self, connection, role, work, drops)
        flow, own = connection.flow, connection.settings[role]
        self.route = Route(connection.paths[role])
        self.base, self.mtu, self.is_reliable = packets.BASES[own.transport], own.mtu, own.is_reliable
        self._headers = Packet(
            0, 0, qp=own.peer_qp, p_key=own.p_key, key=flow.rkey, q_key=own.q_key, source_qp=own.qp
        )
        self._headers.srq = packets.SRQ
        largest = min(flow.size.largest, flow.mtu)
        self._payload, self._effect_table = _full_payload(flow.payload, connection.seed, largest)
        self._effects = longs_of(self._effect_table)

    @cython.cfunc
    def frame_size(self, opcode: i64, payload: i64) -> i64:
        return self.route.bth + transport_size(self.base + opcode, payload) + self.route.trailer

    @cython.cfunc
    def build(self, flight: Flight, data: WritableBytes, at: i64) -> i64:
        packet: _Packet = cython.cast(_Packet, flight)
        route: Route = self.route
        bth: i64 = at + route.bth
        body: i64 = put_headers(data, bth, self._headers_of(packet), packet.size)
        covered: i64 = body + (packet.size + 3 & ~3)
        copy_bytes(data, body, self._payload, 0, packet.size)
        copy_bytes(data, body + packet.size, b"\0\0\0", 0, -packet.size & 3)
        route.put_head(data, at, covered, packet.identification)
        crc: i64
        if packet.size == len(self._payload):
            crc = short_icrc(data, route.carrier, at + route.start, bth, body)
            crc = (
                self._effects[crc & 255]
                ^ self._effects[256 + (crc >> 8 & 255)]
                ^ self._effects[512 + (crc >> 16 & 255)]
                ^ self._effects[768 + (crc >> 24)]
            )
        elif packet.size <= _SHORT_PAYLOAD:
            crc = short_icrc(data, route.carrier, at + route.start, bth, covered)
        else:
            crc = long_icrc(data, route.carrier, at + route.start, bth, covered)
        route.put_trailer(data, at, covered, crc)
        return covered + route.trailer - at

    @cython.cfunc
    def _headers_of(self, packet: _Packet) -> Packet:
        headers: Packet = self._headers
        work: Message = packet.work
        headers.opcode, headers.psn = self.base + packet.opcode, packet.psn
        headers.asks_ack, headers.answer, headers.immediate = packet.asks_ack, packet.answer, work.immediate
        offset: i64 = (packet.psn - work.first) * self.mtu
        headers.address, headers.length = work.address + offset, work.size - offset
        if packet.opcode == _ATOMIC_ACKNOWLEDGE:
            headers.operand = work.atomics
        elif work.op == constants.COMPARE_SWAP:
            headers.operand, headers.compare = work.atomics + 1, work.atomics
        else:
            headers.operand, headers.compare = 1, 0
        return headers


@cython.final
@cython.cclass
class Requester(_QueuePair):
    _begun: Queue  # the messages that are not yet answered
    _sent: i64  # how many of them need not be sent again
    _window: i64
    _ack_stride: i64
    _depth: i64
    _timeout_ns: i64
    _retries: i64
    _acked: i64
    _cursor: i64
    _highest: i64
    _asked: i64
    _fetching: i64
    _retried: i64
    _timer: i64
    _recovering: i64

    def __init__(
        self, connection: Connection, role: int, work: Workload, drops: Sequence[tuple[int, Trigger]]
    ) -> None:
        _QueuePair.__init__(self, connection, role, work, drops)
        own = connection.settings[role]
        self._window, self._ack_stride, self._depth = own.window, own.ack_stride, own.depth or NEVER
        self._timeout_ns, self._retries = own.timeout_ns, own.retries
        self._begun = Queue()
        self._acked = self._cursor = self._highest = self._asked = own.psn
        self._sent = self._fetching = self._retried = 0
        self._timer, self._recovering = NEVER, -1

    @cython.cfunc
    def deadline(self) -> i64:
        return min(self._timer, self._ready_time())

    @cython.cfunc
    def _ready_time(self) -> i64:
        if self._retried > self._retries or self._cursor - self._acked >= self._window:
            return NEVER
        if self._sent < self._begun.size:
            return self.free_time
        if self.work is None or self._sent >= self._depth:
            return NEVER
        if self._fetching >= _READS_AT_ONCE and self.work.op >= constants.READ:
            return NEVER
        return max(self.work.due, self.free_time)

    @cython.cfunc
    def transmit(self, now: i64) -> cython.void:
        if self._timer <= now:
            self._retry(now)
        while self._ready_time() <= now:
            work: Message = self._begun.at(self._sent) if self._sent < self._begun.size else self._begin()
            packet: _Packet = self._packet(work)
            self.charge(self._cost(packet), now)
            self.send(packet, now)
            self._cursor = work.end if work.op >= constants.READ else self._cursor + 1
            self._highest = max(self._highest, self._cursor)
            self._sent += self._cursor == work.end
            if not self.is_reliable:
                self.flying = None  # Nothing would answer it.
                self._acknowledge(self._cursor, now, False)
            elif packet.asks_ack:
                self._asked = self._cursor
                self._timer = min(self._timer, now + self._timeout_ns)

    @cython.cfunc
    def _begin(self) -> Message:
        work: Message = self.take_work()
        work.first, work.end = self._cursor, self._cursor + packet_count(work.size, self.mtu)
        self._fetching += work.op >= constants.READ
        self._begun.push(work)
        return work

    @cython.cfunc
    def _packet(self, work: Message) -> _Packet:
        psn: i64 = self._cursor
        opcode: i64 = _REQUESTS[4 * work.op + position(psn - work.first, work.end - work.first)]
        packet: _Packet = _new_packet(work, opcode, psn, work.number, psn < self._highest)
        if work.op < constants.READ:
            packet.size = min(work.size - (psn - work.first) * self.mtu, self.mtu)
        packet.asks_ack = self.is_reliable and (
            work.op >= constants.READ
            or (psn + 1 == work.end and work.is_signalled)
            or (psn + 1) % self._ack_stride == 0
        )
        return packet

    @cython.cfunc
    def _cost(self, packet: _Packet) -> i64:
        own: i64 = self.frame_size(packet.opcode, packet.size)
        work: Message = packet.work
        if work.op != constants.READ:
            return own
        count: i64 = work.end - packet.psn
        framing: i64 = count * (self.route.bth + n.BTH_SIZE + self.route.trailer) + 4 * min(count, 2)
        return max(own, framing + (work.size - (packet.psn - work.first) * self.mtu + 3 & ~3))

    @cython.cfunc
    def receive(self, flight: Flight, now: i64) -> cython.void:
        packet: _Packet = cython.cast(_Packet, flight)
        psn: i64 = packet.psn
        if self._retried > self._retries or not self._acked - 1 <= psn < self._highest:
            return
        if packet.answer >> 24 == n.SYNDROME_SEQUENCE:
            if (psn >= self._acked and self._acknowledge(psn, now, False)) or self._timer <= now:
                self._retry(now)
        elif packet.opcode == _ACKNOWLEDGE:
            self._acknowledge(psn + 1, now, False)
        elif psn >= self._acked and self._acknowledge(psn, now, False):
            self._acknowledge(psn + 1, now, True)

    @cython.cfunc
    def _acknowledge(self, end: i64, now: i64, has_data: Flag) -> Flag:
        before: i64 = self._acked
        while self._acked < end:
            oldest: Message = self._begun.at(0)
            if oldest.op >= constants.READ and not has_data:
                break
            self._acked = min(end, oldest.end)
            if self._acked == oldest.end:
                self._begun.pop()
                self._sent = max(self._sent - 1, 0)
                self._fetching -= oldest.op >= constants.READ
                if self.work is None and not self._begun.size and self.on_done:
                    self.on_done(now if self.is_reliable else now + 1)
        if self._acked > before:
            self._cursor, self._retried = max(self._cursor, self._acked), 0
            self._timer = now + self._timeout_ns if self._asked > self._acked else NEVER
        if self._acked < end and self._recovering != self._acked:
            self._recovering, self._timer = self._acked, now
        return self._acked >= end

    @cython.cfunc
    def _retry(self, now: i64) -> cython.void:
        self._retried += 1
        self._sent, self._timer = 0, NEVER
        self._cursor = self._asked = self._acked
        if self._fetching:
            self.refund(now)


@cython.final
@cython.cclass
class Responder(_QueuePair):
    _output: Queue
    _has_refused: Flag
    _expected: i64
    _messages: i64
    # The progress of the READ at the head of the output
    _index: i64
    _start_time: i64
    _bytes_sent: i64

    def __init__(
        self, connection: Connection, role: int, work: Workload, drops: Sequence[tuple[int, Trigger]]
    ) -> None:
        _QueuePair.__init__(self, connection, role, work, drops)
        self._output = Queue()
        self._has_refused, self._expected = False, connection.settings[role].expected_psn
        self._messages = self._index = self._start_time = self._bytes_sent = 0

    @cython.cfunc
    def deadline(self) -> i64:
        return self.free_time if self._output.size else NEVER

    @cython.cfunc
    def transmit(self, now: i64) -> cython.void:
        while self.deadline() <= now:
            head: _Packet = self._output.at(0)
            if head.opcode == _WHOLE_READ:
                head = self._next_response(head, now)
            else:
                self._output.pop()
            self.send(head, now)

    @cython.cfunc
    def _next_response(self, read: _Packet, now: i64) -> _Packet:
        work: Message = read.work
        psn: i64 = read.psn + self._index
        opcode: i64 = _READ_RESPONSES[position(self._index, work.end - read.psn)]
        packet: _Packet = _new_packet(work, opcode, psn, read.message, read.is_repeat)
        packet.size, packet.answer = min(work.size - (psn - work.first) * self.mtu, self.mtu), read.answer
        if not self._index or now > self.free_time:
            self._start_time, self._bytes_sent = now, 0
        self._bytes_sent += self.frame_size(opcode, packet.size)
        self.free_time = self._start_time + self._bytes_sent * self.byte_ps // 1000
        self._index += 1
        if psn + 1 == work.end:
            self._output.pop()
            self._index = 0
        return packet

    @cython.cfunc
    def receive(self, flight: Flight, now: i64) -> cython.void:
        request: _Packet = cython.cast(_Packet, flight)
        work: Message = request.work
        if self._output.size > _MOST_QUEUED:
            return
        if request.psn > self._expected:
            if not self._has_refused:
                self._has_refused = True
                nak: _Packet = self._answer(work, _ACKNOWLEDGE, self._expected, False)
                nak.answer, nak.message = n.SYNDROME_SEQUENCE << 24 | self._messages & PSN_MASK, 0
            return
        is_repeat: Flag = request.psn < self._expected
        if not is_repeat:
            self._has_refused = False
            self._expected = work.end if work.op >= constants.READ else request.psn + 1
            self._messages += self._expected == work.end
        if work.op == constants.READ:
            if is_repeat:
                self._forget_from(request.psn)
            self._answer(work, _WHOLE_READ, request.psn, is_repeat)
        elif work.op > constants.READ:
            self._answer(work, _ATOMIC_ACKNOWLEDGE, request.psn, is_repeat)
        elif request.asks_ack:
            self._answer(work, _ACKNOWLEDGE, self._expected - 1, is_repeat)

    @cython.cfunc
    def _forget_from(self, psn: i64) -> cython.void:
        while self._output.size:
            last: _Packet = self._output.at(self._output.size - 1)
            if (last.work.end if last.opcode == _WHOLE_READ else last.psn + 1) <= psn:
                return
            self._output.size -= 1
        self._index = 0

    @cython.cfunc
    def _answer(self, work: Message, opcode: i64, psn: i64, is_repeat: Flag) -> _Packet:
        packet: _Packet = _new_packet(work, opcode, psn, self._messages, is_repeat)
        packet.answer = n.SYNDROME_NO_CREDIT_COUNT << 24 | self._messages & PSN_MASK
        self._output.push(packet)
        return packet
