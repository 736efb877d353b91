"""What the faults of one kind have in common, where chance would hardly have made it so."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ibscope.analysis.fleet.chance import log_at_least, log_choose
from ibscope.analysis.fleet.fabric import LOSS, SILENCE, Fabric
from ibscope.analysis.fleet.pairs import Ends, Pairs
from ibscope.analysis.fleet.results import Pattern
from ibscope.analysis.host_rings import named
from ibscope.units import several

MOST_CHANCE = 0.01
_HEAVY = 10  # times the usual rate
_MOST_PATTERNS = 20
_SHOWN_PORTS = 8
_ON_THE_WAY = (LOSS, SILENCE, "bad-icrc", "reordering")  # what the choice of a route can cause


class _Group(NamedTuple):
    log_chance: float
    by: str
    name: str
    members: list[Ends]


def patterns(fabric: Fabric, pairs: Pairs) -> Iterator[Pattern]:
    for kind in pairs.kinds:
        faulty = {ends for ends, traffic in pairs.traffic.items() if traffic.faults[kind]}
        heavy = {
            ends
            for ends in faulty
            if pairs.excess(kind, pairs.traffic[ends].faults[kind], pairs.traffic[ends].packets) >= _HEAVY
        }
        found = list(_places(fabric, pairs, kind, faulty, is_heavy=False))
        if heavy != faulty:  # a little of it everywhere must not hide a lot of it somewhere
            known = [each.values for each in found]
            found += (
                each
                for each in _places(fabric, pairs, kind, heavy, is_heavy=True)
                if each.values not in known
            )
        yield from found
        if kind in _ON_THE_WAY:
            yield from _ports(fabric, kind)


def _places(fabric: Fabric, pairs: Pairs, kind: str, faulty: set[Ends], is_heavy: bool) -> Iterator[Pattern]:
    """Yield the host or rail that explains most faults, then repeat among the remaining pairs."""
    left = {ends: traffic.packets for ends, traffic in pairs.traffic.items()}
    tried = len(pairs.of_host) + (len(pairs.of_rail) if len(pairs.of_rail) > 1 else 0)
    for _ in range(_MOST_PATTERNS):
        best = min(_groups(pairs, left, faulty & left.keys()), default=None)
        if not best or (chance := math.exp(best.log_chance) * tried) > MOST_CHANCE:
            return
        for ends in best.members:
            del left[ends]
        summary = _words(fabric, pairs, kind, faulty, is_heavy, best)
        yield Pattern(fault=kind, by=best.by, values=[best.name], chance=_rounded(chance), summary=summary)


def _groups(pairs: Pairs, left: dict[Ends, int], faulty: set[Ends]) -> Iterator[_Group]:
    packets = max(sum(left.values()), 1)
    hosts = Counter(host for ends in faulty for host in ends)
    candidates = [("host", host, pairs.of_host[host]) for host, count in hosts.items() if count > 1]
    candidates += [("rail", rail, members) for rail, members in pairs.of_rail.items()]
    for by, name, members in candidates:
        members = [ends for ends in members if ends in left]
        hit = [ends for ends in members if ends in faulty]
        if not hit or (
            by == "rail" and 2 * max(Counter(host for ends in hit for host in ends).values()) > len(hit)
        ):
            continue  # one host would explain that
        # Busy pairs meet more faults, so a group counts for its share of the packets if that is larger.
        # Not rounded up, or the few NAKs that its faults draw would count against a small fleet's pattern.
        size = max(len(members), round(len(left) * sum(left[ends] for ends in members) / packets))
        if len(hit) * (len(left) - size) >= 2 * (len(faulty) - len(hit)) * size:
            yield _Group(log_at_least(len(hit), size, len(faulty), len(left)), by, name, members)


def _noun(kind: str) -> str:
    return kind if kind in (LOSS, SILENCE) else f"{kind} trouble"


def _words(fabric: Fabric, pairs: Pairs, kind: str, faulty: set[Ends], is_heavy: bool, group: _Group) -> str:
    members = (pairs.of_host if group.by == "host" else pairs.of_rail)[group.name]
    hit = [ends for ends in members if ends in faulty]
    others, outside = len(faulty) - len(hit), len(pairs.traffic) - len(members)
    where = f"on the rail {group.name}"
    if group.by == "host":
        ways = Counter(
            "toward" if way[1] == group.name else "from"
            for ends in hit
            for way in (ends, ends[::-1])
            if way in fabric.paths and kind in fabric.paths[way].directed
        )
        way = next(iter(ways)) if len(ways) == 1 and 2 * ways.total() > len(hit) else "to or from"
        where = f"{way} {named(group.name)}"
    noun = "heavy " * is_heavy + _noun(kind)
    start = f"{noun[0].upper()}{noun[1:]} gathers" if others else f"All {noun} is"
    return (
        f"{start} {where}: {len(hit):,} of its {several(len(members), 'pair')} have it, and"
        f" {f'{others:,}' if others else 'none'} of the other {outside:,}."
    )


def _ports(fabric: Fabric, kind: str) -> Iterator[Pattern]:
    """Yield a pattern if, between hosts that have the fault, it keeps to certain UDP source ports."""
    paths = [path for path in fabric.paths.values() if kind in path.faults]
    if any(
        path.faults[kind] > sum(each.faults.get(kind, 0) for each in path.channels.values()) for path in paths
    ):
        return  # some of it is on no known connection
    groups = [
        [each for each in path.channels.values() if each.asks or each.payload or kind in each.faults]
        for path in paths
    ]
    used = {each.source_port for group in groups for each in group}
    ports = {each.source_port for group in groups for each in group if kind in each.faults}
    if None in used or ports == used:
        return
    # Any set of ports, of any size, could have stood out.
    log_chance = log_choose(len(used), len(ports)) + math.log(len(used))
    for group in groups:
        on_them = [each for each in group if each.source_port in ports]
        share = max(
            len(on_them) / len(group),
            sum(each.packets for each in on_them) / sum(each.packets for each in group),
        )
        # Faults come in bursts, so a connection's are not all fresh evidence.
        log_chance += math.log(share) * sum(math.isqrt(each.faults.get(kind, 0)) for each in on_them)
    if log_chance <= math.log(MOST_CHANCE):
        values = sorted(port for port in ports if port is not None)
        listed = ", ".join(map(str, values[:_SHOWN_PORTS])) + (
            f" and {len(values) - _SHOWN_PORTS:,} more" if values[_SHOWN_PORTS:] else ""
        )
        clean = sum(each.source_port not in ports for group in groups for each in group)
        summary = (
            f"All {_noun(kind)} is on UDP source port{'s' * (len(values) > 1)} {listed}: between the same"
            f" hosts, {several(clean, 'connection')} on other ports had none. Switches choose among equal"
            " routes by that port."
        )
        yield Pattern(
            fault=kind,
            by="source-port",
            values=values,
            chance=_rounded(math.exp(log_chance)),
            summary=summary,
        )


def _rounded(chance: float) -> float:
    return float(f"{chance:.2g}")
