"""MRC's WRITEs: sprayed over several paths, overtaking one another, trimmed now and then, and SACKed."""

import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ibscope.decode import kinds, packing
from ibscope.native import serial_distance
from ibscope.traffic.endpoints import DATA, NEVER, SIGNAL, Endpoint, Outgoing, packets
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate import workload
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.checksums import icrc
from ibscope.wire.psn import PSN_MASK

_PATHS = 4
_SLOW_PATH = 1  # A packet on this path is overtaken by the next.
_TRIMMED_EVERY = 11
_WINDOW = 64  # what one SACK's bitmap covers
_SACK_EVERY = 4
_TRIMMED_DSCP, _CONTROL_DSCP = 47, 48  # each fabric chooses its own
_UDP = struct.Struct(">HHHH")
_BTH = struct.Struct(">BBHII")
_ASKS_ACK = 0x80


class _Write(NamedTuple):
    number: int  # its PSN, counted from the first
    due: int
    opcode: int
    message: int
    body: bytes


class _End:
    def __init__(self, connection: Connection, role: int) -> None:
        self._path, self._settings = connection.paths[role], connection.settings[role]
        self._first_psn = connection.settings[0].psn
        self._port = n.PORT_ROCE if connection.flow.port == n.PORT_ROCE else n.PORT_MRC
        self.route = Route(self._path)

    def _frame(
        self,
        head: tuple[int, int, int],
        body: bytes,
        port: int,
        dscp: int | None = None,
        udp_length: int = 0,
        is_trimmed: bool = False,
    ) -> bytes:
        """`head` is the opcode, the flags and the packet's number."""
        (opcode, flags, number), pad = head, -len(body) % 4
        path = self._path if dscp is None else self._path._replace(tos=dscp << 2)
        psn = flags << 24 | self._first_psn + number & PSN_MASK
        rest = (
            _BTH.pack(opcode, pad << 4, self._settings.p_key, self._settings.peer_qp, psn) + body + bytes(pad)
        )
        size = _UDP.size + len(rest) + n.ICRC_SIZE
        udp = _UDP.pack(port, self._port, udp_length or size, 0)
        if is_trimmed:
            rest = rest[: n.BTH_SIZE + packing.size(kinds.METH)]
            size = _UDP.size + len(rest)
        frame = inet.ethernet(path, path.ip_ethertype) + inet.ip_header(path, n.IP_UDP, size) + udp + rest
        if is_trimmed:
            return frame
        return frame + icrc(frame, path.carrier, self.route.start, self.route.bth, len(frame)).to_bytes(
            4, "little"
        )

    def _is_sound(self, frame: bytes) -> bool:
        end = len(frame) - n.ICRC_SIZE
        right = icrc(frame, self._path.carrier, self.route.start, self.route.bth, end)
        return right == int.from_bytes(frame[end:], "little")

    def _number(self, frame: bytes, near: int) -> int:
        psn = int.from_bytes(frame[self.route.bth + offsets.BTH_PSN : self.route.bth + n.BTH_SIZE])
        return near + serial_distance(psn, self._first_psn + near, n.PSN_BITS)


def _writes(connection: Connection) -> Iterator[_Write]:
    flow, number = connection.flow, 0
    data = workload.pattern(flow.payload, connection.seed)
    for index, size in workload.sizes(connection):
        count = packets.packet_count(size, flow.mtu)
        for part in range(count):
            start = part * flow.mtu
            is_last = part == count - 1
            opcode = (
                n.MRC_WRITE_ONLY
                if count == 1
                else n.MRC_WRITE_LAST
                if is_last
                else n.MRC_WRITE_FIRST + bool(part)
            )
            body = packing.pack(kinds.METH, msn=index + 1)
            body += packing.pack(kinds.RETH, va=flow.address + start, r_key=flow.rkey, dmalen=size)
            body += data[start : min(start + flow.mtu, size)]
            yield _Write(number, workload.due_time(connection, index), opcode, index + 1, body)
            number += 1


class _Requester(_End):
    """Sends the WRITEs and simulates their paths: the slow one falls behind, and a full one trims."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, 0)
        self._source = _writes(connection)
        self._ready: deque[_Write] = deque()
        self._again: deque[int] = deque()
        self._unacked: dict[int, _Write] = {}
        self._pacer = Pacer(connection.byte_ps, connection.pauses[0])
        self._timer, self._timeouts, self._latest = NEVER, 0, 0
        self._refill()

    def _refill(self) -> None:
        if not self._ready and (write := next(self._source, None)):
            self._ready.append(write)
            if write.number % _PATHS == _SLOW_PATH and (following := next(self._source, None)):
                self._ready.insert(following.due > write.due, following)

    def _send_time(self) -> int:
        if self._again:
            return self._pacer.earliest(0)
        is_open = self._ready and self._ready[0].number < min(self._unacked, default=NEVER) + _WINDOW - _PATHS
        return self._pacer.earliest(self._ready[0].due) if is_open else NEVER

    def deadline(self) -> int:
        return NEVER if self._timeouts > self._settings.retries else min(self._send_time(), self._timer)

    def transmit(self, now: int) -> list[Outgoing]:
        if self._timer <= now:
            self._timer, self._timeouts, self._again = NEVER, self._timeouts + 1, deque(self._unacked)
        if self._timeouts > self._settings.retries or self._send_time() > now:
            return []
        is_repeat = bool(self._again)
        write = self._unacked[self._again.popleft()] if is_repeat else self._ready.popleft()
        self._unacked[write.number], self._latest = write, write.number
        self._refill()
        flags = n.MRC_SENT_AGAIN * is_repeat | _ASKS_ACK * (
            is_repeat or write.opcode >= n.MRC_WRITE_LAST or not self._ready
        )
        is_trimmed = not is_repeat and write.number % _TRIMMED_EVERY == _TRIMMED_EVERY // 2
        port = self._path.port ^ (write.number + is_repeat) % _PATHS
        frame = self._frame(
            (write.opcode, flags, write.number),
            write.body,
            port,
            _TRIMMED_DSCP if is_trimmed else None,
            is_trimmed=is_trimmed,
        )
        self._pacer.charge(self.route.bth + len(write.body), now)
        self._timer = now + self._settings.timeout_ns
        return [Outgoing(frame, DATA, self._first_psn + write.number & PSN_MASK, write.message, is_repeat)]

    def receive(self, frame: bytes, now: int) -> None:
        if not self._is_sound(frame):
            return
        opcode, number = frame[self.route.bth], self._number(frame, self._latest)
        if opcode == n.MRC_NACK and number in self._unacked:
            self._again.append(number)
        elif opcode == n.MRC_SACK:
            bitmap = packing.unpack(kinds.SETH, frame, self.route.bth + n.BTH_SIZE)["bitmap"]
            left = {
                at: each
                for at, each in self._unacked.items()
                if at > number and not bitmap >> at - number - 1 & 1
            }
            self._timeouts *= len(left) == len(self._unacked)
            self._unacked, self._again = left, deque(at for at in self._again if at in left)
            self._timer = self._timer if left else NEVER


class _Responder(_End):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, 1)
        self._reached, self._since_sack, self._bytes = -1, 0, 0
        self._ahead: dict[int, int] = {}  # Maps each early packet to the MSN that it ends, or 0.
        self._answers: list[Outgoing] = []

    def deadline(self) -> int:
        return 0 if self._answers else NEVER

    def transmit(self, now: int) -> list[Outgoing]:
        answers, self._answers = self._answers, []
        return answers

    def _answer(self, head: tuple[int, int, int], body: bytes, port: int, udp_length: int = 0) -> None:
        frame = self._frame(head, body, port, _CONTROL_DSCP, udp_length)
        self._answers.append(
            Outgoing(frame, DATA if head[0] == n.MRC_ACK else SIGNAL, self._first_psn + head[2] & PSN_MASK)
        )

    def receive(self, frame: bytes, now: int) -> None:
        bth, settings = self.route.bth, self._settings
        port, _, udp_length, _ = _UDP.unpack_from(frame, bth - _UDP.size)
        opcode, flags, number = (
            frame[bth],
            frame[bth + offsets.BTH_ACKREQ],
            self._number(frame, self._reached),
        )
        path = {"entropy": port, "spdcid": settings.peer_qp, "dpdcid": settings.qp}
        echo = flags & n.MRC_SENT_AGAIN
        if len(frame) < bth - _UDP.size + udp_length:
            nack = packing.pack(kinds.NETH, reason=1, psn=self._first_psn + number, cc_type=2, **path)
            self._answer((n.MRC_NACK, echo, number), nack, port, udp_length)
            return
        if not self._is_sound(frame) or number > self._reached + _WINDOW:
            return
        if number > self._reached and number not in self._ahead:
            self._ahead[number] = packing.unpack(kinds.METH, frame, bth + n.BTH_SIZE)["msn"] * (
                opcode >= n.MRC_WRITE_LAST
            )
            self._bytes += len(frame) - self.route.start
        fills_gap, self._since_sack = (
            number == self._reached + 1 and len(self._ahead) > 1,
            self._since_sack + 1,
        )
        while self._reached + 1 in self._ahead:
            self._reached += 1
            if msn := self._ahead.pop(self._reached):
                aeth = packing.pack(kinds.AETH, syndrome=n.SYNDROME_NO_CREDIT_COUNT, msn=msn)
                self._answer((n.MRC_ACK, 0, self._reached), aeth, port)
        if flags & _ASKS_ACK or fills_gap or self._since_sack >= _SACK_EVERY:
            self._since_sack = 0
            sack = packing.pack(
                kinds.SETH,
                ack_offset=number - self._reached,
                cumulative_psn=self._first_psn + self._reached,
                bitmap_offset=1,
                bitmap=sum(1 << at - self._reached - 1 for at in self._ahead),
                out_of_order=len(self._ahead),
                received=self._bytes // 256,
                **path,
            )
            self._answer((n.MRC_SACK, echo, self._reached), sack, port)


class _Mrc(ProtocolGenerator):
    name = "mrc"
    meaning = "Multipath Reliable Connection: sprayed WRITEs, to UDP port 4971 unless port = 4791"
    carriers = ("rocev2",)
    ops = ("write",)

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return {"op": ("write",)}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        return ("cm", "mrc is set up out of band; remove it") if flow.cm else super().objection(flow)

    def ends(self, connection: Connection, triggers: Sequence[Trigger]) -> list[tuple[Endpoint, Route]]:
        requester, responder = _Requester(connection), _Responder(connection)
        return [(requester, requester.route), (responder, responder.route)]


GENERATORS = [_Mrc()]
