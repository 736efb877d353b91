"""What each host of a capture sent and received, with its part in a collective."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ibscope.analysis.host_rings import named, place
from ibscope.analysis.performance.collectives.results import Steps
from ibscope.analysis.performance.host_names import HostName, HostNames
from ibscope.analysis.reports import Report, Row, Table
from ibscope.analysis.tracking.flows import FlowTable, ends_of
from ibscope.units import duration, rate, size


@dataclass(frozen=True, slots=True, kw_only=True)
class HostTraffic:
    """Bytes are payload, without repeats. The last three are known only for a host of a collective."""

    address: str
    name: str | None
    rank: int | None
    peers: int
    sent_bytes: int
    received_bytes: int
    goodput_bps: int  # what it sent, over the time from its first packet to its last
    rate_bps: int | None  # while it sends
    lag_ns: int | None
    accused: str | None


def _directions(flows: FlowTable) -> Iterator[tuple[str, str, int, int, int]]:
    """Yield each direction's sender, receiver and payload, and the times of its first and last packets."""
    tracks = flows.tracker.transport.tracks[: len(flows.directions)]
    used = np.flatnonzero(tracks["packets"])
    totals = tracks[["payload", "first_time", "end_time"]][used].tolist()
    for ends, (payload, first, last) in zip(ends_of(flows.directions[used]), totals, strict=True):
        yield *ends, payload, first, last
    table = flows.tracker.streams
    if len(streams := table.iwarp()):
        identities, times = flows.identities(flows.of_stream[streams]), table.times(streams).tolist()
        for stream, flow, (first, last) in zip(streams.tolist(), identities, times, strict=True):
            for (one, other), sent in zip((("a", "b"), ("b", "a")), table.sendings(stream), strict=True):
                yield flow[one].address, flow[other].address, max(sent.payload, 0), first, last
    contexts = flows.tracker.contexts
    for side in range(contexts.sides.count):
        sender, receiver = contexts.ends(side)
        first, last = contexts.times([side])
        yield sender.address, receiver.address, contexts.counts([side])["payload"], first, last


def host_traffic(flows: FlowTable, collectives: Sequence[Steps], names: HostNames) -> list[HostTraffic]:
    """Return the hosts in the order of their addresses."""
    sent: dict[str, int] = defaultdict(int)
    received: dict[str, int] = defaultdict(int)
    peers: dict[str, set[str]] = defaultdict(set)
    spans: dict[str, tuple[int, int]] = {}
    for sender, receiver, payload, first, last in _directions(flows):
        sent[sender] += payload
        received[receiver] += payload
        peers[sender].add(receiver)
        peers[receiver].add(sender)
        earliest, latest = spans.get(sender, (first, last))
        spans[sender] = min(earliest, first), max(latest, last)
    members = {host.address: host for steps in collectives for host in steps.hosts}
    hosts = []
    for address in sorted(peers, key=place):
        member, (first, last) = members.get(address), spans.get(address, (0, 0))
        name, rank = names.get(address, HostName())
        hosts.append(
            HostTraffic(
                address=address,
                name=name,
                rank=rank,
                peers=len(peers[address]),
                sent_bytes=sent[address],
                received_bytes=received[address],
                goodput_bps=8 * 10**9 * sent[address] // (last - first) if last > first else 0,
                rate_bps=member.rate_bps if member else None,
                lag_ns=member.lag_ns if member else None,
                accused=member.accused if member else None,
            )
        )
    return hosts


def report(hosts: Sequence[HostTraffic]) -> Report:
    columns = {
        "Host": [named(host.address) for host in hosts],
        "Name": [host.name or "" for host in hosts],
        "Rank": ["" if host.rank is None else str(host.rank) for host in hosts],
        "Peers": [f"{host.peers:,}" for host in hosts],
        "Sent": [size(host.sent_bytes) for host in hosts],
        "Received": [size(host.received_bytes) for host in hosts],
        "Goodput": [rate(host.goodput_bps) for host in hosts],
        "Rate": [rate(host.rate_bps) if host.rate_bps else "" for host in hosts],
        "Lag": ["" if host.lag_ns is None else duration(host.lag_ns) for host in hosts],
        "Finding": [host.accused or "" for host in hosts],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = [Row(cells) for cells in zip(*columns.values(), strict=True)]
    right = [at for at, heading in enumerate(columns) if heading not in ("Host", "Name", "Finding")]
    return Report("hosts", {"hosts": hosts}, [Table("Hosts", list(columns), rows, right)])
