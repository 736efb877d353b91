"""Rings of hosts that pass data on, and the one that holds each up."""

import statistics
from collections.abc import Iterator

from ibscope.analysis.fleet.fabric import Fabric, named, place
from ibscope.analysis.fleet.results import Ring
from ibscope.analysis.host_rings import cycles
from ibscope.units import duration, several

_FEWEST_SAMPLES = 12
_TIMES_SLOWER = 4
_SHORTEST_NS = 200_000  # software time stamps differ by less than this for no reason


def rings(fabric: Fabric) -> Iterator[Ring]:
    for cycle in cycles({ends: path.payload for ends, path in fabric.paths.items()}):
        first = cycle.index(min(cycle, key=place))
        hosts = cycle[first:] + cycle[:first]
        verdicts = _holds(fabric, hosts), _latencies(fabric, hosts)
        is_iwarp = all(fabric.paths[hop].is_iwarp for hop in _hops(hosts))
        untimed = "Its hosts and hops are not timed on iWARP." * is_iwarp
        nobody = None, _break(fabric, hosts) or untimed or " ".join(words for _, words in verdicts)
        straggler, summary = next((each for each in verdicts if each[0]), nobody)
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


def _is_enough(measured: int, hosts: list[str]) -> bool:
    return measured >= max(3, 3 * len(hosts) / 4)


def _holds(fabric: Fabric, hosts: list[str]) -> tuple[str | None, str]:
    """Return the host that is slow to pass data on while the others wait, if any, and a summary."""
    found = (fabric.turns.get((hosts[index - 1], *hop)) for index, hop in enumerate(_hops(hosts)))
    measured = [each for each in found if each and each.turns >= _FEWEST_SAMPLES]
    if not _is_enough(len(measured), hosts):
        return None, "Too few steps were captured to time its hosts."
    *others, slowest = sorted(measured, key=lambda each: each.holds_ns[0])
    short, hold, _ = slowest.holds_ns
    wait = statistics.median(each.wait_ns for each in others)
    longest = max(each.holds_ns[2] for each in others)
    if short < max(_TIMES_SLOWER * longest, _SHORTEST_NS) or 2 * wait < hold:
        return None, "No single host holds it up."
    usual = statistics.median(each.holds_ns[1] for each in others)
    return (
        slowest.host,
        (
            f"{named(slowest.host)} holds it up: it sends {duration(hold)} after it receives. The others take"
            f" {duration(usual)}, and then wait {duration(wait)}."
        ),
    )


def _latencies(fabric: Fabric, hosts: list[str]) -> tuple[str | None, str]:
    paths = {hop: path for hop in _hops(hosts) if (path := fabric.paths[hop]).timed >= _FEWEST_SAMPLES}
    if not _is_enough(len(paths), hosts):
        return None, "Too few messages were captured to time its hops."
    hops = sorted(paths, key=lambda hop: -paths[hop].latency_ns)
    shared = set(hops[0]) & set(hops[1])
    for count in (2, 1) if shared and len(hops) > 3 else (1,):
        slow, rest = paths[hops[count - 1]], [paths[hop] for hop in hops[count:]]
        # Larger messages take longer with nothing wrong.
        sizes = max(
            slow.payload / slow.timed / statistics.median(each.payload / each.timed for each in rest), 1
        )
        if slow.latency_ns >= max(_TIMES_SLOWER * sizes * rest[0].latency_ns, _SHORTEST_NS):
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
    return None, "No hop is much slower than the rest."
