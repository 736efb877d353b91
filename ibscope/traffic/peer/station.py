"""A host on a real port: its addresses, its sockets, and what cannot work there."""

import os
import random
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address

from ibscope import limits
from ibscope.errors import IbscopeError, PortError
from ibscope.ports import netlink
from ibscope.traffic.generate.damage import is_above_tcp
from ibscope.traffic.peer import port_mapper
from ibscope.traffic.peer.host import Host
from ibscope.traffic.peer.loop import Loop
from ibscope.traffic.peer.node import Node, transport_overhead
from ibscope.traffic.peer.roles import BY_CM, BY_HAND, BY_TCP, Program, Refused
from ibscope.traffic.peer.sessions import CLIENT, PATIENCE_NS, SERVER
from ibscope.traffic.peer.tcp_sessions import Bootstrap, IwarpSession
from ibscope.traffic.peer.wire import Wire
from ibscope.traffic.scenario.plan import Connection, Planner
from ibscope.traffic.scenario.schema import MESSAGE_FAULTS, Flow, Scenario
from ibscope.traffic.sending.port import Port, next_hop
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path, as_gid

Address = IPv4Address | IPv6Address
_FREE_BIND = 15
_SERVERS_FAULTS, _CLIENTS_FAULTS = ("rnr", "responder-error", "cm-reject"), ("wrong-rkey", "psn-reuse")


def parse_address(text: str) -> Address:
    try:
        address = ip_address(text.partition("%")[0].strip("[] "))
    except ValueError:
        raise IbscopeError(f"{text[:60]!r} is not an IP address or GID, such as 192.0.2.2") from None
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_multicast or address.is_unspecified:
        raise IbscopeError(f"{address} is not one host's address")
    return address


def check_scenario(scenario: Scenario) -> None:
    for flow in scenario.flows:
        for is_wrong, words in (
            (not flow.is_ethernet, f"carrier {flow.carrier} needs a device; use rocev2, rocev1 or iwarp"),
            (flow.transport != "rc", "a live peer speaks only transport rc"),
            (flow.is_stream, f"op {flow.op[0]} holds no conversation; send it with generate -i alone"),
            (
                flow.protocol,
                (
                    f"protocol {flow.protocol} is made only for files and one-way sending; a live peer takes"
                    " --program"
                ),
            ),
            (flow.pattern != "pair", "a live peer is one host; use pattern pair"),
        ):
            if is_wrong:
                raise IbscopeError(words)
        for fault in scenario.faults if flow.carrier == "iwarp" else ():
            if fault.kind not in (*MESSAGE_FAULTS, "cm-reject") and not is_above_tcp(fault, flow):
                raise IbscopeError(
                    f"the kernel's TCP carries iWARP here, so {fault.kind} needs `ibscope impair`"
                )


@contextmanager
def advising(**spellings: str) -> Iterator[None]:
    """Rewords the advice of errors, which names `generate`'s flags, for a command that lacks them."""
    try:
        yield
    except PortError as error:
        words = str(error)
        for key, spelling in spellings.items():
            words = words.replace(f"--{key.replace('_', '-')}", spelling)
        raise PortError(words) from None


def foreign_faults(scenario: Scenario, side: int) -> list[str]:
    """Return the scenario's faults that would have to happen in the other host."""
    theirs = _SERVERS_FAULTS if side == CLIENT else _CLIENTS_FAULTS
    return [fault.kind for fault in scenario.faults if fault.kind in theirs]


class Station:
    def __init__(self, port: Port, addresses: Sequence[Address], wire: Wire | None, vlan: int | None) -> None:
        self.port = port
        self.addresses = addresses
        self.owned = netlink.addresses(port.index)
        borrowed = [each.packed for each in addresses if vlan or each not in self.owned]
        node = Node(port.mac, [each.packed for each in addresses], borrowed, vlan)
        self.host = Host(node, port.mtu, random.Random())
        self.loop = Loop(node, wire)
        self.on_turned_away: Callable[[str], None] = lambda _: None
        self._without_mapper: set[Address] = set()

    def _socket(
        self, address: Address, number: int, kind: int = socket.SOCK_STREAM
    ) -> tuple[socket.socket, tuple[str, int] | tuple[str, int, int, int]]:
        sock = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(self.port.name))
        return sock, (
            (str(address), number) if address.version == 4 else (str(address), number, 0, self.port.index)
        )

    def _need_owned(self, address: Address, what: str) -> None:
        if address not in self.owned:
            raise PortError(
                f"{what} runs on the kernel's TCP, so {self.port.name} needs the address: ip address add"
                f" {address}/{24 if address.version == 4 else 64} dev {self.port.name}"
            )

    def planned(self, scenario: Scenario, client: Address, server: Address, side: int) -> list[Connection]:
        """Return the scenario's connections, placed between this client and this server."""
        self.host.node.link_speed = scenario.link.speed
        peer, macs = server if side == CLIENT else client, {}

        def neighbours(flow: Flow, *_: object) -> tuple[bytes | None, bytes | None]:
            own, given = (flow.src_mac, flow.dst_mac) if side == CLIENT else (flow.dst_mac, flow.src_mac)
            if own and own != self.port.mac:
                key = "src_mac" if side == CLIENT else "dst_mac"
                raise PortError(f"a live peer hears only {self.port.name}'s own MAC; leave out {key}")
            if not given and flow.carrier != "iwarp" and flow.vlan not in macs:
                macs[flow.vlan] = next_hop(self.port, peer, flow.vlan)
            return (
                (self.port.mac, macs.get(flow.vlan))
                if side == CLIENT
                else (macs.get(flow.vlan), self.port.mac)
            )

        flows = tuple(replace(flow, src=client, dst=server) for flow in scenario.flows)
        connections = Planner(replace(scenario, flows=flows), neighbours).connections()
        for each in connections:
            needed = each.flow.mtu + transport_overhead(each.paths[side])
            if each.flow.carrier != "iwarp" and needed > self.port.mtu:
                raise PortError(
                    f"a path MTU of {each.flow.mtu} does not fit {self.port.name}; lower it with --mtu, or:"
                    f" ip link set {self.port.name} mtu {needed}"
                )
        return connections

    def dial(
        self, program: Program, connection: Connection, number: int, others: Sequence[Connection] = ()
    ) -> None:
        """Connect to the server's port `number`. The connections in `others` share the bootstrap."""
        flow, host, loop = connection.flow, self.host, self.loop
        if flow.carrier != "iwarp" and program.connects != BY_TCP:
            host.connect(program, connection, number, loop.now())
            return
        assert not isinstance(flow.src, int)
        assert not isinstance(flow.dst, int)
        what, command = "iWARP" if flow.carrier == "iwarp" else program.name, program.server_command(flow)
        self._need_owned(flow.src, what)
        try:
            sock = self.connected_socket(flow.src, flow.dst, number, what, flow.carrier == "iwarp")
        except PortError as error:
            raise PortError(
                f"{error}; the server to match is: {command}" if command else str(error)
            ) from None
        if flow.carrier == "iwarp":
            self._attach(sock, host.iwarp(program, CLIENT, connection, str(flow.dst), loop.now()))
        else:
            talker, rest = host.bootstrap(program, CLIENT, connection, loop.now()), iter(others)
            talker.another = lambda now: host.bootstrap(program, CLIENT, next(rest), now)
            self._attach(sock, talker)

    def connected_socket(
        self, source: Address, target: Address, number: int, what: str, is_iwarp: bool = False
    ) -> socket.socket:
        """Open a TCP connection. For iWARP, the port mapper is asked for the port first."""
        self._need_owned(source, what)
        remark = ""
        sock, where = self._socket(target, number)
        try:
            sock.bind((str(source), 0, *where[2:]))
            if is_iwarp or not self.loop.wire:
                number, remark = self._mapped(source, sock.getsockname()[1], target, number)
            sock.settimeout(PATIENCE_NS / 1e9)
            sock.connect((where[0], number, *where[2:]))
        except OSError as error:
            sock.close()
            raise PortError(
                f"cannot connect to {target} port {number}: {error.strerror or 'no answer'}{remark}"
            ) from None
        return sock

    def _mapped(self, source: Address, own_number: int, target: Address, number: int) -> tuple[int, str]:
        """Return the TCP port to connect to, and what an error should say about it."""
        mapper = f"iWARP port mapper (iwpmd, UDP port {port_mapper.PORT})"
        if target not in self._without_mapper:
            sock, where = self._socket(target, port_mapper.PORT, socket.SOCK_DGRAM)
            with sock, suppress(OSError):
                sock.bind((str(source), 0, *where[2:]))
                sock.connect(where)
                if mapped := port_mapper.ask(sock, source, own_number, target, number):
                    return mapped, f"; its {mapper} gave that port for {number}"
                return number, f"; its {mapper} knows no listener on that port"
            self._without_mapper.add(target)
        return number, f"; no {mapper} answered, so if one runs there, let that port through"

    def _attach(self, sock: socket.socket, talker: IwarpSession | Bootstrap) -> None:
        def on_over() -> None:
            if isinstance(talker, IwarpSession):
                self.host.end(talker.role)
                return
            for member in talker.members:
                if member.session is None:
                    self.host.end(member.role)

        self.loop.attach(sock, talker, on_over)

    def listen(self, scenario: Scenario, by_port: dict[int, Program], carriers: Sequence[str]) -> None:
        [template, *_] = Planner(scenario).connections()
        self.host.node.link_speed = scenario.link.speed
        if self.loop.wire:
            self.loop.wire.keep_to_vlan(template.flow.vlan)
            by_cm = {number: each for number, each in by_port.items() if each.connects == BY_CM}
            self.host.listen(by_cm, template, scenario.faults, carriers)
        for number, program in by_port.items():
            if program.connects == BY_TCP or (program.connects == BY_CM and "iwarp" in carriers):
                usable = [each for each in self.addresses if each in self.owned]
                if not usable and (program.connects == BY_TCP or not self.loop.wire):
                    self._need_owned(self.addresses[0], program.name)
                for address in usable:
                    self._listen_on(address, number, self._acceptor(program, template, scenario))
        if "iwarp" in carriers and (
            ports := {key for key, each in by_port.items() if each.connects == BY_CM}
        ):
            for address in (each for each in self.addresses if each in self.owned):
                self._map_ports(address, ports)

    def _map_ports(self, address: Address, ports: set[int]) -> None:
        """Serve the iWARP port mapper, which an adapter's client asks before it connects."""
        sock, where = self._socket(address, port_mapper.PORT, socket.SOCK_DGRAM)
        try:
            sock.setsockopt(socket.IPPROTO_IP, _FREE_BIND, 1)
            sock.bind(where)
        except OSError:  # iwpmd or another server has the port, and answers there
            sock.close()
        else:
            sock.setblocking(False)
            self.loop.datagrams[sock] = partial(port_mapper.answer, ports=ports)

    def hang_up(self) -> None:
        """Disconnect the clients by CM, so that they need not wait for their timers."""
        now, node = self.loop.now(), self.host.node
        for session in node.sessions.values():
            session.abandon(now)
        if self.loop.wire and (frames := node.transmit(now)):
            self.loop.wire.send(frames)
        for call in list(self.host.calls):
            self.host.end(call.role)

    def _listen_on(self, address: Address, number: int, accept: Callable[[socket.socket], None]) -> None:
        sock, where = self._socket(address, number)
        self.loop.listeners[sock] = accept
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.setsockopt(socket.IPPROTO_IP, _FREE_BIND, 1)  # an IPv6 address may still be tentative
            sock.bind(where)
            sock.listen(limits.SERVED_CONNECTIONS)
            sock.setblocking(False)
        except OSError as error:
            raise PortError(f"cannot listen on {address} port {number}: {error.strerror}") from None

    def _acceptor(
        self, program: Program, template: Connection, scenario: Scenario
    ) -> Callable[[socket.socket], None]:
        host = self.host

        def check_room(now: int) -> None:
            if not host.has_room(now):
                raise Refused(f"there are {limits.SERVED_CONNECTIONS} connections already")

        def bootstrap(back: Path, now: int) -> Bootstrap:
            check_room(now)
            connection = host.served(template, scenario.faults, template.flow.carrier, back)
            return host.bootstrap(program, SERVER, connection, now)

        def accept(sock: socket.socket) -> None:
            now, peer = self.loop.now(), None
            try:
                own, peer = (parse_address(each[0]) for each in (sock.getsockname(), sock.getpeername()))
                if program.connects == BY_CM:
                    check_room(now)
                    connection = host.served(template, scenario.faults, "iwarp", None)
                    self._attach(sock, host.iwarp(program, SERVER, connection, str(peer), now))
                else:
                    back = self._path_to(own, peer, template.flow)
                    talker = bootstrap(back, now)
                    talker.another = partial(bootstrap, back)
                    self._attach(sock, talker)
            except IbscopeError as error:
                self.on_turned_away(f"{peer} was turned away: {error}")
                sock.close()
            except OSError:  # it has gone already
                sock.close()

        return accept

    def _path_to(self, own: Address, peer: Address, flow: Flow) -> Path:
        carrier = n.ROCE_V2_IPV4 if own.version == 4 else n.ROCE_V2_IPV6
        path = Path(
            carrier, own.packed, peer.packed, self.port.mac, next_hop(self.port, peer), vlan=flow.vlan
        )
        if flow.carrier == "rocev1":
            return path._replace(
                carrier=n.ROCE_V1, source=as_gid(own.packed), destination=as_gid(peer.packed)
            )
        return path


@contextmanager
def station(
    port: Port, addresses: Sequence[Address], needs_wire: bool, vlan: int | None = None
) -> Iterator[Station]:
    with ExitStack() as cleanup:
        borrows = bool(vlan) or any(each not in netlink.addresses(port.index) for each in addresses)
        wire = cleanup.enter_context(Wire(port, borrows)) if needs_wire else None
        made = Station(port, addresses, wire, vlan)
        cleanup.callback(made.loop.close)
        yield made


def source_for(port: Port, target: Address, given: Address | None) -> Address:
    """Return the source address: the one given, or else the port's own."""
    own = [each for each in netlink.addresses(port.index) if each.version == target.version]
    preferred = netlink.route(port.index, target).source
    source = given or (preferred if preferred in own else next(iter(own), None))
    if source is None:
        raise PortError(
            f"{port.name} has no IPv{target.version} address; give it one, or borrow one with --src"
        )
    if source.version != target.version:
        raise IbscopeError(f"{source} and {target} are different kinds of address")
    return source


def usable(program: Program, flow: Flow) -> None:
    if flow.carrier == "iwarp" and program.connects in (BY_TCP, BY_HAND):
        raise IbscopeError(f"{program.name} does not connect by RDMA-CM, so it cannot run on iWARP")
    if objection := program.objection(flow):
        raise IbscopeError(f"{program.name} {objection}")
