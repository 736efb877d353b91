"""Prepares the template loop for the connections that it can serve, and runs it."""

import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ibscope.analysis.tracking.tables import new_table
from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.decode import constants as slot
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.native import scratch_bytes
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import READS_AT_ONCE
from ibscope.traffic.generate import workload
from ibscope.traffic.generate.bulk import constants, loop, timing
from ibscope.traffic.generate.bulk.draws import size_table
from ibscope.traffic.generate.bulk.records import Cursor, Template
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import ATOMICS, MEMORY_SLOTS, Flow
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES

_OPERATIONS = frozenset({"send", "send-imm", "send-inv", "write", "write-imm", "read", *ATOMICS})
_ROWS, _BYTES = 8192, 1 << 20


def can_serve(connection: Connection) -> bool:
    """Say whether the template loop can make a connection: nothing may make its sender wait or go back."""
    flow, settings = connection.flow, connection.settings[0]
    if flow.protocol or flow.carrier in ("iwarp", "ipoib") or not _OPERATIONS.issuperset(flow.op):
        return False
    if (
        connection.posted
        or connection.faults
        or any(connection.pauses)
        or flow.receives
        or flow.ecn == n.ECN_CE
    ):
        return False
    smallest = 0 if set(ATOMICS) & set(flow.op) else flow.size.smallest
    framing = Route(connection.paths[0]).frame_size(0, 0)
    bytes_in_flight = 2000 * connection.delay // connection.byte_ps
    packet = framing + (smallest if flow.size.largest <= flow.mtu else min(smallest, flow.mtu) // 2)
    messages_in_flight = bytes_in_flight // (framing + smallest) + 2
    return not settings.is_reliable or (
        bytes_in_flight // packet + 3 + settings.ack_stride < settings.window
        and (flow.depth is None or messages_in_flight + flow.ack_every < flow.depth)
        and (messages_in_flight < READS_AT_ONCE or not {"read", *ATOMICS} & set(flow.op))
        and settings.timeout_ns > 2 * (connection.delay + connection.frame_ns)
    )


@cache
def _crc_effect(payload: bytes) -> list[int]:
    """Return four tables that extend a header's CRC over this payload.

    A CRC is linear, so the result is the XOR of one entry for each byte of the header's CRC.
    """
    alone = zlib.crc32(payload)
    return [
        zlib.crc32(payload, value << shift) ^ (alone if shift else 0)
        for shift in (0, 8, 16, 24)
        for value in range(256)
    ]


class Bulk:
    def __init__(self, connections: Sequence[Connection]) -> None:
        self._connections = connections
        self._stock = bytearray()
        self._numbers = array("q")
        self._rows: list[tuple[int, ...]] = []
        self._shared: dict[int, dict[str, int]] = {}
        self._cursors = new_table(Cursor, 2 * len(connections))
        self._positions = {each.index: at for at, each in enumerate(connections)}
        described = [cursor for each in connections for cursor in self._describe(each)]
        for name in described[0]:
            self._cursors[name] = [cursor[name] for cursor in described]
        self._templates = np.array(self._rows, np.int64).reshape(-1).view(np.dtype(Template))

    def _flow_constants(self, connection: Connection) -> dict[str, int]:
        flow = connection.flow
        if connection.flow_index not in self._shared:
            payload = workload.pattern(flow.payload, connection.seed)[0 : flow.mtu]
            sizes = size_table(flow.size.choices)
            self._shared[connection.flow_index] = {
                "payload": len(self._stock),
                "sizes": len(self._numbers),
                "payload_crc": len(self._numbers) + len(sizes),
                "operations": len(flow.op),
                "count": flow.count,
                "mtu": flow.mtu,
                "ack_every": flow.ack_every,
                "burst": flow.burst,
                "interval": flow.interval,
                "address": flow.address - (flow.address >> 63 << 64),  # the same bits, signed
                "slot_size": workload.slot_size(flow),
                "memory_slots": MEMORY_SLOTS,
            }
            self._stock += payload
            self._numbers.extend(sizes + _crc_effect(payload))
        return self._shared[connection.flow_index]

    def _describe(self, connection: Connection) -> Iterator[dict[str, int]]:
        flow, settings, route = connection.flow, connection.settings[0], Route(connection.paths[0])
        both = self._flow_constants(connection) | {
            "requests": self._add_templates(connection, 0),
            "responses": self._add_templates(connection, 1),
            "link": connection.link,
            "carrier": route.path.carrier,
            "route": route.start,
            "bth": route.bth,
            "trailer": route.trailer,
            "salt": connection.salt,
            "is_reliable": settings.is_reliable,
            "ack_stride": settings.ack_stride,
            "start": connection.data_start,
            "byte_ps": connection.byte_ps,
            "first_psn": settings.psn,
        }
        for side in (0, 1):
            own = {"is_responder": side, "sender": 2 * connection.index + side}
            count = flow.count if settings.is_reliable or not side else 0
            yield both | own | {"lag": side * connection.delay + connection.delay // 2, "count": count}

    def _add_templates(self, connection: Connection, side: int) -> int:
        first, flow = len(self._rows), connection.flow
        made: dict[tuple[int, bool], tuple[int, ...]] = {}
        for op in flow.op:
            for position in range(constants.POSITIONS):
                is_possible = flow.size.largest > flow.mtu
                opcode = _opcode(flow, op, position if is_possible else constants.ONLY, side)
                key = opcode, op == "send-inv"
                made[key] = made.get(key) or self._add_template(connection, side, op, opcode)
                self._rows.append(made[key])
        return first

    def _add_template(self, connection: Connection, side: int, op: str, opcode: int) -> tuple[int, ...]:
        flow, settings, route = connection.flow, connection.settings[side], Route(connection.paths[side])
        packet = Packet(
            opcode, 0, qp=settings.peer_qp, p_key=settings.p_key, q_key=settings.q_key, srq=packets.SRQ
        )
        packet.address, packet.key, packet.operand, packet.source_qp = flow.address, flow.rkey, 1, settings.qp
        packet.immediate, packet.answer = workload.window_key(flow), n.SYNDROME_NO_CREDIT_COUNT << 24
        headers = route.wrap(packet)[: -route.trailer]
        self._stock += headers
        verb, target, answer = OPCODE_TABLE[
            opcode, [slot.OPCODE_VERB, slot.OPCODE_TARGET, slot.OPCODE_ANSWER]
        ]
        flags = "IMMDT" in OPCODES[opcode].headers, op == "compare-swap"
        return len(self._stock) - len(headers), len(headers), verb, target, answer, *flags

    def end_time(self, connection: Connection) -> int:
        """Return the time when a connection's requester is done."""
        is_reliable = connection.settings[0].is_reliable
        at = 2 * self._positions[connection.index] + is_reliable
        passing = timing.last_time(self._cursors[at : at + 1].copy(), self._templates, self._numbers)
        return _done_time(connection, passing)

    def batches(self, on_end: Callable[[Connection, int], None]) -> Iterator[Frames]:
        """Yield the frames. `on_end` is called when a requester is done, before its last frame's batch."""
        cursors = self._cursors.copy()
        heap = np.array(loop.begin(cursors, self._templates, self._numbers), np.int64)
        heap = heap[np.argsort(cursors["time"][heap], kind="stable")]
        while len(heap):
            data, table = scratch_bytes(_BYTES), np.empty((_ROWS, record.WIDTH), np.int64)
            before = heap.copy()
            count, left = loop.fill(data, table, heap, cursors, self._templates, self._stock, self._numbers)
            heap = heap[:left]
            for at in np.setdiff1d(before, heap, True).tolist() if left < len(before) else ():
                connection = self._connections[at >> 1]
                if at & 1 == connection.settings[0].is_reliable:
                    on_end(connection, _done_time(connection, int(cursors["time"][at])))
            yield Frames(data, table[:count])


def _done_time(connection: Connection, last_passing: int) -> int:
    onward = connection.delay if connection.settings[0].is_reliable else 1
    return last_passing - connection.delay // 2 + onward


def _opcode(flow: Flow, op: str, position: int, side: int) -> int:
    if not side:
        return packets.BASES[flow.transport] + packets.OPERATIONS[op][position]
    answer = packets.ATOMIC_ACKNOWLEDGE if op in ATOMICS else packets.ACKNOWLEDGE
    base = packets.BASES["xrc" if flow.transport == "xrc" else "rc"]
    return base + (packets.READ_RESPONSES[position] if op == "read" else answer)
