"""A scenario made ready for ports: MACs found, and whatever cannot work refused before anything is sent."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ibscope.errors import PortError
from ibscope.ports import netlink
from ibscope.traffic.endpoints import packets, tcp
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.scenario.plan import Connection, host_pairs
from ibscope.traffic.scenario.schema import ATOMICS, Flow, Scenario
from ibscope.traffic.scenario.values import Address
from ibscope.traffic.sending.port import Port, next_hop
from ibscope.wire import inet

_BARE_IP_FAULTS = ("drop", "duplicate", "reorder", "delay", "mtu-limit")


def for_ports(scenario: Scenario, ports: Sequence[Port | None], notice: Callable[[str], None]) -> Generator:
    """Return a generator that has the ports' MACs. `ports` holds the port of side a and of side b."""
    used = list(dict.fromkeys(filter(None, ports)))
    for port in used:
        _check_carriers(scenario, port)
    if scenario.capture.snaplen or scenario.capture.damaged:
        notice("snaplen and damaged are faults of a file; a port gets whole frames")
        scenario = replace(scenario, capture=replace(scenario.capture, snaplen=None, damaged=False))
    if used[0].is_ipoib:
        _check_bare_ip(scenario, ports)
    generator = Generator(scenario, _Neighbours(scenario, ports, notice).macs, bare_ip=used[0].is_ipoib)
    for connection in {each.flow_index: each for each in generator.connections}.values():
        for port in used:
            try:
                port.check_frame(_largest_frame(connection), connection.paths[0].vlan is not None)
            except PortError as error:
                key = {"iwarp": "mss", "ipoib": "size"}.get(connection.flow.carrier, "mtu")
                raise PortError(f"{error}, or lower the flow's {key}") from None
    return generator


def _check_carriers(scenario: Scenario, port: Port) -> None:
    for flow in scenario.flows:
        if port.is_ipoib and flow.carrier != "ipoib":
            raise PortError(
                f"{port.name} is an IPoIB port and carries only IP; use carrier ipoib, or --device for RDMA"
            )
        if not port.is_ipoib and not flow.is_ethernet:
            instead = "--device" if flow.carrier == "ib" else "an IPoIB port"
            raise PortError(
                f"{port.name} is an Ethernet port and cannot carry {flow.carrier}; use {instead}, "
                "or --carrier rocev2"
            )


def _check_bare_ip(scenario: Scenario, ports: Sequence[Port | None]) -> None:
    port = ports[0]
    if port is None:
        raise PortError("on an IPoIB port the peer answers for itself, so there is no side b to send")
    for fault in scenario.faults:
        if fault.kind not in _BARE_IP_FAULTS or fault.on != "request":
            raise PortError(
                f"on {port.name} the kernel does what is below IP; faults there are "
                f"{', '.join(_BARE_IP_FAULTS)}, on requests"
            )
    for flow in scenario.flows:
        for _, host in host_pairs(flow):
            _check_target(scenario, port, host)


def _is_behind_gateway(port: Port, host: Address) -> bool:
    return not isinstance(host, int) and netlink.route(port.index, host).hop != host


def _check_target(scenario: Scenario, port: Port, host: Address) -> None:
    """Refuse to send to a default example address through a gateway."""
    if not scenario.has_target and _is_behind_gateway(port, host):
        key = "dst" if any(flow.pattern in ("pair", "incast") for flow in scenario.flows) else "src"
        raise PortError(
            f"the scenario names no {key}, and {host} is not on the link of {port.name}; give --{key}"
        )


class _Neighbours:
    def __init__(
        self, scenario: Scenario, ports: Sequence[Port | None], notice: Callable[[str], None]
    ) -> None:
        self._scenario = scenario
        self._ports = ports
        self._notice = notice
        self._known: dict[tuple[Address, int | None], bytes] = {}
        self._nobody_answers = False

    def macs(self, flow: Flow, source: Address, destination: Address) -> tuple[bytes | None, bytes | None]:
        a, b = self._ports
        if a and b and a is not b:
            return a.mac, b.mac
        if a:
            is_known = flow.dst_mac or flow.op[0] in ("pfc", "pause")
            return a.mac, None if is_known else self._find(a, destination, flow.vlan)
        assert b
        return None if flow.src_mac else self._find(b, source, flow.vlan), b.mac

    def _find(self, port: Port, host: Address, vlan: int | None) -> bytes | None:
        if isinstance(host, int) or self._nobody_answers or (host, vlan) in self._known:
            return self._known.get((host, vlan))
        _check_target(self._scenario, port, host)
        try:
            self._known[host, vlan] = next_hop(port, host, vlan)
        except PortError:
            # A port without an address is a test port, perhaps wired to a device that speaks no ARP.
            if port.ipv4_address or _is_behind_gateway(port, host):
                raise
            self._nobody_answers = True
            self._notice(f"{host} does not answer on {port.name}, so its MAC is made up; --dst-mac gives one")
            return None
        if all(self._ports) and len(self._known) == 1 and not port.is_loopback:
            self._notice(
                f"the replies leave by {port.name} too, from the next hop's MAC; --side a omits them"
            )
        return self._known[host, vlan]


def _largest_frame(connection: Connection) -> int:
    """Return the size of the largest frame that carries data. The sender checks every frame again."""
    flow, path = connection.flow, connection.paths[0]
    ip_size = inet.IPV4_SIZE if len(connection.ip.source) == 4 else inet.IPV6_SIZE
    if flow.is_stream:
        return 0
    if flow.carrier == "ipoib":
        return ip_size + inet.UDP_SIZE + flow.size.largest
    payload = min(flow.size.largest, flow.mtu)
    if flow.carrier == "iwarp":
        return len(inet.ethernet(path, 0)) + ip_size + tcp.HEADER_SIZE + min(flow.mss, payload)
    place = packets.FIRST if flow.size.largest > flow.mtu else packets.ONLY
    opcodes = [
        (packets.READ_RESPONSES if op == "read" else packets.OPERATIONS[op])[place]
        for op in flow.op
        if op not in (*ATOMICS, "flush", "atomic-write")
    ]
    route = Route(path)
    return max(
        (route.frame_size(packets.BASES[flow.transport] + each, payload) for each in opcodes), default=0
    )
