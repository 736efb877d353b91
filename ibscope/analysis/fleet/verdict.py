"""Ranks the hosts, pairs and rails of a merged fabric."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ibscope.analysis.diagnosis.findings import ERROR, SEVERITIES, WARNING
from ibscope.analysis.diagnosis.verdict import FAULTY, HEALTHY, INCONCLUSIVE
from ibscope.analysis.fleet.fabric import Fabric
from ibscope.analysis.fleet.pairs import ERROR_HARM, Ends, Pairs
from ibscope.analysis.fleet.patterns import patterns
from ibscope.analysis.fleet.results import Fleet, Host, Occurrence, Pair, Pattern, Problem, Rail, Ring
from ibscope.analysis.fleet.rings import rings
from ibscope.analysis.fleet.summary import Fault
from ibscope.analysis.performance.collectives.comparison import collectives
from ibscope.analysis.performance.collectives.results import Steps
from ibscope.analysis.performance.host_names import HostNames, with_names
from ibscope.wire.numbers import GENERAL_SERVICES_QP


def judge(
    fabric: Fabric,
    unread: list[Problem],
    cached: int,
    lost_workers: list[str],
    rail_prefix: int | None,
    names: HostNames | None = None,
) -> Fleet:
    pairs = Pairs(fabric, rail_prefix)
    found = sorted(patterns(fabric, pairs), key=lambda each: each.chance)
    timed = [
        with_names(each, names or {}) for each in collectives(s.timings for s in fabric.summaries.values())
    ]
    circles = sorted(rings(fabric, timed), key=lambda ring: (not ring.straggler, -len(ring.hosts)))
    ranked = sorted(_pairs(fabric, pairs), key=lambda pair: (pair.severity != ERROR, -pair.score))
    findings, problems = _occurrences(fabric, timed), [*unread, *_problems(fabric)]
    is_faulty = any(not each.code.startswith("capture-") for each in findings) or any(
        ring.straggler for ring in circles
    )
    return Fleet(
        verdict=FAULTY if is_faulty else INCONCLUSIVE if problems or findings or not ranked else HEALTHY,
        captures=len(fabric.summaries),
        cached=cached,
        connections=_connections(ranked),
        packets=sum(path.packets for path in fabric.paths.values()),
        patterns=found,
        rings=circles,
        steps=timed[0] if timed else None,
        other_steps=timed[1:],
        hosts=_hosts(fabric, pairs, found, circles, timed),
        pairs=ranked,
        rails=sorted(
            _rails(pairs), key=lambda rail: (-rail.faulty_pairs / rail.pairs, -sum(rail.faults.values()))
        ),
        findings=findings,
        problems=problems,
        lost_workers=lost_workers,
    )


def _connections(ranked: list[Pair]) -> int:
    """Count connections, taking for each two hosts the way that shows more of them."""
    counts: dict[frozenset[str], int] = defaultdict(int)
    for pair in ranked:
        ends = frozenset((pair.source, pair.destination))
        counts[ends] = max(counts[ends], pair.connections)
    return sum(counts.values())


def _pairs(fabric: Fabric, pairs: Pairs) -> Iterator[Pair]:
    for (source, destination), path in fabric.paths.items():
        harm = sum(
            pairs.harm(kind, events, path.packets, kind in path.errors)
            for kind, events in path.faults.items()
        )
        yield Pair(
            source=source,
            destination=destination,
            score=round(float(harm), 2),
            severity=ERROR if path.errors else WARNING if path.faults else None,
            answered=path.answered,
            connections=sum(qp > GENERAL_SERVICES_QP for qp in path.channels),
            packets=path.packets,
            payload_bytes=path.payload,
            faults=path.faults,
        )


def _total(pairs: Pairs, members: Iterable[Ends]) -> Counter[str]:
    total: Counter[str] = Counter()
    for ends in members:
        if faults := pairs.traffic[ends].faults:
            total.update(faults)
    return total


def _hosts(
    fabric: Fabric, pairs: Pairs, found: list[Pattern], circles: list[Ring], timed: list[Steps]
) -> list[Host]:
    blamed = {(each.values[0], each.fault) for each in found if each.by == "host"}
    codes = {each.address: each.code for steps in timed for each in steps.culprits}
    stragglers = {ring.straggler for ring in circles} | set(codes)
    accused = {host for host, _ in blamed} | stragglers
    leans: Counter[str] = Counter()
    for (sender, receiver), path in fabric.paths.items():
        if path.faults:
            leans[sender if path.lean < 0 else receiver] += 1
    hosts = []
    for host, members in pairs.of_host.items():
        harm = 0.0
        for ends in members:
            traffic, peer = pairs.traffic[ends], ends[ends[0] == host]
            for kind, events in traffic.faults.items():
                if (peer, kind) not in blamed or (host, kind) in blamed:
                    harm += pairs.harm(kind, events, traffic.packets, kind in traffic.errors)
        own = fabric.link_faults.get(host, Counter())
        # Between the sum, which would blame every busy server, and the mean, which would blame its clients.
        score = harm / math.sqrt(max(len(members), 1)) + len(own) + ERROR_HARM * (host in stragglers)
        hosts.append(
            Host(
                address=host,
                score=round(score, 2) or 0.01 * bool(score),
                accused=host in accused,
                peers=len(members),
                faulty_peers=sum(bool(pairs.traffic[ends].faults) for ends in members),
                packets=sum(pairs.traffic[ends].packets for ends in members),
                faults=dict(
                    sorted(
                        (
                            _total(pairs, members) + own + Counter([codes[host]] if host in codes else [])
                        ).items()
                    )
                ),
            )
        )
    return sorted(hosts, key=lambda host: (-host.score, not host.faults, -leans[host.address]))


def _rails(pairs: Pairs) -> Iterator[Rail]:
    sizes = Counter(pairs.rail.values())
    for subnet, members in pairs.of_rail.items():
        yield Rail(
            subnet=subnet,
            hosts=sizes[subnet],
            pairs=len(members),
            faulty_pairs=sum(bool(pairs.traffic[ends].faults) for ends in members),
            faults=dict(sorted(_total(pairs, members).items())),
        )


def _occurrences(fabric: Fabric, timed: list[Steps]) -> list[Occurrence]:
    by_code: dict[str, list[tuple[str, Fault]]] = defaultdict(list)
    for name, summary in fabric.summaries.items():
        for fault in summary.faults:
            by_code[fault.code].append((name, fault))
    culprits = {each.address: each for steps in timed for each in steps.culprits}
    views = (
        (host, name)
        for name, summary in fabric.summaries.items()
        for host in summary.timings.hosts
        if host.address in culprits
    )
    for host, name in sorted(views, key=lambda each: -each[0].payload):  # a host's own capture comes first
        culprit = culprits[host.address]
        by_code[culprit.code].append(
            (name, Fault(culprit.code, WARNING, None, None, None, False, 0, 1, culprit.summary))
        )
    found = []
    for code, faults in by_code.items():
        name, worst = min(faults, key=lambda each: (SEVERITIES.index(each[1].severity), -each[1].events))
        captures = len({name for name, _ in faults})
        found.append(
            Occurrence(
                code=code, severity=worst.severity, captures=captures, example=name, summary=worst.summary
            )
        )
    return sorted(found, key=lambda each: (SEVERITIES.index(each.severity), -each.captures, each.code))


def _problems(fabric: Fabric) -> Iterator[Problem]:
    for name, summary in fabric.summaries.items():
        if summary.damage:
            yield Problem(capture=name, kind="damaged", reason=summary.damage)
        elif summary.is_sampled:
            yield Problem(capture=name, kind="sampled", reason="it is sampled, so it cannot show loss")
        elif summary.unjudged:
            yield Problem(
                capture=name, kind="inconclusive", reason=f"packets went unjudged. {summary.unjudged}"
            )
        elif not summary.rdma_packets:
            yield Problem(capture=name, kind="no-rdma", reason="it has no RDMA packet")
