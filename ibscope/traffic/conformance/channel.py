"""Carries one RoCE connection's packets, and sorts what arrives. It answers only as a case lets it."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ibscope.decode import kinds, packing
from ibscope.traffic.conformance.medium import Medium
from ibscope.traffic.endpoints import cm, packets
from ibscope.traffic.endpoints.packets import Packet, shape_of
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import Settings
from ibscope.traffic.peer.discards import Discards
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

_MOST_KEPT = 4096


class Message(NamedTuple):
    """A CM message that the target sent. The fields are named as in its layer."""

    kind: int
    fields: dict[str, Any]
    transaction: int
    packet: Packet


class Channel:
    def __init__(self, medium: Medium, path: Path, settings: Settings, discards: Discards) -> None:
        self.medium = medium
        self.route = Route(path)
        self.settings = settings
        self.responses: deque[Packet] = deque(maxlen=_MOST_KEPT)
        self.cnps: deque[Packet] = deque(maxlen=_MOST_KEPT)  # The CNPs received, for any QP.
        self.messages: deque[Message] = deque(maxlen=_MOST_KEPT)
        self.on_request: Callable[[Packet], None] = lambda _: None
        self.on_message: Callable[[Message], None] = lambda _: None
        self.discards = discards
        self.sent_time = 0  # just before the last packet left

    def frame(self, packet: Packet, tos: int | None = None) -> bytes:
        """Return the packet as a frame that is addressed to the target's QP."""
        packet.qp, packet.p_key = self.settings.peer_qp, self.settings.p_key
        return (self.route if tos is None else Route(self.route.path._replace(tos=tos))).wrap(packet)

    def send(self, *sent: Packet | bytes | bytearray) -> None:
        """Send packets, or whole frames that are given as bytes."""
        for each in sent:
            self.sent_time = self.medium.now()
            self.medium.send(self.frame(each) if isinstance(each, Packet) else bytes(each))

    def wait(self, is_there: Callable[[], object], longest_ns: int) -> bool:
        until, is_late = self.medium.now() + longest_ns, False
        while not is_there() and not is_late:
            is_late = self.medium.now() >= until  # Look once more, in case this host was the slow one.
            for frame in self.medium.receive(until):
                self._sort(frame)
        return bool(is_there())

    def pause(self, duration_ns: int) -> None:
        self.wait(lambda: False, duration_ns)

    def _sort(self, frame: bytes) -> None:
        packet = self.route.unwrap(frame)
        if packet is None:
            self.discards.add(frame, self.route, self.settings)
        elif packet.opcode in (packets.IB_CNP, packets.ROCE_CNP):
            self.cnps.append(packet)
        elif packet.qp == n.GENERAL_SERVICES_QP:
            self._sort_message(packet)
        elif packet.qp == self.settings.qp:
            is_response = shape_of(packet.opcode).verb in (n.VERB_READ_RESPONSE, n.VERB_ACKNOWLEDGE)
            (self.responses.append if is_response else self.on_request)(packet)
        else:
            self.discards.add(frame, self.route, self.settings)

    def _sort_message(self, packet: Packet) -> None:
        mad = packing.unpack(kinds.MAD, packet.payload)
        kind = kinds.CM_REQ + mad["attributeid"] - n.CM_REQ
        if mad["mgmtclass"] == n.CLASS_CM and kinds.CM_REQ < kind <= kinds.CM_DREP:
            fields = packing.unpack(kind, packet.payload, n.MAD_HEADER_SIZE)
            if fields["remote_id"] == cm.ID_BASE + self.settings.qp:
                self.messages.append(Message(kind, fields, mad["transactionid"], packet))
                self.on_message(self.messages[-1])

    def of_kind(self, *wanted: int) -> list[Message]:
        return [each for each in self.messages if each.kind in wanted]
