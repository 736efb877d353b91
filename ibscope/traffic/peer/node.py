"""A RoCE host: gives each frame to its QP's session, and each new REQ to whoever listens."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from ibscope.decode import kinds, packing
from ibscope.traffic.endpoints import NEVER, cm
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.peer import neighbour_responder
from ibscope.traffic.peer.runs import end_of_run
from ibscope.traffic.peer.sessions import RoceSession
from ibscope.traffic.scenario.schema import Link
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path, as_gid

NO_LISTENER = 8
# By ethertype: the carrier, and after the Ethernet header, where the addresses and the BTH are.
_CARRIERS = {
    n.ETHERTYPE_IPV4.to_bytes(2): (n.ROCE_V2_IPV4, offsets.IPV4_SRC, 4, inet.IPV4_SIZE + inet.UDP_SIZE),
    n.ETHERTYPE_IPV6.to_bytes(2): (n.ROCE_V2_IPV6, offsets.IPV6_SRC, 16, inet.IPV6_SIZE + inet.UDP_SIZE),
    n.ETHERTYPE_ROCE.to_bytes(2): (n.ROCE_V1, offsets.GRH_SGID, 16, n.GRH_SIZE),
}
_MAC_CONTROL = n.ETHERTYPE_MAC_CONTROL.to_bytes(2)
_QUANTUM_BITS = 512
_MANAGEMENT_QP = n.GENERAL_SERVICES_QP.to_bytes(3)


class Request(NamedTuple):
    path: Path  # The path back to the request's sender.
    fields: dict[str, int]  # The REQ's fields, named as in the layer.
    private: bytes
    p_key: int


class Node:
    """Routes RoCE frames to sessions. `on_request` returns a session for a REQ, or a reject reason."""

    def __init__(
        self,
        mac: bytes,
        addresses: Collection[bytes],
        borrowed: Collection[bytes] = (),
        vlan: int | None = None,
    ) -> None:
        """The node answers ARP and neighbour discovery for the `borrowed` among its addresses."""
        self.mac = mac
        self.link_speed = Link.speed  # It gives pauses their length.
        self.sessions: dict[bytes, RoceSession] = {}  # by QP number
        self.on_request: Callable[[Request, int], RoceSession | int] | None = None
        self.on_over: Callable[[RoceSession], None] = lambda _: None
        self._gids = {as_gid(each) for each in addresses}
        self._borrowed, self._vlan = borrowed, vlan
        self._requests: dict[tuple[bytes, int], RoceSession] = {}
        self._replies: list[bytes] = []

    def add(self, session: RoceSession) -> None:
        self.sessions[session.end.settings.qp.to_bytes(3)] = session

    def deadline(self) -> int:
        return 0 if self._replies else min([each.due for each in self.sessions.values()], default=NEVER)

    def transmit(self, now: int) -> list[bytes]:
        frames, self._replies = self._replies, []
        for key, session in list(self.sessions.items()):
            if session.due <= now:
                frames += session.transmit(now)
                if session.is_over:
                    del self.sessions[key]
                    self._requests = {
                        key: each for key, each in self._requests.items() if each is not session
                    }
                    self.on_over(session)
        return frames

    def receive(self, frame: bytes, now: int) -> None:
        self.receive_all([frame], now)

    def receive_all(self, frames: list[bytes], now: int) -> None:
        index = 0
        while index < len(frames):
            index = self._receive_from(frames, index, now)

    def _receive_from(self, frames: list[bytes], index: int, now: int) -> int:
        """Takes a frame, and those after it that are for the same session. Gives the index of the next."""
        frame, stop = frames[index], index + 1
        start = inet.after_ethernet(frame)
        carrier, at, size, bth = _CARRIERS.get(frame[start - 2 : start], (0, 0, 0, len(frame)))
        at, bth = at + start, bth + start
        qp, source = frame[bth + offsets.BTH_DESTQP : bth + offsets.BTH_ACKREQ], frame[at : at + size]
        session = self.sessions.get(qp)
        if session and source == session.path.destination and len(frame) >= bth + n.BTH_SIZE:
            stop = end_of_run(frames, index, start, at, size, bth)
            session.receive_all(frames[index:stop], bth, now)
        elif qp == _MANAGEMENT_QP and as_gid(destination := frame[at + size : at + 2 * size]) in self._gids:
            self._manage(
                frame, bth, Path(carrier, destination, source, self.mac, frame[6:12], vlan=self._vlan), now
            )
        elif self._borrowed and (
            reply := neighbour_responder.answer(frame, self.mac, self._borrowed, self._vlan)
        ):
            self._replies.append(reply)
        elif frame[start - 2 : start] == _MAC_CONTROL:
            self._pause(frame[start:], now)
        else:
            self._discard(frame, source)
        return stop

    def _discard(self, frame: bytes, source: bytes) -> None:
        for session in self.sessions.values():
            if session.path.destination == source:
                session.discard(frame)
                break

    def _pause(self, control: bytes, now: int) -> None:
        opcode, first, *by_priority = (int.from_bytes(control[at : at + 2]) for at in range(0, 20, 2))
        for session in self.sessions.values():
            priority = session.path.priority & 7
            if opcode == n.PAUSE_OPCODE or (opcode == n.PFC_OPCODE and first >> priority & 1):
                quanta = first if opcode == n.PAUSE_OPCODE else by_priority[priority]
                session.pause(now + quanta * _QUANTUM_BITS * 10**9 // self.link_speed)

    def _manage(self, frame: bytes, bth: int, path: Path, now: int) -> None:
        packet = Route(path).unwrap(frame)
        if not packet:
            self._discard(frame, path.destination)
        if not packet or packet.opcode != n.UD_SEND_ONLY or packet.q_key != cm.Q_KEY:
            return
        mad = packing.unpack(kinds.MAD, packet.payload)
        kind = kinds.CM_REQ + mad["attributeid"] - n.CM_REQ
        is_cm = (mad["baseversion"], mad["mgmtclass"], mad["classversion"]) == (1, n.CLASS_CM, 2)
        if not is_cm or len(packet.payload) < n.MAD_SIZE or not kinds.CM_REQ <= kind <= kinds.CM_DREP:
            return
        fields = packing.unpack(kind, packet.payload, n.MAD_HEADER_SIZE)
        ids = {"remote_id": fields["local_id"]}
        if kind == kinds.CM_REQ:
            session = self._requests.get(key := (path.destination, fields["local_id"]))
            if not session and self.on_request:
                private = packet.payload[n.MAD_HEADER_SIZE + packing.size(kind) :]
                outcome = self.on_request(Request(path, fields, private, packet.p_key), now)
                if isinstance(outcome, int):
                    self._reply(path, packet, kinds.CM_REJ, **ids, reason=outcome)
                    return
                self.add(session := self._requests.setdefault(key, outcome))
        else:
            session = self.sessions.get((fields["remote_id"] - cm.ID_BASE & 0xFFFFFF).to_bytes(3))
        if session and session.path.destination == path.destination:
            session.receive(frame, bth, now)
        elif kind == kinds.CM_DREQ and self.on_request:  # The DREQ is a repeat, so our DREP was lost.
            self._reply(path, packet, kinds.CM_DREP, **ids, local_id=fields["remote_id"])

    def _reply(self, path: Path, to: Packet, kind: int, /, **fields: int) -> None:
        attribute = (n.CM_REQ + kind - kinds.CM_REQ).to_bytes(2)
        mad = (
            to.payload[: offsets.MAD_ATTRIBUTEID] + attribute + bytes(6) + packing.pack(kind, **fields)
        ).ljust(n.MAD_SIZE, b"\0")
        packet = Packet(n.UD_SEND_ONLY, 0, mad, qp=1, p_key=to.p_key, q_key=cm.Q_KEY, source_qp=1)
        self._replies.append(Route(path).wrap(packet))


def transport_overhead(path: Path) -> int:
    """Return the most bytes of headers and trailers that a packet has, without Ethernet's header."""
    route = Route(path._replace(vlan=None))
    return route.bth - inet.ETHERNET_SIZE + n.BTH_SIZE + 16 + 4 + route.trailer
