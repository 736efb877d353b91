"""Builds a connection's two endpoints and the link between them."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ibscope.capture import constants as record
from ibscope.traffic.endpoints import DATA, NEVER, SETUP, SIGNAL, Endpoint, cm, ipoib, joins, mpa
from ibscope.traffic.endpoints.iwarp import IwarpEnd
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.queue_pair import QueuePair
from ibscope.traffic.endpoints.rdmap import Rdmap
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.tcp import Tcp, TcpSettings
from ibscope.traffic.endpoints.verbs import Application
from ibscope.traffic.generate import scheduled_frames, workload
from ibscope.traffic.generate.damage import FrameDamage, StreamDamage, is_above_tcp
from ibscope.traffic.generate.link import ANY_PURPOSE, Lane
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import MESSAGE_FAULTS
from ibscope.traffic.scenario.triggers import Trigger

_WATCHED = {"request": (0, DATA), "response": (1, DATA), "setup": (0, SETUP), "setup-reply": (1, SETUP)}
_FIRST_IPOIB_QP = 0x48
_TCP_WINDOW = 128
_INVALID_REQUEST = 0x0200  # what OpenSM says of a join that the port or the partition does not allow


class Side(NamedTuple):
    end: Endpoint
    lane: Lane  # The direction of the link that this end sends on.


class Assembly:
    def __init__(self, connection: Connection, hits: Counter[int]) -> None:
        self._connection = connection
        self._flow = connection.flow
        self._generator = connection.flow.generator
        self._triggers = [Trigger(fault, index, connection.salt, hits) for index, fault in connection.faults]

    def sides(self) -> list[Side]:
        connection, flow = self._connection, self._flow
        if connection.link == record.LINK_RAW:
            return [
                self._side(role, end, None)
                for role, end in enumerate(scheduled_frames.bare_ip_ends(connection))
            ]
        if flow.is_stream:
            route = Route(connection.paths[0]) if flow.op == ("cnp",) else None
            return [
                self._side(role, end, route)
                for role, end in enumerate(scheduled_frames.stream_ends(connection))
            ]
        mistakes = [each for each in self._triggers if each.fault.kind in MESSAGE_FAULTS]
        if self._generator and (ends := self._generator.ends(connection, mistakes)):
            return [self._side(role, end, route) for role, (end, route) in enumerate(ends)]
        if flow.carrier == "ipoib":
            return [self._ipoib(*each) for each in enumerate(workload.ipoib_applications(connection))]
        build = self._iwarp if flow.carrier == "iwarp" else self._verbs
        applications = self._generator.applications if self._generator else workload.applications
        return [build(*each) for each in enumerate(applications(connection, mistakes))]

    def management_only(self, done_time: int) -> list[Side]:
        """Return sides that speak only CM, for a connection whose data comes from the shortcut in bulk/."""
        return [self._verbs(role, Application(), done_time) for role in (0, 1)]

    def watching(self, role: int, above_tcp: bool) -> list[tuple[int, Trigger]]:
        """Return the triggers that look at one side's frames, each with the purpose that it counts."""
        found = []
        for trigger in self._triggers:
            fault = trigger.fault
            side, purpose = _WATCHED[fault.on]
            if fault.kind in (*MESSAGE_FAULTS, "cm-reject") or is_above_tcp(fault, self._flow) != above_tcp:
                continue
            is_general = fault.on == "request" and not (fault.is_positional or fault.every)
            if is_general and (fault.kind == "mtu-limit" or (fault.kind == "dead-peer" and role == 0)):
                found.append((ANY_PURPOSE, trigger))
            elif side == role:
                counts_acks = self._flow.carrier == "iwarp" and fault.on == "response" and not above_tcp
                found += [(purpose, trigger)] + [(SIGNAL, trigger)] * counts_acks
        return found

    def _side(self, role: int, end: Endpoint, sender: Route | Tcp | None) -> Side:
        damage = FrameDamage(self._flow, self._connection.link, sender)
        return Side(end, Lane(self._connection, self.watching(role, False), damage))

    def _pacer(self, role: int) -> Pacer:
        return Pacer(self._connection.byte_ps, self._connection.pauses[role])

    def _start(self, role: int) -> int | None:
        return None if role else self._connection.start

    def _rejection(self, role: int) -> int | None:
        """Return the reason with which the responder rejects the connection, or None if it accepts."""
        for trigger in self._triggers if role else ():
            if trigger.fault.kind == "cm-reject" and trigger.fires_for_message(
                1, 1, 0, 1, self._connection.start
            ):
                trigger.count_hit()
                return trigger.fault.reason
        return None

    def _queue_pair(
        self, role: int, application: Application, service: cm.Service | None, done_time: int = 0
    ) -> QueuePair:
        path, settings = self._connection.paths[role], self._connection.settings[role]
        manager = None
        if service:
            service = replace(service, reject_reason=self._rejection(role))
            manager = cm.ConnectionManager(Route(path), settings, service, self._start(role))
        return QueuePair(Route(path), settings, application, self._pacer(role), manager, done_time)

    def _private_data(self, role: int) -> bytes:
        return self._generator.private_data(self._connection)[role] if self._generator else b""

    def _verbs(self, role: int, application: Application, done_time: int = 0) -> Side:
        flow, service = self._flow, None
        if flow.cm:
            service = cm.ip_service(self._connection.paths[0], flow.port, flow.transport == "ud")
            header = b"" if role else service.private_data
            if self._generator and (service_id := self._generator.service_id(self._connection)) is not None:
                service, header = cm.Service(service_id), b""
            service = replace(service, private_data=header + self._private_data(role))
        end = self._queue_pair(role, application, service, done_time)
        return self._side(role, end, end.route)

    def _ipoib(self, role: int, application: Application) -> Side:
        connection, flow = self._connection, self._flow
        path, settings = connection.paths[role], connection.settings[role]
        qps = settings.qp, settings.peer_qp
        if flow.cm:  # datagrams keep a QP of their own
            qps = (_FIRST_IPOIB_QP + (path.source_lid << 8), _FIRST_IPOIB_QP + (path.destination_lid << 8))
        ip = connection.ip.reversed() if role else connection.ip
        interface = ipoib.Interface(path, ip, *qps, flow.pkey, flow.modes[role] == "connected", settings.psn)
        stays_up = NEVER  # IPoIB keeps its connections
        queue_pair = self._queue_pair(
            role, application, interface.service(bool(role)) if flow.cm else None, stays_up
        )
        end = ipoib.IpoibEnd(interface, queue_pair, self._start(role), self._sa(role) if flow.join else None)
        return self._side(role, end, queue_pair.route)

    def _sa(self, role: int) -> joins.Client | joins.Administrator:
        connection, flow = self._connection, self._flow
        mgids = joins.mgids_for(connection.ip.destination, flow.pkey)
        subnet = joins.Subnet(flow.pkey, mgids, flow.group_mtu or flow.mtu, flow.mtu)
        if role:
            return joins.Administrator(connection.paths[role], subnet, self._sa_verdict)
        return joins.Client(connection.paths[role], subnet, connection.start)

    def _sa_verdict(self, number: int, attempt: int, now: int) -> int | None:
        """Return the status with which the SA answers a request, or None if a fault silences it."""
        for trigger in self._triggers:
            fault = trigger.fault
            if (
                fault.kind in MESSAGE_FAULTS
                and (attempt <= fault.times or not (fault.is_positional or fault.every))
                and trigger.fires_for_message(number, 1, 0, 1, now)
            ):
                trigger.count_hit()
                status = _INVALID_REQUEST if fault.value is None else values.bits(32)(fault.value)
                return None if fault.kind == "no-answer" else status
        return 0

    def _iwarp(self, role: int, application: Application) -> Side:
        flow = self._flow
        tcp = Tcp(self._connection.paths[role], self.tcp_settings(role))
        damage = StreamDamage(flow, self.watching(role, True))
        end = IwarpEnd(
            tcp,
            self.mpa_options(role),
            Rdmap(application, flow.mtu, flow.depth),
            self._pacer(role),
            damage,
            self._start(role),
        )
        return self._side(role, end, tcp)

    def tcp_settings(self, role: int) -> TcpSettings:
        flow, path, settings = self._flow, self._connection.paths[role], self._connection.settings[role]
        ports = (flow.port, path.port) if role else (path.port, flow.port)
        window = min(flow.window, _TCP_WINDOW)
        return TcpSettings(*ports, settings.psn << 8, flow.mss, window, settings.timeout_ns, flow.retries)

    def mpa_options(self, role: int) -> mpa.Options:
        flow, rejects = self._flow, self._rejection(role) is not None
        return mpa.Options(
            flow.mpa_revision, flow.markers, flow.crc, flow.peer_to_peer, rejects, self._private_data(role)
        )
