"""Merges the timings of one capture or many, and compares each host of a collective with the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import median, median_high, median_low

from ibscope.analysis.host_rings import named
from ibscope.analysis.performance.collectives.lags import Lags
from ibscope.analysis.performance.collectives.results import (
    RING,
    SLOW_LINK,
    STRAGGLER,
    Culprit,
    Durations,
    Member,
    Steps,
)
from ibscope.analysis.performance.collectives.shapes import Shape, shapes
from ibscope.analysis.performance.collectives.timing import HopTiming, HostTiming, Timings
from ibscope.units import duration, rate

FEWEST_STEPS = 6  # on which a host is accused
_SLOW_SHARE = 0.75  # of the others' rate
_STEADY_SHARE = 0.8  # of a host's own best rate
_LATE_SHARE = 0.1  # of a step
_BACKLOG_SHARE = 0.75  # of a step; chance can give a self-paced host a backlog, but not one so long
_SPREADS = 3  # by which a straggler's lag stands out from the scatter of the others'


def collectives(captures: Iterable[Timings]) -> list[Steps]:
    """Return the rings and trees: those with a culprit first, and then the largest."""
    hops: dict[tuple[str, str], HopTiming] = {}
    views: dict[str, list[HostTiming]] = defaultdict(list)
    for capture in captures:
        for hop in capture.hops:
            known = hops.get((hop.sender, hop.receiver), hop)
            hops[hop.sender, hop.receiver] = max(known, hop, key=lambda each: (each.steps, each.transfer_ns))
        for host in capture.hosts:
            views[host.address].append(host)
    hosts = {address: _merged(each) for address, each in views.items()}
    found = (_Comparison(shape, hosts).steps() for shape in shapes(hops))
    return sorted(found, key=lambda each: (not each.culprits, -len(each.hosts)))


def _merged(views: list[HostTiming]) -> HostTiming:
    """Take the host's own capture, or failing that, what its peers' captures show of it."""
    views = sorted(
        views, key=lambda each: (not (each.lags or each.step_lags), -each.payload, each.send_rates)
    )
    sending = next((each for each in views if each.send_rates), views[0])
    return views[0]._replace(
        send_rates=sending.send_rates,
        receive_rates=next((each.receive_rates for each in views if each.receive_rates), []),
        is_held_back=any(each.is_held_back for each in views),
    )


def _middle(values: list[int]) -> int | None:
    return values[1] if values else None


class _Comparison:
    def __init__(self, shape: Shape, hosts: Mapping[str, HostTiming]) -> None:
        self._shape = shape
        self._hosts = {address: hosts[address] for address in shape.hosts}
        self._after: dict[str, list[HopTiming]] = defaultdict(list)
        self._before: dict[str, list[HopTiming]] = defaultdict(list)
        for hop in shape.hops:
            self._after[hop.sender].append(hop)
            self._before[hop.receiver].append(hop)
        self._count = median_high(hop.steps for hop in shape.hops)
        self._timed = median_high(hop.timed for hop in shape.hops)
        # The hosts ahead of a slow one run freely for a while, so the slowest hop has the collective's pace.
        whole = (hop for hop in shape.hops if 2 * hop.timed > self._timed)
        self._durations = max(hop.durations_ns for hop in whole)
        self._step_ns = self._durations[0]
        self._transfer_ns = median(hop.transfer_ns for hop in shape.hops)
        timed = [host for host in self._hosts.values() if host.lags or host.step_lags]
        # Counting matches steps only in captures of the whole job, and so only if it works for every host.
        by_step = all(host.step_lags for host in timed) and (
            len(timed) > 2 or all(host.is_matched_by_psn for host in timed)
        )
        chosen = ((host.address, host.step_lags if by_step else host.lags) for host in timed)
        # A host that began after the steps were over was late once, or was timed by another clock.
        whole_ns = self._timed * self._step_ns
        self._lags = {address: lags for address, lags in chosen if lags and lags.quartiles_ns[0] <= whole_ns}

    def steps(self) -> Steps:
        culprits = []
        if self._timed >= FEWEST_STEPS:
            groups = self._alike()
            culprits = [each for group in groups for each in self._slow_links(group)]
            late = [each for group in groups for each in self._stragglers(group)]
            culprits = [*(each for each in late if self._outlasts(each.address, culprits)), *culprits]
        codes = {each.address: each.code for each in culprits}
        p50, p90, p99, longest = self._durations
        return Steps(
            shape=self._shape.kind,
            is_whole=self._shape.is_whole,
            count=self._count,
            timed=self._timed,
            bytes=median_high(hop.step_bytes for hop in self._shape.hops),
            duration_ns=Durations(p50=p50, p90=p90, p99=p99, max=longest),
            hosts=[
                Member(
                    address=address,
                    sends_to=[hop.receiver for hop in self._after[address]],
                    lag_ns=self._own_lag(address) if address in self._lags else None,
                    rate_bps=_middle(host.send_rates),
                    receive_rate_bps=_middle(host.receive_rates),
                    accused=codes.get(address),
                )
                for address, host in self._hosts.items()
            ],
            culprits=culprits,
            summary=" ".join(each.summary for each in culprits[:3]) or self._acquittal(),
        )

    def _lag(self, address: str) -> int:
        return self._lags[address].quartiles_ns[1]

    def _own_lag(self, address: str) -> int:
        """Return the lag without the time in which its data queued behind the host's earlier steps."""
        pace_ns = max((hop.durations_ns[0] for hop in self._after[address]), default=self._step_ns)
        return min(self._lag(address), pace_ns)

    def _outlasts(self, address: str, slow_links: list[Culprit]) -> bool:
        """Data piles up before a slow link, so a late host counts only if it sets a slower pace than that."""
        hops = (hop for each in slow_links for hop in self._before[each.address] + self._after[each.address])
        idle_ns = self._lags[address].idle_ns
        return all(hop.transfer_ns < idle_ns and 2 * hop.transfer_ns < self._step_ns for hop in hops)

    def _acquittal(self) -> str:
        if self._timed < FEWEST_STEPS:
            return f"It takes {FEWEST_STEPS} steps to compare its hosts."
        if untimed := len(self._hosts) - len(self._lags):
            return (
                f"No host stands out, but the lag of {untimed:,} of these {len(self._hosts):,} is not known."
                " Give `ibscope fleet` a capture from each host."
            )
        if not any(host.send_rates for host in self._hosts.values()):
            return "No host stands out in lag. The messages are too short to show a slow link."
        return "No host stands out in lag or rate."

    def _alike(self) -> list[list[HostTiming]]:
        """Group the hosts that do the same work. In a tree, that depends on their peers and their peers'."""
        groups: dict[object, list[HostTiming]] = defaultdict(list)
        for address, host in self._hosts.items():
            peers = sorted(len(self._before[hop.receiver]) for hop in self._after[address])
            groups[self._shape.kind == RING or (len(self._before[address]), *peers)].append(host)
        return list(groups.values())

    def _slow_links(self, group: list[HostTiming]) -> Iterator[Culprit]:
        """A slow link caps a host's rate, so even its fastest steps are slower than the others' usual."""
        group = [host for host in group if host.send_rates]
        if len(group) < 2:
            return
        # A slow link slows two hops, so the usual rate is the one that a third of the hosts reach.
        rates = sorted(host.send_rates[1] for host in group)
        usual = rates[-((len(rates) + 2) // 3)]
        slow = {host.address: host for host in group if host.send_rates[2] < _SLOW_SHARE * usual}
        both_ways = {
            address
            for address, host in slow.items()
            if host.receive_rates and host.receive_rates[2] < _SLOW_SHARE * usual
        }
        is_compared = len(group) > 2
        is_steady = all(host.send_rates[0] > _STEADY_SHARE * host.send_rates[2] for host in group)
        for address, host in slow.items() if is_compared or is_steady else ():
            hop = self._after[address][0]
            is_held_back = host.is_held_back or host.paused_ns > _LATE_SHARE * hop.transfer_ns
            is_capped = host.send_rates[1] > _STEADY_SHARE * host.send_rates[2]
            # The host before a slow link must send slowly too, but it receives at full speed.
            if not is_capped or (address not in both_ways and (is_held_back or hop.receiver in both_ways)):
                continue
            others = "the others at" if is_compared else "its peer at"
            words = f"{named(address)} sends at {rate(host.send_rates[1])}, and {others} {rate(usual)}."
            if address in both_ways:
                words += f" It also receives at only {rate(host.receive_rates[1])}."
            elif not self._hosts[hop.receiver].send_rates:
                words += f" The slow link may also be that of {named(hop.receiver)}, which it sends to."
            lost_ns = hop.transfer_ns * (1 - host.send_rates[1] / usual)
            yield Culprit(
                address=address,
                code=SLOW_LINK,
                is_compared=is_compared,
                cost_ns=round(self._count * min(lost_ns, self._step_ns)),
                summary=words,
            )

    def _stragglers(self, group: list[HostTiming]) -> Iterator[Culprit]:
        lags = {host.address: self._lags[host.address] for host in group if host.address in self._lags}
        if len(lags) < 3:
            yield from self._stragglers_by_pace(lags) if self._shape.kind == RING else ()
            return
        usual, upper = (median(each.quartiles_ns[at] for each in lags.values()) for at in (1, 2))
        usual_idle = median(each.idle_ns for each in lags.values())
        # This is the median distance from the usual lag, once the host that is furthest off is left out.
        scatter = median_low(sorted(abs(self._lag(address) - usual) for address in lags)[:-1])
        least, backlog_ns = _LATE_SHARE * self._step_ns, _BACKLOG_SHARE * self._step_ns

        def earliness(peers: Iterable[str]) -> float:
            return max([0, *(usual - self._lag(peer) for peer in peers if peer in lags)])

        for address, own in lags.items():
            # A host that sends early makes the next one look late by as much, and the other way round.
            excess = self._lag(address) - usual - earliness(hop.sender for hop in self._before[address])
            excess -= self._hosts[address].paused_ns
            if not self._hosts[address].send_rates:  # an unseen slow link delays the hosts at both its ends
                beside = {end for hop in self._before[address] + self._after[address] for end in hop[:2]}
                excess -= max([0, *(self._lag(peer) - usual for peer in beside - {address} if peer in lags)])
            # A host that finishes sending before it computes keeps any backlog that chance has given it.
            is_its_own = (
                own.quartiles_ns[0] - usual > (backlog_ns if own.is_self_paced else least)
                or own.idle_ns - usual_idle > least
                or earliness(hop.receiver for hop in self._after[address]) > max(least, excess / 2)
            )
            stands_out = own.quartiles_ns[0] > upper and excess > max(least, _SPREADS * scatter)
            if stands_out and is_its_own and self._is_awaited(address):
                lost_ns = min(excess, max(self._step_ns - self._transfer_ns - usual, 0))
                yield self._straggler(address, lost_ns, f"The others take {duration(usual)}.", True)

    def _is_awaited(self, address: str) -> bool:
        """Whether the two hosts after this one keep to its pace, as they must if they wait for its data."""
        hops = self._after[address][:1]
        for _ in range(2):
            hops += self._after[hops[-1].receiver][:1]
        return all(2 * hop.durations_ns[0] > hops[0].durations_ns[0] for hop in hops)

    def _stragglers_by_pace(self, lags: Mapping[str, Lags]) -> Iterator[Culprit]:
        """Round a ring, a lag and a transfer make one step on average. That bounds the unseen hosts' lags."""
        for address, ((lower, _, upper), _, is_self_paced) in lags.items():
            transfer_ns = min(hop.transfer_ns for hop in self._before[address] + self._after[address])
            usual = max(self._step_ns - transfer_ns, 0)
            excess = lower - usual - self._hosts[address].paused_ns
            least = max(_LATE_SHARE * self._step_ns, upper - lower)
            if excess > (_BACKLOG_SHARE * self._step_ns if is_self_paced else least):
                words = f"The ring's pace leaves its hosts at most {duration(usual)} on average."
                yield self._straggler(address, min(excess, usual), words, False)

    def _straggler(self, address: str, lost_ns: float, others: str, is_compared: bool) -> Culprit:
        lag = duration(self._own_lag(address))
        delay = (
            f"it takes {lag} over each step, while its data piles up"
            if self._lag(address) > 1.5 * self._own_lag(address)
            else f"it sends a step {lag} after it has received the one before"
        )
        return Culprit(
            address=address,
            code=STRAGGLER,
            is_compared=is_compared,
            cost_ns=round(self._count * lost_ns),
            summary=f"{named(address)} holds up the {self._shape.kind}: {delay}. {others}",
        )
