"""Finds the rings and trees among the hops that carry steps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from ibscope.analysis.host_rings import cycles, place
from ibscope.analysis.performance.collectives.results import RING, TREE
from ibscope.analysis.performance.collectives.timing import MOST_PEERS, HopTiming

Hops: TypeAlias = Mapping[tuple[str, str], HopTiming]


class Shape(NamedTuple):
    kind: str
    is_whole: bool
    hosts: list[str]
    hops: list[HopTiming]


def shapes(hops: Hops) -> Iterator[Shape]:
    in_rings: set[str] = set()
    for cycle in cycles({ends: hop.steps * hop.step_bytes for ends, hop in hops.items()}):
        first = cycle.index(min(cycle, key=place))
        hosts = cycle[first:] + cycle[:first]
        in_rings.update(hosts)
        yield Shape(
            RING, True, hosts, [hops[ends] for ends in zip(hosts, hosts[1:] + hosts[:1], strict=True)]
        )
    peers: dict[str, set[str]] = defaultdict(set)
    for sender, receiver in hops:
        if in_rings.isdisjoint((sender, receiver)):
            peers[sender].add(receiver)
            peers[receiver].add(sender)
    receivers, seen = {receiver for _, receiver in hops}, set()
    for start in sorted(peers, key=lambda host: (host in receivers, place(host))):
        if start not in seen:
            hosts = [start]
            seen.add(start)
            for host in hosts:  # the list grows until it holds every connected host
                hosts += sorted(peers[host] - seen, key=place)
                seen |= peers[host]
            if shape := _open_shape(hosts, peers, hops):
                yield shape


def _open_shape(hosts: list[str], peers: Mapping[str, set[str]], hops: Hops) -> Shape | None:
    """Without a cycle, only hops that carry alike steps tell a collective from servers and their clients."""
    own = [hops[host, peer] for host in hosts for peer in sorted(peers[host]) if (host, peer) in hops]
    degrees = [len(peers[host]) for host in hosts]
    counts, sizes = [hop.steps for hop in own], [hop.step_bytes for hop in own]
    is_alike = 2 * min(counts) > max(counts) and 5 * min(sizes) > 4 * max(sizes)
    if len(hosts) < 3 or sum(degrees) != 2 * (len(hosts) - 1) or not is_alike:
        return None
    if [hop[:2] for hop in own] == list(pairwise(hosts)):
        return Shape(RING, False, hosts, own)
    is_deep = sum(degree > 1 for degree in degrees) > 1
    return (
        Shape(TREE, True, sorted(hosts, key=place), own) if is_deep and max(degrees) <= MOST_PEERS else None
    )
