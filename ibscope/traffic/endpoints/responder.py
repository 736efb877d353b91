"""The responder: checks each request, executes it once, and answers."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import cython

from ibscope.traffic import endpoints
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import READS_AT_ONCE, Settings
from ibscope.traffic.endpoints.verbs import Application, Readable, Region
from ibscope.wire import names

if not cython.compiled:
    from ibscope.native import Flag, i64
    from ibscope.traffic.endpoints.pacer import Pacer
    from ibscope.traffic.endpoints.packets import Packet, Shape, packet_count, position, shape_of
    from ibscope.wire import numbers as n
    from ibscope.wire.psn import PSN_MASK, psn_distance

NEVER = cython.declare(i64, endpoints.NEVER)
INVALID_REQUEST, REMOTE_ACCESS, REMOTE_OPERATION = range(n.SYNDROME_SEQUENCE + 1, n.SYNDROME_SEQUENCE + 4)
MOST_QUEUED = 1 << 16  # answers; a peer that outruns the link by more loses requests
_COMPARE_SWAP = packets.OPERATIONS["compare-swap"][0]


class _Refusal(Exception):
    def __init__(self, syndrome: int) -> None:
        self.syndrome = syndrome


@dataclass(slots=True)
class _Reading:
    """A READ in progress, whose responses are built as they are sent."""

    psn: int
    size: int
    content: Readable
    offset: int
    answer: int
    message: int
    is_repeat: bool
    index: int = 0
    start_time: int = 0
    bytes_sent: int = 0


@cython.final
@cython.cclass
class Responder:
    failure = cython.declare(object, visibility="public")  # the syndrome of its fatal NAK
    naks = cython.declare(i64, visibility="readonly")
    _settings: Settings
    _application: Application
    _route: Route
    _pacer: Pacer
    _region: Region | None
    _parts: list[bytes]
    _results: deque[tuple[int, int]]
    _output: deque[Packet | _Reading]
    _is_reliable: Flag
    _has_refused: Flag
    _base: i64
    _mtu: i64
    _expected: i64
    _messages: i64
    _open_verb: i64
    _remaining: i64
    _free_time: i64
    _grant_time: i64
    _end_address: int

    def __init__(self, settings: Settings, application: Application, route: Route, pacer: Pacer) -> None:
        self.failure = None
        self.naks = 0
        self._settings = settings
        self._base = packets.BASES[settings.transport]
        self._mtu, self._is_reliable = settings.mtu, settings.is_reliable
        self._application = application
        self._route = route
        self._pacer = pacer
        self._expected = settings.expected_psn
        self._messages = 0
        self._has_refused = False  # a gap is reported once
        self._open_verb = n.VERB_UNKNOWN
        self._remaining, self._end_address = 0, 0
        self._region = None
        self._parts = []
        self._results = deque(maxlen=READS_AT_ONCE)  # of atomics, by PSN
        self._output = deque()
        self._free_time = 0
        self._grant_time = NEVER

    @property
    def messages(self) -> i64:
        return self._messages

    @cython.ccall
    def deadline(self) -> i64:
        return self._pacer.unpaused(self._free_time if self._output else self._grant_time)

    def next_packet(self, now: i64) -> Packet | None:
        if self.deadline() > now:
            return None
        if self._pacer.unpaused(now) > now:
            self._free_time = self._pacer.unpaused(now)
            self._grant_time = max(self._grant_time, self._free_time)
            return None
        if not self._output:
            self._acknowledge(self._expected - 1, now, is_repeat=True)
        head = self._output[0]
        if isinstance(head, _Reading):
            return self._next_response(head, now)
        self._output.popleft()
        return head

    @cython.cfunc
    def _next_response(self, read: _Reading, now: i64) -> Packet:
        mtu = self._mtu
        place = position(read.index, packet_count(read.size, mtu))
        start = read.offset + read.index * mtu
        payload = read.content[start : min(start + mtu, read.offset + read.size)]
        packet: Packet = Packet(self._base + packets.READ_RESPONSES[place], read.psn + read.index, payload)
        packet.answer, packet.message, packet.is_repeat = read.answer, read.message, read.is_repeat
        if not read.index or now > self._free_time:
            read.start_time, read.bytes_sent = now, 0
        read.index += 1
        read.bytes_sent += self._route.frame_size(packet.opcode, len(payload))
        self._free_time = read.start_time + read.bytes_sent * self._pacer.byte_ps // 1000
        if place >= packets.LAST:
            self._output.popleft()
        return packet

    def receive(self, packet: Packet, now: i64) -> None:
        if self.failure is not None or len(self._output) > MOST_QUEUED:
            return
        ahead: i64 = psn_distance(packet.psn, self._expected)
        try:
            if not self._is_reliable:
                self._unreliable(packet, ahead, now)
            elif ahead < 0:
                self._duplicate(packet, now)
            elif ahead == 0:
                self._has_refused = False
                self._execute(packet, now)
            elif not self._has_refused:
                raise _Refusal(n.SYNDROME_SEQUENCE)
        except _Refusal as refusal:
            self._refuse(refusal.syndrome, self._expected if ahead > 0 else packet.psn)

    @cython.cfunc
    def _refuse(self, syndrome: i64, psn: i64) -> None:
        self.naks += 1
        if not self._is_reliable:
            self._open_verb = n.VERB_UNKNOWN
            return
        self._has_refused = True
        self.failure = syndrome if syndrome > n.SYNDROME_SEQUENCE else None
        self._grant_time = NEVER
        answer = syndrome << 24 | self._messages & PSN_MASK
        self._output.append(Packet(self._base + packets.ACKNOWLEDGE, psn, answer=answer))

    @cython.cfunc
    def _unreliable(self, packet: Packet, ahead: i64, now: i64) -> None:
        """Take a UC or UD packet. A gap in the PSNs loses the message that it falls in."""
        if self._settings.transport != "ud" or packet.q_key == self._settings.q_key:
            self._open_verb = n.VERB_UNKNOWN if ahead else self._open_verb
            self._expected = packet.psn
            self._execute(packet, now)

    @cython.cfunc
    def _duplicate(self, packet: Packet, now: i64) -> None:
        verb = shape_of(packet.opcode).verb
        if verb == n.VERB_READ:
            self._forget_from(packet.psn)
            self._read(packet, now, is_repeat=True)
        elif verb == n.VERB_ATOMIC:
            if (original := dict(self._results).get(packet.psn)) is not None:
                self._answer_atomic(packet.psn, original, now, is_repeat=True)
        elif verb == n.VERB_OTHER_REQUEST or packet.opcode == n.ATOMIC_WRITE:
            self._respond(packet.psn, 0, b"", 0, now, is_repeat=True)
        elif packet.asks_ack:
            self._acknowledge(self._expected - 1, now, is_repeat=True)

    @cython.cfunc
    def _forget_from(self, psn: i64) -> None:
        """Drop the queued answers from `psn` on, since the requester has gone back and will ask again."""
        while self._output:
            last = self._output[-1]
            count = packet_count(last.size, self._mtu) if isinstance(last, _Reading) else 1
            if psn_distance(last.psn + count, psn) <= 0:
                return
            self._output.pop()

    @cython.cfunc
    def _execute(self, packet: Packet, now: i64) -> None:
        opcode: Shape = self._checked(packet)
        application, number = self._application, self._messages + 1
        if application.on_message and opcode.begins_message:
            application.on_message(number, now)
        if number in application.failing:
            raise _Refusal(REMOTE_OPERATION)
        if opcode.verb in (n.VERB_WRITE, n.VERB_OTHER_REQUEST) and opcode.begins_message:
            self._region = self._authorise(packet, packet.length, "write")
            self._remaining, self._end_address = packet.length, int(packet.address) + packet.length
        is_send = opcode.verb == n.VERB_SEND
        needs_buffer = opcode.begins_message if is_send else opcode.immdt
        if needs_buffer and not application.take_receive(number, now):
            raise _Refusal(n.SYNDROME_RNR + self._settings.rnr_timer)
        if is_send:
            self._deliver(packet, opcode, now)
        elif opcode.verb == n.VERB_WRITE:
            self._remaining -= len(packet.payload)
            if self._remaining < 0 or bool(self._remaining) == opcode.ends_message:
                raise _Refusal(INVALID_REQUEST)
            if self._region and packet.payload:
                self._region.store(self._end_address - self._remaining - len(packet.payload), packet.payload)
        elif opcode.verb != n.VERB_OTHER_REQUEST:
            is_read = opcode.verb == n.VERB_READ
            self._authorise(packet, packet.length if is_read else 8, "read" if is_read else "atomic")
        if application.on_payload:
            application.on_payload(packet.payload)
        self._open_verb = n.VERB_UNKNOWN if opcode.ends_message else opcode.verb
        self._messages += opcode.ends_message
        self._answer(packet, opcode, now)

    @cython.cfunc
    def _checked(self, packet: Packet) -> Shape:
        opcode: Shape = shape_of(packet.opcode)
        size, mtu = len(packet.payload), self._mtu
        if (
            not opcode.is_known
            or opcode.verb >= n.VERB_READ_RESPONSE
            or self._open_verb != (n.VERB_UNKNOWN if opcode.begins_message else opcode.verb)
        ):
            raise _Refusal(INVALID_REQUEST)
        shortest = mtu if not opcode.ends_message else 0 if opcode.begins_message else 1
        is_misaligned = (
            opcode.verb == n.VERB_ATOMIC or packet.opcode == n.ATOMIC_WRITE
        ) and packet.address % 8
        if not shortest <= size <= mtu * opcode.carries_payload or is_misaligned:
            raise _Refusal(INVALID_REQUEST)
        return opcode

    @cython.cfunc
    def _authorise(self, packet: Packet, length: i64, right: str) -> Region | None:
        region = self._application.memory.find(packet.key, packet.address, length, right)
        if length and not region:
            raise _Refusal(REMOTE_ACCESS)
        return region

    @cython.cfunc
    def _deliver(self, packet: Packet, opcode: Shape, now: i64) -> None:
        if opcode.ieth and not self._application.invalidate(packet.immediate):
            raise _Refusal(REMOTE_ACCESS)
        if opcode.begins_message:
            self._remaining, self._parts = self._application.receive_size, []
        self._remaining -= len(packet.payload)
        if self._remaining < 0:
            raise _Refusal(INVALID_REQUEST)
        if self._application.on_received:
            self._parts.append(packet.payload)
            if opcode.ends_message:
                self._application.on_received(b"".join(self._parts), now)

    @cython.cfunc
    def _answer(self, packet: Packet, opcode: Shape, now: i64) -> None:
        is_read = opcode.verb == n.VERB_READ
        self._expected += packet_count(packet.length, self._mtu) if is_read else 1
        if is_read:
            self._read(packet, now)
            if self._application.on_read:
                self._application.on_read(packet.key, packet.length)
        elif opcode.verb == n.VERB_ATOMIC:
            compare = packet.compare if packet.opcode - self._base == _COMPARE_SWAP else None
            original = self._application.memory.atomic(packet.key, packet.address, packet.operand, compare)
            self._results.append((packet.psn, original))
            self._answer_atomic(packet.psn, original, now)
        elif opcode.verb == n.VERB_OTHER_REQUEST or packet.opcode == n.ATOMIC_WRITE:
            self._respond(packet.psn, 0, b"", 0, now)
        elif packet.asks_ack and self._is_reliable:
            self._acknowledge(packet.psn, now)

    @cython.cfunc
    def _read(self, packet: Packet, now: i64, is_repeat: Flag = False) -> None:
        region = self._authorise(packet, packet.length, "read")
        content, offset = (region.content, packet.address - region.address) if region else (b"", 0)
        self._respond(packet.psn, packet.length, content, offset, now, is_repeat)

    @cython.cfunc
    def _respond(
        self, psn: i64, size: i64, content: Readable, offset: int, now: i64, is_repeat: Flag = False
    ) -> None:
        self._output.append(_Reading(psn, size, content, offset, self._aeth(now), self._messages, is_repeat))

    @cython.cfunc
    def _answer_atomic(self, psn: i64, original: int, now: i64, is_repeat: Flag = False) -> None:
        self._acknowledge(psn, now, is_repeat, packets.ATOMIC_ACKNOWLEDGE).operand = original

    @cython.cfunc
    def _acknowledge(
        self, psn: i64, now: i64, is_repeat: Flag = False, operation: i64 = packets.ACKNOWLEDGE
    ) -> Packet:
        packet: Packet = Packet(self._base + operation, psn & PSN_MASK)
        packet.answer, packet.message, packet.is_repeat = self._aeth(now), self._messages, is_repeat
        self._output.append(packet)
        return packet

    @cython.cfunc
    def _aeth(self, now: i64) -> i64:
        """Return an ACK's AETH. If it grants no credits, schedule an unsolicited ACK for when there are."""
        code: i64 = n.SYNDROME_NO_CREDIT_COUNT
        if self._settings.credits is not None:
            available = self._application.receives.available(now)
            code = max([each for each, count in names.CREDITS.items() if count <= available])
            self._grant_time = NEVER if available else self._application.receives.next_posted
        return code << 24 | self._messages & PSN_MASK
