"""One end of an InfiniBand or RoCE connection: its requester, its responder and, if wanted, CM."""

from __future__ import annotations

from collections.abc import Callable

import cython

from ibscope.traffic.endpoints import DATA, NEVER, SIGNAL, Outgoing, packets
from ibscope.traffic.endpoints.cm import ConnectionManager
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.requester import Requester
from ibscope.traffic.endpoints.responder import Responder
from ibscope.traffic.endpoints.settings import CNP_DSCP, CNP_INTERVAL_NS, Settings
from ibscope.traffic.endpoints.verbs import Application
from ibscope.wire.partitions import keys_match

if not cython.compiled:
    from ibscope.native import i64
    from ibscope.traffic.endpoints.packets import Packet, shape_of
    from ibscope.traffic.endpoints.routes import Route
    from ibscope.wire import numbers as n
    from ibscope.wire.psn import PSN_MASK

_CNP_TOS = CNP_DSCP << 2 | 2
_IB_CNP = cython.declare(i64, packets.IB_CNP)
_ROCE_CNP = cython.declare(i64, packets.ROCE_CNP)
_new_tuple = tuple.__new__  # a named tuple's own constructor is interpreted
_FECN = cython.declare(i64, packets.FECN)


def cnp_frame(route: Route, qp: int, p_key: int) -> bytes:
    opcode = packets.ROCE_CNP if route.path.carrier >= n.ROCE_V2_IPV4 else packets.IB_CNP
    return route.wrap(Packet(opcode, 0, qp=qp, p_key=p_key, congestion=packets.BECN))


def cnp_route(route: Route) -> Route:
    """Return the route for CNPs, which on RoCE travel in a traffic class of their own."""
    return route if route.is_native else Route(route.path._replace(tos=_CNP_TOS, priority=6))


class QueuePair:
    def __init__(
        self,
        route: Route,
        settings: Settings,
        application: Application,
        pacer: Pacer,
        cm: ConnectionManager | None = None,
        lingers_until: int = 0,
    ) -> None:
        """The end that connected disconnects when its work is done, but not before `lingers_until`."""
        self.route = route
        self.burst = NEVER  # the most frames from one call of `transmit`
        self.on_discard: Callable[[bytes], None] | None = None  # It gets damaged and foreign frames.
        self._application = application
        self._pacer = pacer
        self._cm = cm
        self._lingers_until = lingers_until
        self._cnps: Route | None = None
        self._cnp_time = -CNP_INTERVAL_NS
        self._owes_cnp = False
        self._is_ready = cm is None
        self._configure(settings)

    def _configure(self, settings: Settings) -> None:
        self._settings, self._base = settings, packets.BASES[settings.transport]
        self._qp, self._p_key = settings.qp, settings.p_key
        self.requester = Requester(settings, self._application.work, self.route, self._pacer)
        self.responder = Responder(settings, self._application, self.route, self._pacer)

    @property
    def is_ready(self) -> bool:
        return self._is_ready

    @property
    def settings(self) -> Settings:
        return self._settings

    def deadline(self) -> int:
        time = min(self._cm.deadline(), self._closing_time()) if self._cm else NEVER
        if not self._is_ready:
            return time
        return 0 if self._owes_cnp else min(time, self.requester.deadline(), self.responder.deadline())

    def _closing_time(self) -> int:
        is_due = self._cm and self._cm.is_active and self._is_ready and not self._cm.is_closed
        return self._lingers_until if is_due and self.requester.is_done else NEVER

    def transmit(self, now: int) -> list[Outgoing]:
        frames = []
        if self._cm:
            if self._closing_time() <= now:
                self._cm.disconnect(now)
            frames = self._cm.transmit(now)
        settings = self._settings
        if self._owes_cnp:
            self._owes_cnp, self._cnps = False, self._cnps or cnp_route(self.route)
            frames.append(Outgoing(cnp_frame(self._cnps, settings.peer_qp, settings.p_key), SIGNAL))
        room: i64 = self.burst if self._is_ready else 0
        is_reliable = settings.is_reliable
        qp: i64 = settings.peer_qp
        answer, ask = self.responder.next_packet, self.requester.next_packet
        while len(frames) < room:
            packet: Packet | None = answer(now) or ask(now)
            if packet is None:
                break
            packet.qp, packet.p_key = qp, self._p_key
            fields = self.route.wrap(packet), DATA, packet.psn & PSN_MASK, packet.message, packet.is_repeat
            frames.append(_new_tuple(Outgoing, fields))
            if not is_reliable:  # nothing else says when its packets have arrived
                self._lingers_until = max(self._lingers_until, now + 1)
        return frames

    def receive(self, frame: bytes, now: int) -> None:
        packet: Packet | None = self.route.unwrap(frame)
        settings = self._settings
        if packet is None or not (
            packet.p_key == self._p_key == 0xFFFF or keys_match(packet.p_key, self._p_key)
        ):
            if self.on_discard:
                self.on_discard(frame)
            return
        if packet.qp == n.GENERAL_SERVICES_QP and self._cm:
            self._cm.receive(packet, now)
            if self._cm.agreed and not self._is_ready:
                self._is_ready = True
                self._configure(self._cm.agreed)
        elif packet.qp != self._qp or not self._is_ready:
            return
        elif packet.opcode == _IB_CNP or packet.opcode == _ROCE_CNP:
            if settings.obeys_cnps:
                self._pacer.slow_down(now)
        elif packet.opcode & 0xE0 == self._base:
            if packet.congestion & _FECN and settings.sends_cnps and now >= self._cnp_time + CNP_INTERVAL_NS:
                self._owes_cnp, self._cnp_time = True, now
            if shape_of(packet.opcode).verb in (n.VERB_READ_RESPONSE, n.VERB_ACKNOWLEDGE):
                self.requester.receive(packet, now)
            else:
                self.responder.receive(packet, now)
