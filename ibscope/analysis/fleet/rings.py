"""Rings of hosts that pass data on, and the one that holds each up."""

import statistics
from collections.abc import Iterator, Sequence

from ibscope.analysis.fleet.fabric import Fabric
from ibscope.analysis.fleet.results import Ring
from ibscope.analysis.host_rings import cycles, named, place
from ibscope.analysis.performance.collectives.comparison import FEWEST_STEPS
from ibscope.analysis.performance.collectives.results import Steps
from ibscope.units import duration, several

_TIMES_SLOWER = 4


def rings(fabric: Fabric, collectives: Sequence[Steps]) -> Iterator[Ring]:
    timed = {host.address: steps for steps in collectives for host in steps.hosts}
    for cycle in cycles({ends: path.payload for ends, path in fabric.paths.items()}):
        first = cycle.index(min(cycle, key=place))
        hosts = cycle[first:] + cycle[:first]
        steps = timed.get(hosts[0])
        straggler: str | None = None
        if steps and steps.culprits:
            straggler, summary = steps.culprits[0].address, steps.summary
        elif steps and (distant := _distant_host(fabric, hosts, steps.duration_ns.p50)):
            straggler, summary = distant
        elif all(fabric.paths[hop].is_iwarp for hop in _hops(hosts)):
            summary = _break(fabric, hosts) or "Its hosts and hops are not timed on iWARP."
        else:
            summary = _break(fabric, hosts) or (steps.summary if steps else "Its steps could not be timed.")
        yield Ring(hosts=hosts, straggler=straggler, summary=summary)


def _hops(hosts: list[str]) -> list[tuple[str, str]]:
    return list(zip(hosts, [*hosts[1:], hosts[0]], strict=True))


def _break(fabric: Fabric, hosts: list[str]) -> str | None:
    """Return a sentence that names the hops on which work failed, or None if none did."""
    failed = [
        hop
        for hop in _hops(hosts)
        if any(way in fabric.paths and fabric.paths[way].errors for way in (hop, hop[::-1]))
    ]
    if not failed:
        return None
    others = f" and on {several(len(failed) - 1, 'other hop')}" if failed[1:] else ""
    return f"Work failed between {named(failed[0][0])} and {named(failed[0][1])}{others}."


def _distant_host(fabric: Fabric, hosts: list[str], step_ns: int) -> tuple[str, str] | None:
    """Return the host behind a hop whose answers take a good part of a step, and a summary."""
    paths = {hop: path for hop in _hops(hosts) if (path := fabric.paths[hop]).timed >= FEWEST_STEPS}
    if len(paths) < max(3, 3 * len(hosts) / 4):
        return None
    hops = sorted(paths, key=lambda hop: -paths[hop].latency_ns)
    shared = set(hops[0]) & set(hops[1])
    for count in (2, 1) if shared and len(hops) > 3 else (1,):
        slow, rest = paths[hops[count - 1]], [paths[hop] for hop in hops[count:]]
        # Larger messages take longer with nothing wrong.
        sizes = max(
            slow.payload / slow.timed / statistics.median(each.payload / each.timed for each in rest), 1
        )
        if slow.latency_ns >= max(_TIMES_SLOWER * sizes * rest[0].latency_ns, step_ns / 4):
            times = (
                f"take {duration(slow.latency_ns)}, and at most {duration(rest[0].latency_ns)} on the other"
                " hops"
            )
            if count == 2:
                return min(shared), f"{named(min(shared))} is slow: messages to it and from it {times}."
            sender, receiver = hops[0]
            return (
                receiver,
                (
                    f"The hop into {named(receiver)} is slow: messages from {named(sender)} {times}. Either"
                    " end or the way between may be the cause."
                ),
            )
    return None
