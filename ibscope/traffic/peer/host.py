"""Makes connections and accepts them, for any program. It owns no socket or clock."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from ibscope import limits
from ibscope.traffic.endpoints import cm
from ibscope.traffic.endpoints.settings import Settings
from ibscope.traffic.peer.live_faults import Faults
from ibscope.traffic.peer.node import NO_LISTENER, Node, Request, transport_overhead
from ibscope.traffic.peer.roles import BY_CM, BY_HAND, Card, Job, Program, Refused, Role
from ibscope.traffic.peer.sessions import CLIENT, PATIENCE_NS, SERVER, RoceSession, Session, peer_name
from ibscope.traffic.peer.tcp_sessions import Bootstrap, IwarpSession
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Fault
from ibscope.traffic.scenario.triggers import targets
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path, as_gid
from ibscope.wire.partitions import keys_match

ROCE = ("rocev2", "rocev1")
_NO_RESOURCES, _BAD_TRANSPORT, _BAD_MTU, _CONSUMER = 3, 9, 26, 28
_IP_HEADER_SIZE = 36
_STOCK_READS = 16  # Most adapters accept this many READs at once.
_LIVE_WINDOW = 256
_SHARED_WINDOW, _LEAST_WINDOW = 1024, 16
_QPS_PER_TIMEOUT = 16
_ACK_DELAY = 15  # 134 ms, as Soft-RoCE says; Linux lengthens its client's retry timer to suit


@dataclass(eq=False)
class Call:
    """A connection, from its first packet to its last."""

    program: Program
    peer: str
    carrier: str
    role: Role
    session: Session | None = None


class Host:
    def __init__(self, node: Node, link_mtu: int, chance: random.Random) -> None:
        self.node = node
        self.calls: list[Call] = []  # The calls that are still open.
        self.hits: Counter[int] = Counter()  # How often each fault has hit.
        self.on_open: Callable[[Call], None] = lambda _: None
        self.on_over: Callable[[Call], None] = lambda _: None
        self.is_stopping: Callable[[], bool] = lambda: False
        self._link_mtu = link_mtu
        self._chance = chance
        self._accepted = 0
        node.on_over = lambda session: self.end(session.role)

    def end(self, role: Role) -> None:
        for call in [each for each in self.calls if each.role is role]:
            self.calls.remove(call)
            self.on_over(call)

    def fitting_mtu(self, path: Path) -> int:
        room = self._link_mtu - transport_overhead(path)
        return max([256, *(mtu for mtu in (512, 1024, 2048, 4096) if mtu <= room)])

    def _free_bytes(self) -> int:
        return limits.SERVED_BYTES - sum(each.role.memory for each in self.calls)

    def _open(
        self, program: Program, side: int, connection: Connection, peer: str, now: int
    ) -> tuple[Call, Faults]:
        timed = [
            (
                index,
                replace(fault, at=fault.at + now, until=None if fault.until is None else fault.until + now),
            )
            for index, fault in connection.faults
        ]
        connection = replace(connection, faults=timed, start=now)
        faults = Faults(connection, self.hits)
        chance = random.Random(self._chance.getrandbits(64))
        job = Job(connection, chance, faults.in_hosts, lambda: self.is_stopping(), self._free_bytes)
        call = Call(
            program, peer, connection.flow.carrier, program.server(job) if side else program.client(job)
        )
        self.calls.append(call)
        self.on_open(call)
        return call, faults

    def _settings(self, connection: Connection, side: int) -> Settings:
        """Return a QP's settings. The QP number and PSNs are random unless given, so that runs differ."""
        flow, settings = connection.flow, connection.settings[side]
        qp = settings.qp
        while (flow.dst_qp if side else flow.src_qp) is None or qp.to_bytes(3) in self.node.sessions:
            if (qp := self._chance.randrange(0x100, 0xFFFFFF)).to_bytes(3) not in self.node.sessions:
                break
        psns = (
            (settings.psn, settings.expected_psn)
            if flow.psn is not None
            else self._chance.sample(range(1 << 24), 2)
        )
        # One process serves all the QPs in turn, so many of them must each ask for less and wait longer.
        share = min(max(_SHARED_WINDOW // flow.qps, _LEAST_WINDOW), _LIVE_WINDOW)
        window = share if flow.window == type(flow).window else flow.window
        if flow.timeout is None:
            settings = replace(settings, timeout_ns=settings.timeout_ns * (1 + flow.qps // _QPS_PER_TIMEOUT))
        settings = replace(
            settings, reads=_STOCK_READS, window=window, ack_delay=_ACK_DELAY, varies_retries=True
        )
        return replace(settings, qp=qp, psn=psns[0], expected_psn=psns[1])

    def _start(
        self,
        call: Call,
        faults: Faults,
        side: int,
        path: Path,
        settings: Settings,
        service: cm.Service | None,
        now: int,
    ) -> RoceSession:
        call.session = session = RoceSession(call.role, side, path, settings, faults, service, now)
        self.node.add(session)
        return session

    def connect(self, program: Program, connection: Connection, port: int, now: int) -> Call:
        """Open a RoCE connection, by CM or with numbers given by hand."""
        path = connection.paths[CLIENT]
        call, faults = self._open(program, CLIENT, connection, peer_name(path), now)
        service = None
        if program.connects == BY_CM:
            service = cm.ip_service(path, port, False)
            service = replace(service, private_data=service.private_data + call.role.private_data())
        session = self._start(call, faults, CLIENT, path, self._settings(connection, CLIENT), service, now)
        session.ends_when_done = program.connects == BY_HAND
        return call

    def stand_by(self, program: Program, connection: Connection, now: int) -> Call:
        """Open a server's QP whose numbers are given by hand."""
        path = connection.paths[SERVER]
        call, faults = self._open(program, SERVER, connection, peer_name(path), now)
        self._start(call, faults, SERVER, path, self._settings(connection, SERVER), None, now)
        return call

    def iwarp(self, program: Program, side: int, connection: Connection, peer: str, now: int) -> IwarpSession:
        call, faults = self._open(program, side, connection, peer, now)
        call.session = session = IwarpSession(call.role, side, peer, faults, now)
        return session

    def bootstrap(self, program: Program, side: int, connection: Connection, now: int) -> Bootstrap:
        path, settings = connection.paths[side], self._settings(connection, side)
        call, faults = self._open(program, side, connection, peer_name(path), now)
        mtu = settings.mtu if side == CLIENT else self.fitting_mtu(path)

        def connect(card: Card, now: int) -> RoceSession:
            if card.mtu > self.fitting_mtu(path):
                raise Refused(f"its path MTU of {card.mtu} does not fit this port")
            reads = min(card.reads, settings.reads)
            agreed = replace(settings, peer_qp=card.qp, expected_psn=card.psn, mtu=card.mtu, reads=reads)
            destination = card.gid if path.carrier == n.ROCE_V1 else path.destination
            if as_gid(destination) != card.gid:
                raise Refused(f"its GID is not {call.peer}; give it the index of that address's RoCE v2 GID")
            return self._start(call, faults, side, path._replace(destination=destination), agreed, None, now)

        return Bootstrap(
            call.role, Card(settings.qp, settings.psn, as_gid(path.source), mtu), call.peer, connect, now
        )

    # Listening

    def has_room(self, now: int) -> bool:
        """Return whether another client fits, after ending long-silent connections if a limit is near."""
        mortal = [each.session for each in self.calls if each.program.connects != BY_HAND]
        silent = [
            each for each in mortal if isinstance(each, RoceSession) and now - each.heard_time > PATIENCE_NS
        ]
        for session in sorted(silent, key=lambda each: each.heard_time):
            if len(self.calls) < limits.SERVED_CONNECTIONS and self._free_bytes() > limits.SERVED_BYTES // 8:
                break
            session.fail("it was silent, and its place was needed")
            session.abandon(now)
            self.end(session.role)
        return len(self.calls) < limits.SERVED_CONNECTIONS

    def served(
        self, template: Connection, faults: tuple[Fault, ...], carrier: str, back: Path | None
    ) -> Connection:
        """Return the scenario's connection for the next client. A fault's `qp` counts the clients."""
        self._accepted += 1
        own = template.paths[SERVER]
        back = back._replace(tos=own.tos, ttl=own.ttl, priority=own.priority, port=own.port) if back else own
        flow = replace(template.flow, carrier=carrier)
        chosen = [each for each in enumerate(faults) if targets(each[1], 1, self._accepted)]
        salt = template.salt + self._accepted
        return replace(template, flow=flow, paths=(back.reversed(), back), faults=chosen, salt=salt)

    def listen(
        self,
        by_port: Mapping[int, Program],
        template: Connection,
        faults: tuple[Fault, ...],
        carriers: Collection[str] = ROCE,
    ) -> None:
        def on_request(request: Request, now: int) -> RoceSession | int:
            said, carrier = request.fields, "rocev1" if request.path.carrier == n.ROCE_V1 else "rocev2"
            program = by_port.get(said["service_id"] & 0xFFFF) if said["service_id"] >> 24 == 1 else None
            if not program or carrier not in carriers or not keys_match(request.p_key, template.flow.pkey):
                return NO_LISTENER
            if said["transport"] or said["extended_transport"]:
                return _BAD_TRANSPORT
            if not 256 <= 128 << said["mtu"] <= self.fitting_mtu(request.path):
                return _BAD_MTU
            if not self.has_room(now):
                return _NO_RESOURCES
            return self._accept(program, self.served(template, faults, carrier, request.path), request, now)

        self.node.on_request = on_request

    def _accept(
        self, program: Program, connection: Connection, request: Request, now: int
    ) -> RoceSession | int:
        said, path = request.fields, connection.paths[SERVER]
        call, faults = self._open(program, SERVER, connection, peer_name(path), now)
        reason = faults.rejection()
        try:
            if reason is not None:
                raise Refused("the scenario says so")
            call.role.hear_request(request.private[_IP_HEADER_SIZE:])
        except Refused as refusal:
            call.role.problem = f"{call.peer} was rejected: {refusal}"
            self.end(call.role)
            return _CONSUMER if reason is None else reason
        settings = self._settings(connection, SERVER)
        if call.role.expected_psn is not None:
            settings = replace(settings, expected_psn=call.role.expected_psn)
        if connection.flow.timeout is None and said["prim_ack_timeout"]:
            settings = replace(settings, timeout_ns=4096 << said["prim_ack_timeout"])
        settings = replace(settings, retries=said["retry_count"], rnr_retries=said["rnr_retry_count"])
        service = cm.Service(said["service_id"], call.role.private_data())
        return self._start(call, faults, SERVER, path, settings, service, now)
