"""Times the hosts of one capture. Only that capture's clock is used, so a fleet's clocks need not agree."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.arrays import RecordTable
from ibscope.analysis.performance.collectives import hops, lags
from ibscope.analysis.performance.collectives.hops import quantile
from ibscope.analysis.performance.collectives.lags import Lags
from ibscope.analysis.performance.collectives.message_log import MessageLog
from ibscope.analysis.tracking.flows import ends_of

MOST_PEERS = 3  # a host of a binary tree has a parent and two children
_FEWEST_STEPS = 3
_EVIDENCE_FRAMES = 4


class HopTiming(NamedTuple):
    sender: str
    receiver: str
    steps: int
    timed: int
    step_bytes: int
    transfer_ns: int  # from a step's first packet to its last
    durations_ns: list[int]  # p50, p90, p99 and the longest
    frames: list[int]  # the first packets of a few steps


class HostTiming(NamedTuple):
    """A host as one capture shows it. Rates are p10, p50 and p90, or none if unknown."""

    address: str
    payload: int  # sent and received, which is highest in the capture that shows it best
    send_rates: list[int]
    receive_rates: list[int]
    is_held_back: bool  # congestion, loss or other traffic may have set its rate of sending
    paused_ns: int  # the most that it may have been paused in a step
    lags: Lags | None  # since its latest receipt
    step_lags: Lags | None  # since its receipt of the step before, which shows a backlog too
    is_matched_by_psn: bool  # else those steps were matched by counting


class Timings(NamedTuple):
    hops: list[HopTiming]
    hosts: list[HostTiming]

    @classmethod
    def from_lists(cls, hops: list[Any], hosts: list[Any]) -> "Timings":
        """Rebuild the timings from what JSON made of them."""
        plain = (HostTiming(*each) for each in hosts)
        return cls(
            [HopTiming(*each) for each in hops],
            [
                each._replace(
                    lags=each.lags and Lags(*each.lags), step_lags=each.step_lags and Lags(*each.step_lags)
                )
                for each in plain
            ],
        )


def _heavy(volumes: dict[tuple[str, str], int]) -> list[tuple[str, str]]:
    """Return the hops that carry a good part of their sender's data, between hosts that have few such."""
    largest: dict[str, int] = defaultdict(int)
    for (sender, _), volume in volumes.items():
        largest[sender] = max(largest[sender], volume)
    heavy = [
        hop
        for hop, volume in volumes.items()
        if hop[0] != hop[1] and 4 * volume > largest[hop[0]] and 8 * volume > volumes.get(hop[::-1], 0)
    ]
    peers: dict[str, set[str]] = defaultdict(set)
    for sender, receiver in heavy:
        peers[sender].add(receiver)
        peers[receiver].add(sender)
    return [hop for hop in heavy if max(len(peers[end]) for end in hop) <= MOST_PEERS]


def _by_hop(messages: Any, directions: RecordTable) -> dict[tuple[str, str], Any]:
    routes = directions["route"][messages["direction"]]
    order = np.argsort(routes, kind="stable")
    messages, routes = messages.take(order), routes[order]
    firsts = np.flatnonzero(np.append(True, routes[1:] != routes[:-1]))
    stops = np.append(firsts[1:], len(routes))
    is_long = stops - firsts >= _FEWEST_STEPS
    firsts, stops = firsts[is_long], stops[is_long]
    ends = ends_of(directions[messages["direction"][firsts]])
    return {hop: messages[first:stop] for hop, first, stop in sorted(zip(ends, firsts, stops, strict=True))}


def _quantiles(values: Any, shares: tuple[float, ...]) -> list[int]:
    return [quantile(values, share) for share in shares] if len(values) else []


def timings(log: MessageLog, directions: RecordTable, tracks: RecordTable, paused_ns: int) -> Timings:
    """`paused_ns` is the longest that any port of the capture was paused in all."""
    messages = log.messages()
    every = _by_hop(messages, directions) if len(messages) else {}
    volumes = {hop: int(each["payload"].sum()) for hop, each in every.items()}
    data = {hop: found for hop in _heavy(volumes) if len(found := hops.bulk(every[hop])) >= _FEWEST_STEPS}
    if not data:
        return Timings([], [])
    # A slow hop runs its steps together, so the shortest bursts at either of its ends show a step's length.
    lengths: dict[str, list[int]] = defaultdict(list)
    for hop, bulk in data.items():
        if length := hops.burst_length(bulk):
            for end in hop:
                lengths[end].append(length)
    steps = {
        hop: hops.transfers(each, min(lengths[hop[0]] + lengths[hop[1]], default=0) or hops.concurrency(each))
        for hop, each in data.items()
    }
    steps = {hop: each for hop, each in steps.items() if len(each.starts) >= _FEWEST_STEPS}
    totals = _Totals(directions, tracks)
    incoming, outgoing = defaultdict(list), defaultdict(list)
    found_hops, found_hosts = [], []
    for hop, each in steps.items():
        outgoing[hop[0]].append(hop)
        incoming[hop[1]].append(hop)
        serial, timed = data[hop]["direction"][0], len(each.starts)
        found_hops.append(
            HopTiming(
                *hop,
                round(timed * totals.of(serial, "payload") / volumes[hop]) if log.is_full else timed,
                timed,
                quantile(each.payloads, 0.5),
                quantile(each.ends - each.starts, 0.5),
                _quantiles(np.diff(np.sort(each.ends)), (0.5, 0.9, 0.99, 1)),
                each.frames[1 : 1 + _EVIDENCE_FRAMES].tolist(),
            )
        )
    for host in {**outgoing, **incoming}:
        ins, outs = incoming[host], outgoing[host]
        send_rates, receive_rates = (
            _quantiles(hops.rates([data[hop] for hop in way]), (0.1, 0.5, 0.9)) if way else []
            for way in (outs, ins)
        )
        is_relay = len(ins) == len(outs) == 1 and ins[0][0] != outs[0][1]
        step_lags, is_by_psn = (
            lags.since_step_before(steps[ins[0]], steps[outs[0]]) if is_relay else (None, False)
        )
        found_hosts.append(
            HostTiming(
                host,
                sum(volumes[hop] for hop in ins + outs),
                send_rates,
                receive_rates,
                bool(outs) and totals.is_held_back([data[hop]["direction"][0] for hop in outs]),
                paused_ns // len(steps[(outs + ins)[0]].starts),
                lags.since_latest([steps[hop] for hop in ins], [steps[hop] for hop in outs]),
                step_lags,
                is_by_psn,
            )
        )
    return Timings(found_hops, found_hosts)


class _Totals:
    """The tracker's counts, summed over all the QPs of a hop. A hop is known by any of its directions."""

    def __init__(self, directions: RecordTable, tracks: RecordTable) -> None:
        self._directions = directions
        self._routes, by_route = np.unique(directions["route"], return_inverse=True)
        names = ("payload", "packets", "repeats", "marked", "notifications")
        self._sums = {name: np.bincount(by_route, tracks[name]) for name in names}
        self._sent, self._received = (
            np.bincount(by_host, tracks["payload"])[by_host]
            for end in ("source_low", "destination_low")
            for by_host in [np.unique(directions[end], return_inverse=True)[1]]
        )

    def of(self, serial: int, name: str, way: str = "route") -> int:
        route = self._directions[way][serial]
        at = min(int(np.searchsorted(self._routes, route)), len(self._routes) - 1)
        return int(self._sums[name][at]) if self._routes[at] == route else 0

    def is_held_back(self, serials: list[int]) -> bool:
        """Whether a host's hops met congestion or loss, or shared a link with other traffic."""
        own = sum(self.of(serial, "payload") for serial in serials)
        return any(
            self.of(serial, "marked")
            or self.of(serial, "notifications", "route_back")
            or 20 * self.of(serial, "repeats") > self.of(serial, "packets")
            or 4 * max(self._sent[serial], self._received[serial] * (len(serials) == 1)) > 5 * own
            for serial in serials
        )
