"""The usual verbs and CM, in Omni-Path's frames as its capture driver records them."""

import struct
from collections.abc import Sequence
from typing import Any

from ibscope.capture import constants as record
from ibscope.native import serial_distance
from ibscope.traffic.endpoints import cm, packets
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.queue_pair import QueuePair
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import Settings
from ibscope.traffic.generate import workload
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.inet import Path
from ibscope.wire.opcodes import OPCODES

_CAPTURE = struct.Struct("<BB6xQ")
_9B, _16B = struct.Struct(">HHHH"), struct.Struct("<IIBBH4x")
_NO_ICRC = bytes(n.ICRC_SIZE)  # The ICRC's formula is not public. Any value but zero counts as damage.


def _decoded(transport: bytes) -> Packet | None:
    """Decode a packet, first padding a CNP with the reserved bytes that Omni-Path leaves out."""
    return packets.decode(transport + bytes(16 * (transport[0] == packets.IB_CNP)))


class _Route9B(Route):
    """Wraps packets in 9B frames, as a capture on the requester's port records them."""

    def __init__(self, path: Path, settings: Settings, is_inbound: bool) -> None:
        super().__init__(path)
        self.start, self.bth, self.trailer = _CAPTURE.size, _CAPTURE.size + n.LRH_SIZE, n.ICRC_SIZE
        self._is_inbound = is_inbound
        self._latest = [settings.psn, settings.expected_psn]  # of requests and of responses, in 31 bits

    def _transport(self, packet: Packet) -> bytearray:
        """Encode a packet, extending the endpoints' 24-bit PSN to Omni-Path's 31 bits."""
        transport, opcode = bytearray(packets.encode(packet)), OPCODES[packet.opcode]
        if opcode.verb == n.VERB_CNP:
            return transport[: n.BTH_SIZE]
        if packet.qp != n.GENERAL_SERVICES_QP:
            role = opcode.verb >= n.VERB_READ_RESPONSE
            self._latest[role] += serial_distance(packet.psn, self._latest[role], n.PSN_BITS)
            transport[8] |= self._latest[role] >> n.PSN_BITS & 0x7F
        return transport

    def _captured(self, packet: bytes, is_bypass: bool) -> bytes:
        words = len(packet) // 4
        control = (
            (4 if is_bypass else 2) << 12 | words
            if self._is_inbound
            else is_bypass << 28 | words + 1 + is_bypass
        )
        return _CAPTURE.pack(1, self._is_inbound, control) + packet

    def wrap(self, packet: Packet) -> bytes:
        path, rest = self.path, self._transport(packet) + _NO_ICRC
        header = _9B.pack(
            path.priority << 4 | n.LNH_BTH, path.destination_lid, 2 + len(rest) // 4, path.source_lid
        )
        return self._captured(header + rest, False)

    def unwrap(self, frame: bytes) -> Packet | None:
        is_ours = _9B.unpack_from(frame, self.start)[1] == self.path.source_lid
        transport = frame[self.bth : -self.trailer]
        return _decoded(transport) if is_ours and frame.endswith(_NO_ICRC) else None

    def reseal(self, frame: bytearray, keeps_icrc: bool = False) -> None:
        if keeps_icrc and not frame[-self.trailer]:
            frame[-self.trailer] = 0xFF


class _Route16B(_Route9B):
    def __init__(self, path: Path, settings: Settings, is_inbound: bool) -> None:
        super().__init__(path, settings, is_inbound)
        self.bth, self.trailer = _CAPTURE.size + n.OPA_16B_SIZE, n.ICRC_SIZE + 1

    def wrap(self, packet: Packet) -> bytes:
        path, rest = self.path, self._transport(packet)
        del rest[len(rest) - -len(packet.payload) % 4 :]
        pad = -(len(rest) + self.trailer) % 8
        rest[1:5] = pad << 4, 0, 0, 0
        rest += bytes(pad + self.trailer)
        source = bool(packet.congestion & packets.BECN) << 31 | 2 + len(rest) // 8 << 20 | path.source_lid
        destination = n.OPA_L2_16B << 29 | path.priority << 20 | path.destination_lid
        return self._captured(_16B.pack(source, destination, n.OPA_L4_BTH, 0, packet.p_key) + rest, True)

    def unwrap(self, frame: bytes) -> Packet | None:
        source, destination, _, top, p_key = _16B.unpack_from(frame, self.start)
        if top or destination & 0xFFFFF != self.path.source_lid or any(frame[-self.trailer :]):
            return None
        transport = bytearray(
            frame[self.bth : len(frame) - self.trailer - (frame[self.bth + offsets.BTH_PADCNT] >> 4 & 7)]
        )
        transport[1] &= 0x8F
        if packet := _decoded(bytes(transport)):
            packet.p_key = p_key
            packet.congestion = (destination >> 28 & 1) * packets.FECN | (source >> 31) * packets.BECN
        return packet

    def reseal(self, frame: bytearray, keeps_icrc: bool = False) -> None:
        super().reseal(frame, keeps_icrc)
        # A congestion fault sets InfiniBand's FECN bit, which Omni-Path keeps elsewhere.
        if frame[self.bth + offsets.BTH_FECN] & packets.FECN:
            frame[self.bth + offsets.BTH_FECN] ^= packets.FECN
            frame[self.start + 7] |= 0x10


class _OmniPath(ProtocolGenerator):
    carriers = ("ib",)
    ops = ("write", "write-imm", "send", "send-imm", "send-inv", "read", "fetch-add", "compare-swap")
    link = record.LINK_OPA_CAPTURE

    def __init__(self, header: str, route: type[_Route9B]) -> None:
        self.name = f"opa-{header.lower()}"
        self.meaning = f"Verbs in Omni-Path's {header} packets"
        self._route = route

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return {"carrier": "ib", "op": ("write",)}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        if flow.grh:
            return "grh", f"{self.name} goes between LIDs, with no GRH"
        return super().objection(flow)

    def ends(self, connection: Connection, triggers: Sequence[Trigger]) -> list[tuple[QueuePair, Route]]:
        flow, ends = connection.flow, []
        service = cm.ip_service(connection.paths[0], flow.port, False)
        for role, application in enumerate(workload.applications(connection, triggers)):
            settings, manager = connection.settings[role], None
            route: Route = self._route(connection.paths[role], settings, bool(role))
            if flow.cm:
                own = cm.Service(service.id) if role else service
                manager = cm.ConnectionManager(route, settings, own, None if role else connection.start)
            pacer = Pacer(connection.byte_ps)
            ends.append((QueuePair(route, settings, application, pacer, manager), route))
        return ends


GENERATORS = [_OmniPath("9B", _Route9B), _OmniPath("16B", _Route16B)]
