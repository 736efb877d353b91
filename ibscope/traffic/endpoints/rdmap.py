"""DDP and RDMAP: work as segments, and what a peer's segments ask for."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ibscope.decode import kinds, packing
from ibscope.traffic.endpoints import NEVER, packets
from ibscope.traffic.endpoints.settings import READS_AT_ONCE
from ibscope.traffic.endpoints.verbs import Application, Readable, Region, Work
from ibscope.wire import iwarp
from ibscope.wire import numbers as n

# A Terminate's layer, type and code
BAD_CRC, NO_READY_OPTION = 0x2002, 0x2007
_CATASTROPHIC, _BAD_OPCODE, _CANNOT_INVALIDATE = 0x0207, 0x0206, 0x0109
_BAD_QUEUE, _NO_BUFFER, _BAD_MSN, _BAD_OFFSET, _TOO_LONG = range(0x1201, 0x1206)
_RDMAP_PROTECTION, _DDP_TAGGED = 0x0100, 0x1100  # code 0 is a bad STag, and 1 its bounds

READY_KEY = 1  # The STag of the ready signal, which is an empty Write.
SINK_KEY, SINK_ADDRESS = 0x5678, 0x7E00_0000_0000
SEND_WITH_INVALIDATE = 4
COMPARE_SWAP = 2
ALL_BITS = (1 << 64) - 1
_FETCHING = ("read", "fetch-add", "compare-swap")
_ANSWERS = (n.RDMAP_READ_RESPONSE, n.RDMAP_ATOMIC_RESPONSE)
_MOST_QUEUED = 4096  # The most answers that may wait. A peer should ask for only READS_AT_ONCE.


class Violation(Exception):
    def __init__(self, cause: int) -> None:
        self.cause = cause


@dataclass(slots=True)
class Segment:
    ulpdu: bytes
    is_last: bool
    message: int


class Rdmap:
    def __init__(self, application: Application, mtu: int, depth: int | None) -> None:
        self.is_terminated = False
        self._application = application
        self._mtu = mtu
        self._most_fetches = min(depth or READS_AT_ONCE, READS_AT_ONCE)
        self._next_msns, self._expected_msns = [1] * 4, [1] * 4
        self._offset = 0  # The next offset in the Send that is arriving.
        self._begun = self._arrived = 0
        self._fetching: deque[Work] = deque()
        self._parts: list[bytes] = []
        self._sending: Work | None = None
        self._parts_left = self._fetched = 0
        self._is_mid_message = False
        self.cause: int | None = None  # The cause in the Terminate that was sent or received.
        self._output: deque[Iterator[Segment]] = deque()  # Each iterator yields one message's segments.

    @property
    def is_done(self) -> bool:
        return not (self._output or self._fetching) and self._application.work.is_done

    def ready_time(self) -> int:
        if self._output:
            return 0
        work = self._application.work.peek()
        is_held = not work or (work.op in _FETCHING and len(self._fetching) >= self._most_fetches)
        return NEVER if is_held or not work else work.due

    @property
    def messages(self) -> int:
        return max(self._arrived, 0)

    def next_segment(self, now: int) -> Segment:
        if not self._output:
            work = self._application.work.pop()
            work.begun_time, self._sending = now, None if work.op in _FETCHING else work
            self._begin(work)
            self._parts_left = len(self._output)
        segment = next(self._output[0])
        if segment.is_last:
            self._output.popleft()
            self._parts_left -= 1
            if self._sending and not self._parts_left:
                self._application.work.complete(self._sending, now)
        return segment

    def limit_fetches(self, most: int) -> None:
        self._most_fetches = max(min(self._most_fetches, most), 1)

    def signal_readiness(self) -> None:
        self._output.append(self._segments(n.RDMAP_WRITE, b"", 0, 0, 0, READY_KEY))

    def ignore_readiness(self) -> None:
        """Expect the peer's first message to be its ready signal, and keep that from the application."""
        self._arrived = -1

    def terminate(self, cause: int) -> Segment:
        self.is_terminated, self.cause = True, cause
        return next(self._segments(n.RDMAP_TERMINATE, cause.to_bytes(2) + bytes(2), 4))

    def _begin(self, work: Work) -> None:
        self._begun += 1
        self._fetching += [work] * (work.op in _FETCHING)
        if work.op == "read":
            sink = {"sink_stag": SINK_KEY, "sink_offset": SINK_ADDRESS, "size": work.size}
            body = packing.pack(kinds.READ_REQUEST, **sink, source_stag=work.key, source_offset=work.address)
            self._small(n.RDMAP_READ_REQUEST, body, self._begun)
        elif work.op in _FETCHING:
            swaps = work.op == "compare-swap"
            body = packing.pack(
                kinds.ATOMIC_REQUEST,
                operation=COMPARE_SWAP * swaps,
                request_id=self._begun,
                stag=work.key,
                offset=work.address,
                data=work.operand,
                mask=ALL_BITS * swaps,
                compare_data=work.compare,
                compare_mask=ALL_BITS,
            )
            self._small(n.RDMAP_ATOMIC_REQUEST, body, self._begun)
        elif work.op in ("write", "write-imm"):
            self._output.append(
                self._segments(n.RDMAP_WRITE, work.data, work.size, self._begun, work.address, work.key)
            )
            if work.op == "write-imm":
                self._small(n.RDMAP_IMMEDIATE, work.immediate.to_bytes(8), self._begun)
        else:
            invalidates = work.op == "send-inv"
            opcode = SEND_WITH_INVALIDATE if invalidates else n.RDMAP_SEND
            self._output.append(
                self._segments(opcode, work.data, work.size, self._begun, 0, work.immediate * invalidates)
            )

    def _small(self, opcode: int, body: bytes, message: int) -> None:
        self._output.append(self._segments(opcode, body, len(body), message))

    def _segments(
        self,
        opcode: int,
        data: Readable,
        size: int,
        message: int = 0,
        address: int = 0,
        key: int = 0,
        start: int = 0,
    ) -> Iterator[Segment]:
        queue = iwarp.MESSAGES[opcode].queue
        most = size + 1 if iwarp.MESSAGES[opcode].header else self._mtu
        count = packets.packet_count(size, most)
        for index in range(count):
            offset, is_last = index * most, index == count - 1
            control = {"last": is_last, "version": 1, "rdmap_version": 1, "opcode": opcode}
            if queue is None:
                header = packing.pack(
                    kinds.DDP_TAGGED, **control, tagged=1, stag=key, offset=address + offset
                )
            else:
                place = {"queue": queue, "msn": self._next_msns[queue], "message_offset": offset}
                header = packing.pack(kinds.DDP_UNTAGGED, **control, **place, invalidate=key)
                self._next_msns[queue] += is_last
            yield Segment(header + data[start + offset : start + min(offset + most, size)], is_last, message)

    def receive(self, ulpdu: bytes, now: int) -> None:
        """Process one DDP segment. Raise Violation if it breaks the protocol."""
        is_tagged = bool(ulpdu) and bool(ulpdu[0] & n.DDP_TAGGED)
        kind = kinds.DDP_TAGGED if is_tagged else kinds.DDP_UNTAGGED
        header, body = packing.unpack(kind, ulpdu), ulpdu[packing.size(kind) :]
        opcode = header["opcode"]
        if opcode not in iwarp.MESSAGES or (iwarp.MESSAGES[opcode].queue is None) != is_tagged:
            raise Violation(_BAD_OPCODE)
        if self._application.on_message and opcode not in _ANSWERS:
            if not self._is_mid_message:
                self._application.on_message(self._arrived + 1, now)
            self._is_mid_message = not header["last"]
        if len(self._output) > _MOST_QUEUED:
            raise Violation(_NO_BUFFER)
        if self._arrived + 1 in self._application.failing:
            raise Violation(_CATASTROPHIC)
        if not is_tagged:
            self._check_order(header, len(body), now)
        if opcode == n.RDMAP_WRITE:
            region = self._authorise(header["stag"], header["offset"], len(body), "write", _DDP_TAGGED)
            if region and body:
                region.store(header["offset"], body)
        elif opcode in _ANSWERS:
            self._take_answer(body[4:12] if opcode == n.RDMAP_ATOMIC_RESPONSE else body, header["last"], now)
            return
        elif opcode in (n.RDMAP_READ_REQUEST, n.RDMAP_ATOMIC_REQUEST):
            self._fetch(opcode, body)
        elif (
            opcode in iwarp.INVALIDATING
            and header["last"]
            and not self._application.invalidate(header["invalidate"])
        ):
            raise Violation(_CANNOT_INVALIDATE)
        is_send = n.RDMAP_SEND <= opcode < n.RDMAP_TERMINATE
        if is_send and header["message_offset"] + len(body) > self._application.receive_size:
            raise Violation(_TOO_LONG)
        if self._application.on_payload and (is_send or opcode == n.RDMAP_WRITE):
            self._application.on_payload(body)
        if is_send and self._application.on_received:
            self._parts.append(body)
            if header["last"]:
                whole, self._parts = b"".join(self._parts), []
                self._application.on_received(whole, now)
        if opcode == n.RDMAP_TERMINATE:
            self.is_terminated, self.cause = True, int.from_bytes(body[:2])
        self._arrived += header["last"] and opcode != n.RDMAP_IMMEDIATE  # An Immediate belongs to its Write.

    def _take_answer(self, data: bytes, is_last: bool, now: int) -> None:
        queue = self._application.work
        if self._fetching and queue.on_fetched:
            queue.on_fetched(self._fetching[0], self._fetched, data)
        self._fetched = 0 if is_last else self._fetched + len(data)
        if self._fetching and is_last:
            queue.complete(self._fetching.popleft(), now)

    def _check_order(self, header: dict[str, int], size: int, now: int) -> None:
        queue = header["queue"]
        if queue != iwarp.MESSAGES[header["opcode"]].queue:
            raise Violation(_BAD_QUEUE)
        if header["msn"] != self._expected_msns[queue] & 0xFFFFFFFF:
            raise Violation(_BAD_MSN)
        self._expected_msns[queue] += header["last"]
        if queue == 0:
            if header["message_offset"] != self._offset:
                raise Violation(_BAD_OFFSET)
            message = self._arrived + (header["opcode"] != n.RDMAP_IMMEDIATE)
            if not self._offset and not self._application.take_receive(message, now):
                raise Violation(_NO_BUFFER)
            self._offset = 0 if header["last"] else self._offset + size

    def _authorise(self, key: int, address: int, length: int, right: str, cause: int) -> Region | None:
        memory = self._application.memory
        if length and not memory.find(key, address, length, right):
            raise Violation(cause + (key in memory.regions))
        return memory.regions.get(key)

    def _fetch(self, opcode: int, body: bytes) -> None:
        message = self._arrived + 1
        if opcode == n.RDMAP_READ_REQUEST:
            asked = packing.unpack(kinds.READ_REQUEST, body)
            region = self._authorise(
                asked["source_stag"], asked["source_offset"], asked["size"], "read", _RDMAP_PROTECTION
            )
            if self._application.on_read:
                self._application.on_read(asked["source_stag"], asked["size"])
            sink = asked["sink_offset"], asked["sink_stag"]
            content, start = (region.content, asked["source_offset"] - region.address) if region else (b"", 0)
            self._output.append(
                self._segments(n.RDMAP_READ_RESPONSE, content, asked["size"], message, *sink, start)
            )
            return
        asked = packing.unpack(kinds.ATOMIC_REQUEST, body)
        self._authorise(asked["stag"], asked["offset"], 8, "atomic", _RDMAP_PROTECTION)
        compare = asked["compare_data"] if asked["operation"] == COMPARE_SWAP else None
        original = self._application.memory.atomic(asked["stag"], asked["offset"], asked["data"], compare)
        answer = packing.pack(kinds.ATOMIC_RESPONSE, request_id=asked["request_id"], original_value=original)
        self._small(n.RDMAP_ATOMIC_RESPONSE, answer, message)
