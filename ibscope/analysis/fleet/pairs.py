"""Pairs of hosts, both ways together: a cable or a port harms both, so they are one piece of evidence."""

import ipaddress
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from ibscope.analysis.fleet.fabric import Fabric
from ibscope.analysis.host_rings import place

Ends: TypeAlias = tuple[str, str]

ERROR_HARM = 10.0
_LEAST_HARM = 0.1  # of a fault that is no more frequent than everywhere


@dataclass(slots=True)
class Traffic:
    packets: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    errors: frozenset[str] = frozenset()


class Pairs:
    def __init__(self, fabric: Fabric, rail_prefix: int | None) -> None:
        self.traffic: dict[Ends, Traffic] = defaultdict(Traffic)
        self.of_host: dict[str, list[Ends]] = {host: [] for host in fabric.hosts}
        self.of_rail: dict[str, list[Ends]] = defaultdict(list)
        self.rail = {host: _subnet(host, rail_prefix) for host in fabric.hosts}
        for ends, path in fabric.paths.items():
            if ends[0] != ends[1] and path.is_judged:  # or it would pass for healthy
                traffic = self.traffic[either_way(ends)]
                traffic.packets += path.packets
                traffic.faults.update(path.faults)
                traffic.errors |= path.errors
        for ends in self.traffic:
            for host in ends:
                self.of_host[host].append(ends)
            for rail in filter(None, dict.fromkeys(self.rail[host] for host in ends)):
                self.of_rail[rail].append(ends)
        self.kinds = sorted({kind for traffic in self.traffic.values() for kind in traffic.faults})
        self._usual = {kind: self._usual_rate(kind) for kind in self.kinds}

    def _usual_rate(self, kind: str) -> float:
        """Return the faults per packet among all pairs but the worst quarter."""
        ordered = sorted(self.traffic.values(), key=lambda each: each.faults[kind] / max(each.packets, 1))
        rest = ordered[: 3 * len(ordered) // 4]
        return sum(each.faults[kind] for each in rest) / max(sum(each.packets for each in rest), 1)

    def excess(self, kind: str, events: int, packets: int) -> float:
        """Return these faults as a multiple of what is usual in this fleet."""
        return (1 + events) / (1 + self._usual[kind] * packets)

    def harm(self, kind: str, events: int, packets: int, is_error: bool) -> float:
        return (
            ERROR_HARM
            if is_error
            else min(max(math.log2(self.excess(kind, events, packets)), _LEAST_HARM), ERROR_HARM)
        )


def either_way(ends: Ends) -> Ends:
    return ends if place(ends[0]) <= place(ends[1]) else (ends[1], ends[0])


def _subnet(host: str, prefix: int | None) -> str | None:
    if host.isdigit():  # a LID says nothing of where it is
        return None
    address = ipaddress.ip_address(host)
    bits = min(prefix or (24 if address.version == 4 else 64), address.max_prefixlen)
    spare = address.max_prefixlen - bits
    return f"{type(address)(int(address) >> spare << spare)}/{bits}"
