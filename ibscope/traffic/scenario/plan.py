"""Turns a scenario's flows into connections: who talks to whom, with which numbers, how fast and when."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TypeAlias

from ibscope.capture import constants as record
from ibscope.traffic.endpoints import NEVER, ipoib
from ibscope.traffic.endpoints.pacer import Pause
from ibscope.traffic.endpoints.packets import packet_count
from ibscope.traffic.endpoints.settings import Settings
from ibscope.traffic.scenario.ring_steps import of_host, posting_times
from ibscope.traffic.scenario.schema import Fault, Flow, Scenario
from ibscope.traffic.scenario.triggers import targets, unfit
from ibscope.traffic.scenario.values import Address, Ranges
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path, as_gid

# The MACs of a flow's two hosts, where something other than the scenario knows them.
Neighbours: TypeAlias = Callable[[Flow, Address, Address], tuple[bytes | None, bytes | None]]

_FIRST_QP, _MULTICAST_QP = 0x11, 0xFFFFFF
_HEADERS = 80  # about what a frame adds to its payload
_GOLDEN = 0x9E3779  # steps of this spread any number of PSNs evenly
_LINK_LOCAL = bytes.fromhex("fe80") + bytes(6)
_UNSEEN_STEPS = 50_000
_RC_TIMEOUT_NS, TCP_TIMEOUT_NS = 4096 << 14, 200_000_000


@dataclass(slots=True)
class Connection:
    """One QP or TCP connection of a flow. In each pair, the requester's value comes first."""

    flow: Flow
    flow_index: int
    index: int  # The flow's index in the scenario.
    seed: int
    salt: int
    paths: tuple[Path, Path]
    ip: Path  # The IP path that IPoIB carries.
    settings: tuple[Settings, Settings]
    sides: tuple[int, int]  # 0 for host a and 1 for host b
    pauses: tuple[tuple[Pause, ...], ...]
    faults: list[tuple[int, Fault]]  # each with its index in the scenario
    start: int
    delay: int
    byte_ps: int
    frame_ns: int  # a full packet's share of time
    link: int
    posted: Sequence[int] = ()  # when each burst is due after the start, in a ring whose hosts wait

    @property
    def data_start(self) -> int:
        return self.start + 3 * self.delay * self.flow.cm

    @property
    def patience(self) -> int:
        """After how many steps of its simulation without a captured frame the connection is ended.

        An endless unreliable sender that is cut off for good would otherwise run forever.
        """
        if not self.flow.is_endless:
            return NEVER
        drops = [fault for _, fault in self.faults if fault.kind == "drop"]
        return NEVER if any(each.until is not None or each.is_positional for each in drops) else _UNSEEN_STEPS


def host_pairs(flow: Flow) -> list[tuple[Address, Address]]:
    if flow.pattern == "pair":
        return [(flow.src, flow.dst)]
    hosts = members(flow)
    if flow.pattern == "incast":
        return [(host, flow.dst) for host in hosts if host != flow.dst]
    return list(
        zip(hosts, (*hosts[1:], hosts[0]), strict=True) if flow.pattern == "ring" else permutations(hosts, 2)
    )


def members(flow: Flow) -> tuple[Address, ...]:
    return tuple(flow.src + step for step in range(flow.hosts)) if isinstance(flow.hosts, int) else flow.hosts


def _in_turn(ranges: Ranges, index: int) -> int:
    """Return the number at this index in the ranges, starting again after their end."""
    index %= sum(high - low + 1 for low, high in ranges)
    for low, high in ranges:
        if index <= high - low:
            break
        index -= high - low + 1
    return low + index


class Planner:
    def __init__(self, scenario: Scenario, neighbours: Neighbours | None = None) -> None:
        self._scenario = scenario
        self._neighbours = neighbours
        self._delay = max(scenario.link.delay, 2)
        self._pairs = [host_pairs(flow) for flow in scenario.flows]
        self._load: Counter[tuple[Address, int]] = Counter()  # connections that leave or reach a host
        self._sides: dict[Address, int] = {}
        self._lids: dict[Address, int] = {}
        self._macs: dict[Address, bytes] = {}
        self._pauses: dict[Address, list[tuple[int | None, Pause]]] = {}
        for flow, pairs in sorted(
            zip(scenario.flows, self._pairs, strict=True), key=lambda each: each[0].is_stream
        ):
            for pair in pairs:
                self._survey(flow, pair)

    def _survey(self, flow: Flow, pair: tuple[Address, Address]) -> None:
        """Note the side, LID, MAC, load and pauses of a pair's hosts, which other flows depend on."""
        flipped = self._sides.get(pair[0]) == 1 or self._sides.get(pair[1]) == 0
        for role, (host, mac) in enumerate(zip(pair, (flow.src_mac, flow.dst_mac), strict=True)):
            self._sides.setdefault(host, role ^ flipped)
            self._lids.setdefault(host, host if isinstance(host, int) else len(self._lids) + 1)
            self._load[host, role ^ (flow.op == ("read",))] += flow.qps * (not flow.is_background)
            if mac:
                self._macs.setdefault(host, mac)
        if flow.op[0] in ("pfc", "pause"):
            length = flow.pause_ns(self._scenario.link.speed)
            pause = Pause(flow.start + self._delay, flow.interval, flow.count, length)
            priorities = flow.paused_priorities if flow.op[0] == "pfc" else (None,)
            self._pauses.setdefault(pair[0], []).extend((priority, pause) for priority in priorities)

    def connections(self) -> list[Connection]:
        found: list[Connection] = []
        for flow_index, (flow, pairs) in enumerate(zip(self._scenario.flows, self._pairs, strict=True)):
            faults = [each for each in enumerate(self._scenario.faults) if not unfit(each[1], flow)]
            first = len(found)
            for at, pair in enumerate(pairs):
                found += self._between(flow_index, pair, first + at * flow.qps, at * flow.qps)
            if flow.compute:
                self._schedule_ring(flow_index, found[first:])
            for number, connection in enumerate(found[first:] if faults else (), 1):
                connection.faults = [each for each in faults if targets(each[1], flow_index + 1, number)]
        return found

    def _schedule_ring(self, flow_index: int, connections: list[Connection]) -> None:
        flow = self._scenario.flows[flow_index]
        packets = flow.burst * packet_count(flow.size.largest, flow.mtu)
        transfers_ns = [packets * each.frame_ns for each in connections[:: flow.qps]]
        times = posting_times(flow, transfers_ns, self._delay, f"{self._scenario.seed} {flow_index}")
        for number, connection in enumerate(connections):
            connection.posted = times[number // flow.qps]
            connection.start = flow.start + connection.frame_ns * (number % flow.qps) // flow.qps

    def _between(
        self, flow_index: int, pair: tuple[Address, Address], first: int, earlier: int
    ) -> Iterator[Connection]:
        """Yield a flow's connections between two hosts. `earlier` counts those between other hosts."""
        scenario, flow = self._scenario, self._scenario.flows[flow_index]
        reads = flow.op == ("read",)
        rivals = max(self._load[pair[0], reads], self._load[pair[1], not reads], 1)
        speed = min(
            of_host(
                flow.speeds or [scenario.link.speed],
                (earlier // flow.qps + end) % len(self._pairs[flow_index]),
            )
            for end in (0, 1)
        )
        byte_ps = max(round(8e12 * flow.qps / flow.rate if flow.rate else 8e12 * rivals / speed), 1)
        frame_ns = (min(flow.size.largest, flow.mtu) + _HEADERS) * byte_ps // 1000
        ip = self._ip_path(flow, pair)
        forth = self._fabric_path(flow, pair, ip)
        reply_dscp = flow.dscp if flow.reply_dscp is None else flow.reply_dscp
        back = forth.reversed()._replace(tos=reply_dscp << 2 | min(flow.ecn, 2))
        pauses = self._pauses_toward(flow, pair[1]), self._pauses_toward(flow, pair[0])
        is_flipped = flow.pattern == "pair" and self._sides[pair[0]] == 1 and self._sides[pair[1]] == 0
        usual_link = record.LINK_ETHERNET if flow.is_ethernet else record.LINK_INFINIBAND
        link = (flow.generator and flow.generator.link) or usual_link
        base = zlib.crc32(scenario.seed.to_bytes(8))
        for qp in range(flow.qps):
            index, number = first + qp, earlier + qp
            port = _in_turn(flow.src_port, number) if flow.src_port else 0xC000 | (base + 97 * index) & 0x3FFF
            yield Connection(
                flow,
                flow_index,
                index,
                scenario.seed,
                zlib.crc32(index.to_bytes(4), base),
                (forth._replace(port=port), back._replace(port=port)),
                ip._replace(port=port),
                self._settings(flow, index, number, base, frame_ns),
                (1, 0) if is_flipped else (0, 1),
                pauses,
                [],
                flow.start
                + (0 if flow.is_stream else frame_ns * number // (flow.qps * len(self._pairs[flow_index]))),
                self._delay,
                byte_ps,
                frame_ns,
                link,
            )

    def _pauses_toward(self, flow: Flow, host: Address) -> tuple[Pause, ...]:
        if not flow.obey_pause or flow.is_stream or not flow.is_ethernet:
            return ()
        own = flow.dscp >> 3 if flow.priority is None else flow.priority
        return tuple(pause for priority, pause in self._pauses.get(host, ()) if priority in (None, own))

    def _ip_path(self, flow: Flow, pair: tuple[Address, Address]) -> Path:
        source, destination = (
            _LINK_LOCAL + host.to_bytes(8) if isinstance(host, int) else host.packed for host in pair
        )
        macs = [flow.src_mac or self._macs.get(pair[0]), flow.dst_mac or self._macs.get(pair[1])]
        if self._neighbours and flow.is_ethernet and not all(macs):
            macs = [given or found for given, found in zip(macs, self._neighbours(flow, *pair), strict=True)]
        source_mac, destination_mac = (
            mac or b"\2\0" + address[-4:] for mac, address in zip(macs, (source, destination), strict=True)
        )
        carrier = n.ROCE_V2_IPV4 if len(source) == 4 else n.ROCE_V2_IPV6
        is_tagged = flow.vlan is not None or (flow.priority is not None and flow.is_ethernet)
        return Path(
            carrier,
            source,
            destination,
            source_mac,
            destination_mac,
            vlan=(flow.vlan or 0) if is_tagged else None,
            priority=(flow.dscp >> 3) * flow.is_ethernet if flow.priority is None else flow.priority,
            tos=flow.dscp << 2 | flow.ecn,
            ttl=flow.ttl,
        )

    def _fabric_path(self, flow: Flow, pair: tuple[Address, Address], ip: Path) -> Path:
        if flow.carrier in ("rocev2", "iwarp"):
            return ip
        path = ip._replace(carrier=n.ROCE_V1, source=as_gid(ip.source), destination=as_gid(ip.destination))
        if flow.carrier == "rocev1":
            return path
        lids = [self._lids[host] for host in pair]
        if flow.carrier == "ipoib":
            path = path._replace(
                source=_LINK_LOCAL + lids[0].to_bytes(8), destination=_LINK_LOCAL + lids[1].to_bytes(8)
            )
        is_global = flow.grh or (flow.carrier == "ib" and not isinstance(pair[0], int))
        return path._replace(
            carrier=n.IB_GLOBAL if is_global else n.IB_LOCAL, source_lid=lids[0], destination_lid=lids[1]
        )

    def _settings(
        self, flow: Flow, index: int, number: int, base: int, frame_ns: int
    ) -> tuple[Settings, Settings]:
        qps = [
            (_FIRST_QP + 2 * index + role if given is None else given + number) & 0xFFFFFF
            for role, given in enumerate((flow.src_qp, flow.dst_qp))
        ]
        if flow.is_multicast and flow.dst_qp is None:
            qps[1] = _MULTICAST_QP
        psn = (base + _GOLDEN * index) % (1 << n.PSN_BITS) if flow.psn is None else flow.psn
        psns = psn, psn ^ 1 << n.PSN_BITS - 1
        usual = TCP_TIMEOUT_NS if flow.carrier == "iwarp" else _RC_TIMEOUT_NS
        requester, responder = (
            Settings(
                flow.transport,
                qps[role],
                qps[1 - role],
                psns[role],
                psns[1 - role],
                flow.mtu,
                flow.pkey,
                ipoib.Q_KEY if flow.carrier == "ipoib" else flow.qkey,
                flow.window,
                None if flow.protocol else flow.depth,  # With a protocol, depth counts commands instead.
                flow.timeout or max(usual, 4 * (frame_ns + 2 * self._delay)),
                flow.retries,
                flow.rnr_retries,
                flow.rnr_timer,
                flow.receives if flow.credits else None,
                flow.send_cnps,
                flow.obey_cnps,
            )
            for role in (0, 1)
        )
        return requester, responder
