"""The requester: cuts work into packets and, on a reliable transport, goes back N until they are answered."""

from __future__ import annotations

import struct
from collections import deque
from itertools import chain

import cython

from ibscope import limits
from ibscope.traffic import endpoints
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import Settings
from ibscope.wire import names

if not cython.compiled:
    from ibscope.native import Flag, i64
    from ibscope.traffic.endpoints.pacer import Pacer
    from ibscope.traffic.endpoints.packets import Packet, Shape, packet_count, position, shape_of
    from ibscope.traffic.endpoints.verbs import Work, WorkQueue
    from ibscope.wire import numbers as n
    from ibscope.wire.psn import PSN_MASK, unwrap_psn

NEVER = cython.declare(i64, endpoints.NEVER)
_NEVER = endpoints.NEVER  # as an object
_ACKNOWLEDGE = cython.declare(i64, packets.ACKNOWLEDGE)
FETCHING = frozenset({"read", "fetch-add", "compare-swap", "flush", "atomic-write"})  # no ACK answers these
RECEIVED = frozenset({"send", "send-imm", "send-inv", "write-imm"})  # these take a receive buffer
_UNLIMITED = 7
_WORD = struct.Struct(">Q")


@cython.final
@cython.cclass
class _Message:
    """A work request that has been given its PSNs, `first` up to `end`. These never wrap."""

    work: Work
    number: i64
    first: i64
    end: i64
    is_fetching: Flag

    def __init__(self, work: Work, number: i64, first: i64, end: i64) -> None:
        self.work, self.number, self.first, self.end = work, number, first, end
        self.is_fetching = work.op in FETCHING


@cython.final
@cython.cclass
class Requester:
    failure = cython.declare(str, visibility="public")
    completed = cython.declare(i64, visibility="readonly")
    repeats = cython.declare(i64, visibility="readonly")
    _settings: Settings
    _work: WorkQueue
    _route: Route
    _pacer: Pacer
    _sent: deque[_Message]
    _unsent: deque[_Message]
    _is_reliable: Flag
    _base: i64
    _mtu: i64
    _window: i64
    _ack_stride: i64
    _depth: i64
    _timeout_ns: i64
    _has_credits: Flag
    _acked: i64
    _cursor: i64
    _highest: i64
    _end: i64
    _asked: i64
    _begun: i64
    _fetching: i64
    _retried: i64
    _answered_retry: i64
    _refused: i64
    _resume: i64
    _timer: i64
    _recovering: i64
    _credits: i64
    _progress_time: i64

    def __init__(self, settings: Settings, work: WorkQueue, route: Route, pacer: Pacer) -> None:
        self.failure = None
        self.completed = self.repeats = 0
        self._settings = settings
        self._base = packets.BASES[settings.transport]
        self._mtu, self._window = settings.mtu, settings.window
        self._is_reliable, self._ack_stride = settings.is_reliable, settings.ack_stride
        self._depth, self._timeout_ns = settings.depth or NEVER, min(settings.timeout_ns, NEVER)
        self._has_credits = settings.credits is not None
        self._work = work
        self._route = route
        self._pacer = pacer
        self._sent = deque()  # whole, and not yet answered
        self._unsent = deque()  # begun, or to be sent again
        self._acked = self._cursor = self._highest = self._end = self._asked = settings.psn
        self._begun = self._fetching = self._retried = self._refused = self._resume = 0
        self._answered_retry = 0
        self._timer = NEVER
        self._recovering = -1
        self._credits = NEVER if settings.credits is None else settings.credits
        self._progress_time = 0

    @property
    def is_done(self) -> Flag:
        return not (self._sent or self._unsent) and self._work.is_done

    @property
    def is_answered(self) -> Flag:
        """Whether the latest retries drew any answer. The first retry is ignored: it may meet old answers."""
        return self._answered_retry >= max(self._retried - 2, 2)

    def deadline(self) -> i64:
        return NEVER if self.failure else min(self._timer, self._ready_time())

    @cython.cfunc
    def _ready_time(self) -> i64:
        wanted: i64 = self._resume
        if self._cursor - self._acked >= self._window:
            return NEVER
        if not self._unsent:
            work: Work = self._work.peek()  # type: ignore[assignment]
            if work is None or len(self._sent) >= (1 if work.reuses_psn else self._depth):
                return NEVER
            if self._fetching and self._fetching >= max(self._settings.reads, 1) and work.op in FETCHING:
                return NEVER
            if self._credits <= 0 and work.op in RECEIVED:
                if self._sent:
                    return NEVER
                wanted = self._progress_time + self._timeout_ns  # in case the grant was lost
            wanted = max(wanted, cython.cast(i64, work.due) if work.due < _NEVER else NEVER)
        return self._pacer.earliest(wanted)

    def next_packet(self, now: i64) -> Packet | None:
        if self._timer <= now:
            self._retry(now)
        if self.failure or self._ready_time() > now or self._pacer.unpaused(now) > now:
            self._resume = max(self._resume, self._pacer.unpaused(now))
            return None
        message: _Message = self._unsent[0] if self._unsent else self._begin(self._work.pop(), now)
        packet: Packet = self._packet(message)
        self.repeats += packet.is_repeat
        if self._pacer.byte_ps:
            self._pacer.charge(self._cost(packet, message), now)
        self._cursor = message.end if message.is_fetching else self._cursor + 1
        self._highest = max(self._highest, self._cursor)
        if self._cursor == message.end:
            self._sent.append(self._unsent.popleft())
        if not self._is_reliable:
            self._acknowledge(self._cursor, now)
        elif packet.asks_ack:
            self._asked = self._cursor
            self._timer = min(self._timer, now + self._timeout_ns)
        return packet

    @cython.cfunc
    def _begin(self, work: Work, now: i64) -> _Message:
        work.begun_time = now
        if work.reuses_psn and self._begun:
            self._acked = self._cursor = self._highest = self._end = self._end - 1
        count: i64 = 1 if work.op == "flush" else packet_count(work.size, self._mtu)
        self._begun += 1
        message: _Message = _Message(work, self._begun, self._end, self._end + count)
        self._fetching += message.is_fetching
        self._credits -= work.op in RECEIVED
        self._unsent.append(message)
        self._end += count
        return message

    @cython.cfunc
    def _packet(self, message: _Message) -> Packet:
        work: Work = message.work
        psn: i64 = self._cursor
        place: i64 = position(psn - message.first, message.end - message.first)
        offset: i64 = (psn - message.first) * self._mtu
        size: i64 = work.size
        opcode: i64 = self._base + packets.OPERATIONS[work.op][place]
        shape: Shape = shape_of(opcode)
        asks: Flag = (psn + 1 == message.end and work.is_signalled) or (psn + 1) % self._ack_stride == 0
        asks = asks or self._window == 1
        payload = work.data[offset : min(offset + self._mtu, size)] if shape.carries_payload else b""
        packet: Packet = Packet(opcode, psn, payload, self._is_reliable and (asks or message.is_fetching))
        packet.message, packet.is_repeat = message.number, psn < self._highest
        if shape.size > n.BTH_SIZE:
            packet.address = work.address + offset  # a READ that is asked again leaves out what came
            packet.key, packet.length, packet.immediate = work.key, size - offset, work.immediate
            packet.operand, packet.compare = work.operand, work.compare
            packet.q_key, packet.source_qp, packet.srq = self._settings.q_key, self._settings.qp, packets.SRQ
        return packet

    @cython.cfunc
    def _cost(self, packet: Packet, message: _Message) -> i64:
        """Return the bytes that a packet counts toward the rate. A READ counts those of its responses."""
        own = self._route.frame_size(packet.opcode, len(packet.payload))
        if message.work.op != "read":
            return own
        count = message.end - packet.psn
        framing = count * self._route.frame_size(packets.READ_RESPONSES[packets.MIDDLE], 0)
        return max(own, framing + 4 * min(count, 2) + (packet.length + 3 & ~3))

    def receive(self, packet: Packet, now: i64) -> None:
        psn: i64 = unwrap_psn(packet.psn, self._acked)
        syndrome: i64 = packet.answer >> 24 & 0x7F
        if self.failure or not self._acked - 1 <= psn < self._highest:
            return
        self._answered_retry = self._retried
        if syndrome >= n.SYNDROME_RNR:
            if psn >= self._acked and self._acknowledge(psn, now):
                self._refusal(syndrome, now)
            elif self._timer <= now:
                self._retry(now)
            return
        if packet.opcode - self._base == _ACKNOWLEDGE:
            self._acknowledge(psn + 1, now)
        elif psn >= self._acked and self._acknowledge(psn, now):
            self._hand_over(packet, psn)
            self._acknowledge(psn + 1, now, has_data=True)
        if self._has_credits and shape_of(packet.opcode).aeth:
            unseen = (self._begun - packet.answer) & PSN_MASK
            waiting = [
                cython.cast(_Message, each).work.op in RECEIVED for each in chain(self._sent, self._unsent)
            ]
            taken = sum(waiting[max(len(waiting) - unseen, 0) :])
            self._credits = names.CREDITS.get(syndrome, NEVER) - taken

    @cython.cfunc
    def _hand_over(self, packet: Packet, psn: i64) -> None:
        message: _Message = (self._sent or self._unsent)[0]
        if self._work.on_fetched and message.is_fetching:
            is_atomic = packet.opcode - self._base == packets.ATOMIC_ACKNOWLEDGE
            data = _WORD.pack(packet.operand) if is_atomic else packet.payload
            self._work.on_fetched(message.work, (psn - message.first) * self._mtu, data)

    @cython.cfunc
    def _acknowledge(self, end: i64, now: i64, has_data: Flag = False) -> Flag:
        """Note that every PSN before `end` arrived.

        Return False if that skips READ or atomic responses, which are then asked for again.
        """
        before: i64 = self._acked
        while self._acked < end:
            queue = self._sent or self._unsent
            oldest: _Message = queue[0]
            if oldest.is_fetching and not has_data:
                break
            self._acked = min(end, oldest.end)
            if self._acked == oldest.end:
                queue.popleft()
                self._work.complete(oldest.work, now)
                self.completed += 1
                self._fetching -= oldest.is_fetching
        if self._acked > before:
            self._cursor = max(self._cursor, self._acked)
            if self._retried:
                self._window, self._answered_retry = self._settings.window, 0
            self._retried, self._refused, self._progress_time = 0, 0, now
            self._timer = now + self._timeout_ns if self._asked > self._acked else NEVER
        if self._acked < end and self._recovering != self._acked:
            self._recovering = self._acked
            self._timer = now  # not at once: the responses may be among the frames that came with this one
        return self._acked >= end

    @cython.cfunc
    def _refusal(self, syndrome: i64, now: i64) -> None:
        if syndrome < n.SYNDROME_RESERVED:
            allowed = self._settings.rnr_retries
            self._refused += 1
            if self._refused > (limits.RNR_RETRIES if allowed == _UNLIMITED else allowed):
                self.failure = "RNR retries exceeded"
            self._go_back(now)
            self._resume = now + names.RNR_TIMER_NS[syndrome & 31]
        elif syndrome == n.SYNDROME_SEQUENCE:
            self._retry(now)
        elif syndrome > n.SYNDROME_SEQUENCE:
            self.failure = names.NAK_CODES.get(syndrome & 31, "refused")

    @cython.cfunc
    def _retry(self, now: i64) -> None:
        self._retried += 1
        if self._retried > self._settings.retries:
            self.failure = "retries exceeded"
        if self._settings.varies_retries:
            # Rounds of one length can lose the same packet for ever, so every other one is that packet alone.
            self._window = 1 if self._retried >= 3 and self._retried % 2 else self._settings.window
        self._go_back(now)

    @cython.cfunc
    def _go_back(self, now: i64) -> None:
        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        self._cursor = self._asked = self._acked
        self._timer = NEVER
        if self._fetching:
            self._pacer.refund(now)
