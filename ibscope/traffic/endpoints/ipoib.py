"""IP over InfiniBand: joins, address resolution, the path query, and then a queue pair that carries IP."""

import struct
from typing import NamedTuple

from ibscope.traffic.endpoints import NEVER, SETUP, Outgoing, joins
from ibscope.traffic.endpoints.cm import Service
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.queue_pair import QueuePair
from ibscope.traffic.endpoints.routes import Route
from ibscope.wire import groups, inet
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

HEADER_SIZE = groups.ENCAPSULATION_SIZE
CONNECTED_MTU = 65520
Q_KEY = joins.Q_KEY
_MULTICAST_QP = 0xFFFFFF
_RETRY_NS, _TRIES = 10**9, 3
_DISCARD_PORT = 9


class Interface(NamedTuple):
    fabric: Path
    ip: Path
    qp: int  # The number of the datagram QP.
    peer_qp: int
    p_key: int
    is_connected: bool
    psn: int  # The first data packet's PSN. Address resolution takes the PSNs before it.

    @property
    def link_address(self) -> bytes:
        return (self.is_connected << 31 | self.qp).to_bytes(4) + self.fabric.source

    def service(self, is_listener: bool) -> Service:
        private_data = struct.pack(">II", self.qp, CONNECTED_MTU + HEADER_SIZE)
        return Service(1 << 60 | (self.qp if is_listener else self.peer_qp), private_data)


def encapsulated(ethertype: int, packet: bytes) -> bytes:
    return struct.pack(">HH", ethertype, 0) + packet


def udp_packet(path: Path, data: bytes, number: int) -> bytes:
    header = struct.pack(">HHHH", path.port, _DISCARD_PORT, inet.UDP_SIZE + len(data), 0)
    return inet.ip_packet(path, n.IP_UDP, header + data, number)


def echo_packet(path: Path, data: bytes, number: int, is_reply: bool = False) -> bytes:
    is_v4 = len(path.source) == 4
    kind = (0 if is_reply else 8) if is_v4 else n.ICMPV6_ECHO + is_reply
    echo = struct.pack(">BBHHH", kind, 0, 0, path.port, number & 0xFFFF) + data
    return inet.ip_packet(path, n.IP_ICMP if is_v4 else n.IP_ICMPV6, echo, number)


def echo_reply(path: Path, message: bytes) -> bytes:
    """Return the encapsulated reply to an encapsulated echo request."""
    echo = message[HEADER_SIZE + (inet.IPV4_SIZE if len(path.source) == 4 else inet.IPV6_SIZE) :]
    return encapsulated(path.ip_ethertype, echo_packet(path, echo[8:], int.from_bytes(echo[6:8]), True))


class IpoibEnd:
    """One IPoIB host. With a `start` time, it resolves its peer's address before its queue pair may send."""

    def __init__(
        self,
        interface: Interface,
        queue_pair: QueuePair,
        start: int | None,
        sa: joins.Client | joins.Administrator | None = None,
    ) -> None:
        self._sa = sa
        self._interface = interface
        self._queue_pair = queue_pair
        self._unicast = Route(interface.fabric)
        self._is_resolved = start is None
        self._timer = NEVER if start is None else start
        self._tries = 0
        self._answers: list[Outgoing] = []
        self._group = Route(self._group_path(interface.fabric.reversed(), interface.ip.source).reversed())

    def _group_path(self, fabric: Path, target: bytes) -> Path:
        """Return the path to the broadcast group or, for IPv6, to the target's solicited-node group."""
        group = groups.BROADCAST if len(target) == 4 else inet.solicited_node_group(target)
        mgid = groups.mgid_of(group, self._interface.p_key)
        position = joins.mgids_for(target, self._interface.p_key).index(mgid) if self._sa else 0
        return fabric._replace(
            carrier=n.IB_GLOBAL, destination=mgid, destination_lid=joins.FIRST_MULTICAST_LID + position
        )

    def deadline(self) -> int:
        asking = self._sa.deadline() if self._sa else NEVER
        if self._sa and not self._sa.is_satisfied:
            return asking
        return min(
            asking, 0 if self._answers else self._queue_pair.deadline() if self._is_resolved else self._timer
        )

    def transmit(self, now: int) -> list[Outgoing]:
        frames, self._answers = self._answers, []
        if self._sa:
            frames += self._sa.transmit(now)
            if not self._sa.is_satisfied:
                return frames
        if self._is_resolved:
            return frames + self._queue_pair.transmit(now)
        if self._timer <= now:
            self._tries += 1
            self._timer = now + _RETRY_NS if self._tries < _TRIES else NEVER
            route = Route(self._group_path(self._interface.fabric, self._interface.ip.destination))
            frames.append(self._datagram(route, _MULTICAST_QP, self._resolution(None)))
        return frames

    def _datagram(self, route: Route, qp: int, payload: bytes) -> Outgoing:
        own = self._interface
        packet = Packet(
            n.UD_SEND_ONLY,
            own.psn - _TRIES - 1 + self._tries,
            payload,
            qp=qp,
            p_key=own.p_key,
            q_key=Q_KEY,
            source_qp=own.qp,
        )
        return Outgoing(route.wrap(packet), SETUP, is_repeat=self._tries > 1)

    def _resolution(self, asker: bytes | None) -> bytes:
        return encapsulated(*inet.resolution(self._interface.ip, self._interface.link_address, asker))

    def receive(self, frame: bytes, now: int) -> None:
        if self._sa and self._sa.receive(frame, now):
            return
        if question := self._group.unwrap(frame):
            is_v4 = len(self._interface.ip.source) == 4
            asker = question.payload[12:32] if is_v4 else question.payload[-20:]
            self._tries += 1
            answer = self._datagram(self._unicast, question.source_qp & 0xFFFFFF, self._resolution(asker))
            self._answers.append(answer)
        elif self._is_resolved:
            self._queue_pair.receive(frame, now)
        elif self._unicast.unwrap(frame):
            self._is_resolved = True
            if isinstance(self._sa, joins.Client):
                self._sa.ask_for_path(now)
