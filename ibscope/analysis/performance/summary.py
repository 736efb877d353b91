"""What a finished meter says about a capture's senders, flows and links."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ibscope.analysis.performance.budgets import times_of
from ibscope.analysis.performance.constants import ALL_PRIORITIES, BIN_NS
from ibscope.analysis.performance.measurements import (
    PARTS,
    Balance,
    Budget,
    FlowBudget,
    Incast,
    PausedFlow,
    Peaks,
    RateControl,
    SourcePort,
)
from ibscope.analysis.performance.meter import Meter
from ibscope.analysis.tracking.flows import FlowTable
from ibscope.analysis.tracking.tables import distinct, resized
from ibscope.decode import text
from ibscope.wire import numbers as n

_BUDGET_FIELDS = ("span_ns", *(f"{part}_ns" for part in PARTS))
_SMALLEST_MEAN_PAYLOAD = 128  # below it a direction has only control messages, such as NCCL's
_FEWEST_FREE = 32  # packets that show what rate a sender chooses without CNPs
_QUEUE_FACTOR = 3  # a round trip this many times another's has a queue in it


def _mean(total: int, count: int) -> int | None:
    return total // count if count else None


class Performance:
    """Each list is worked out when it is first asked for. A direction is known by its serial."""

    def __init__(self, meter: Meter, flows: FlowTable, origin_ns: int, duration_ns: int) -> None:
        self.link_speed_bps = meter.link_speed
        self.link_speed_assumed = meter.given_speed is None
        self._origin, self._duration = origin_ns, duration_ns
        self._addresses, self._pauses = list(meter.hosts), meter.pauses
        self._directions, self._flow_of = flows.directions, flows.of_direction
        count, hosts = len(flows.directions), len(meter.hosts)
        self._tracks = flows.tracker.transport.tracks[:count]
        self._accounts, self._paces, self._reactions = (
            table[:count] if len(table) >= count else resized(table, len(table), count)
            for table in map(meter.tables.__getitem__, ("flows", "paces", "reactions"))
        )
        self._hosts, self._fan_ins = meter.tables["hosts"][:hosts], meter.tables["fan_ins"][:hosts]
        self._loads = meter.tables["loads"][: 2 * hosts]

    @cached_property
    def _host_times(self) -> dict[str, Any]:
        return times_of(self._hosts, self.link_speed_bps)

    @cached_property
    def _flow_times(self) -> dict[str, Any]:
        return times_of(self._accounts, self.link_speed_bps)

    def _ends(self, serial: int) -> dict[str, Any]:
        sender, receiver = self._paces["sender"][serial], self._paces["receiver"][serial]
        return {
            "flow": int(self._flow_of[serial]),
            "address": self._addresses[sender],
            "receiver": self._addresses[receiver],
        }

    @cached_property
    def senders(self) -> list[Budget]:
        """The budget of each host that sent more than ACKs and CNPs, in the order of their first packets."""
        rows = np.flatnonzero(self._hosts["packets"])
        return [
            Budget(
                address=self._addresses[row],
                **{name: int(self._host_times[name][row]) for name in _BUDGET_FIELDS},
            )
            for row in rows[np.argsort(self._hosts["first_time"][rows], kind="stable")].tolist()
        ]

    def flow_budget(self, serial: int) -> FlowBudget:
        times: dict[str, Any] = {name: int(self._flow_times[name][serial]) for name in _BUDGET_FIELDS}
        return FlowBudget(**self._ends(serial), **times)

    @cached_property
    def flows(self) -> list[FlowBudget]:
        serials = np.flatnonzero(self._accounts["packets"])
        return list(
            map(self.flow_budget, serials[np.argsort(self._flow_of[serials], kind="stable")].tolist())
        )

    def converging(self) -> Iterator[tuple[Incast, Any, int]]:
        """Yield each incast with its directions and its first frame."""
        accounts = self._accounts
        for row in np.flatnonzero(self._fan_ins["full_windows"] >= 2).tolist():
            fan_in = self._fan_ins[row]
            serials = np.flatnonzero(
                (self._paces["receiver"] == row)
                & (
                    self._tracks["payload"]
                    > _SMALLEST_MEAN_PAYLOAD * (accounts["packets"] - self._tracks["repeats"])
                )
                & (accounts["first_time"] <= fan_in["last_full_time"])
                & (accounts["last_time"] >= fan_in["first_full_time"])
            )
            senders = dict.fromkeys(self._paces["sender"][serials].tolist())
            incast = Incast(
                receiver=self._addresses[row],
                senders=tuple(self._addresses[each] for each in senders),
                flows=tuple(sorted(set(self._flow_of[serials].tolist()))),
                start_ns=int(fan_in["first_full_time"]) - self._origin,
                full_ns=int(fan_in["full_ns"]),
                full_bytes=int(fan_in["full_bytes"]),
                packets=int(accounts["packets"][serials].sum()),
                marks=int(self._reactions["marks"][serials].sum()),
                cnps=int(self._reactions["cnps"][serials].sum()),
            )
            if len(senders) > 1:
                yield incast, serials, int(fan_in["first_full_frame"])

    @cached_property
    def incasts(self) -> list[Incast]:
        return [incast for incast, _, _ in self.converging()]

    def needed_and_taken_ns(self, serials: Any) -> tuple[int, int]:
        """Return how long one link needs for these directions' new packets, and how long they took."""
        accounts = self._accounts[serials]
        ends = accounts["first_time"] + self._flow_times["span_ns"][serials]
        taken = int(ends.max() - accounts["first_time"].min())
        return min(int(8e9 * accounts["new_bytes"].sum() / self.link_speed_bps), taken), taken

    def is_behind_full_link(self, serial: int) -> bool:
        """Whether it shared a link that stayed full, which then set its rate whatever its sender did."""
        if not self._accounts["packets"][serial]:
            return False
        fan_in = self._fan_ins[self._paces["receiver"][serial]]
        return bool(fan_in["full_windows"] >= 2 and fan_in["full_ns"] >= 0.9 * fan_in["shared_ns"])

    def sends_as_much(self, serial: int) -> bool:
        """Whether this direction's receiver sends at least half as much as it receives."""
        row = self._paces["receiver"][serial]
        return bool(2 * self._loads["bytes"][2 * row] >= self._loads["bytes"][2 * row + 1])

    def receiver_notifies(self, serial: int) -> bool:
        """Whether this direction's receiver sends CNPs to anybody."""
        return bool(self._notifiers[self._paces["receiver"][serial]])

    @cached_property
    def _notifiers(self) -> Any:
        return np.bincount(self._paces["receiver"], self._reactions["cnps"])

    def throttled_ns(self, serial: int) -> int:
        """The time that CNPs cost a direction, without what its host spent on other flows meanwhile."""
        account = self._accounts[serial]
        if not account["throttled_ns"] or self.is_behind_full_link(serial):
            return 0
        cost, before = self._flow_times["throttled_ns"][serial], self._reactions["before_bps"][serial]
        free_share = 1 - account["throttled_bytes"] / (account["new_bytes"] + account["repeated_bytes"])
        if before and free_share * account["packets"] >= _FEWEST_FREE and not self._is_shared(serial):
            cost = min(cost, account["throttled_ns"] - 8e9 * account["throttled_bytes"] / before)
        return int(max(min(cost, self._host_times["throttled_ns"][self._paces["sender"][serial]]), 0))

    def _is_shared(self, serial: int) -> bool:
        """Whether it was part of an incast, whose queue changes its rate too."""
        return bool(self._fan_ins["full_windows"][self._paces["receiver"][serial]] >= 2)

    def rate_control_of(self, serial: int) -> RateControl:
        sums = dict(zip(self._reactions.dtype.names, self._reactions[serial].tolist(), strict=True))
        cuts = 0 if sums["cuts"] and self._is_shared(serial) else sums["cuts"]
        return RateControl(
            **self._ends(serial),
            marks=sums["marks"],
            cnps=sums["cnps"],
            cuts=None if self._accounts["packets"][serial] and self._is_shared(serial) else cuts,
            mark_to_cnp_ns=_mean(sums["mark_to_cnp_ns"], sums["answered_marks"]),
            cnp_to_cut_ns=_mean(sums["cnp_to_cut_ns"], cuts),
            recovery_ns=_mean(sums["recovery_ns"], cuts and sums["recoveries"]),
            before_bps=min(sums["before_bps"], self.link_speed_bps) or None,
            lowest_bps=(cuts and sums["lowest_bps"]) or None,
            rate_limited_ns=self.throttled_ns(serial),
        )

    @cached_property
    def rate_control(self) -> list[RateControl]:
        """Of each end of a flow whose packets were marked or drew CNPs."""
        serials = np.flatnonzero(
            (self._reactions["marks"] | self._reactions["cnps"]) * self._accounts["packets"]
        )
        return list(map(self.rate_control_of, serials.tolist()))

    @cached_property
    def paused(self) -> list[PausedFlow]:
        """The longest paused first."""
        serials = np.flatnonzero(self._accounts["paused_ns"])
        if not len(serials):
            return []
        holders = self._pauses.holders(serials, self._directions, self._tracks["marking"])
        serials, holders, ports = serials[holders >= 0], holders[holders >= 0], self._pauses.ports
        victims = self._victims(serials)
        found = [
            PausedFlow(
                **self._ends(serial),
                paused_by=text.mac(ports[holder][0]),
                priority=None if ports[holder][1] == ALL_PRIORITIES else ports[holder][1],
                paused_ns=int(self._accounts["paused_ns"][serial]),
                span_ns=int(self._flow_times["span_ns"][serial]),
                round_trip_ns=_mean(*self._paces[["round_trip_ns", "round_trips"]][serial].tolist()),
                is_victim=serial in victims,
            )
            for serial, holder in zip(serials.tolist(), holders.tolist(), strict=True)
        ]
        return sorted(found, key=lambda each: -each.paused_ns)

    def _victims(self, serials: Any) -> set[int]:
        """Those that show no congestion, while another path from the same sender has CNPs or a queue."""
        paths: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for serial, (sender, receiver) in zip(
            serials.tolist(), self._paces[["sender", "receiver"]][serials].tolist(), strict=True
        ):
            paths[sender][receiver].append(serial)
        victims: set[int] = set()
        for by_receiver in paths.values():
            groups = list(by_receiver.values())
            cnps = [self._reactions["cnps"][each].sum() for each in groups]
            trips = [
                self._paces["round_trip_ns"][each].sum() / max(self._paces["round_trips"][each].sum(), 1)
                for each in groups
            ]
            for group, its_cnps, trip in zip(groups, cnps, trips, strict=True):
                if not its_cnps and (any(cnps) or 0 < _QUEUE_FACTOR * trip <= max(trips)):
                    victims.update(group)
        return victims

    @cached_property
    def peaks(self) -> list[Peaks]:
        """The highest first."""
        found = []
        for row in np.flatnonzero(self._loads["bytes"]).tolist():
            load = dict(zip(self._loads.dtype.names, self._loads[row].tolist(), strict=True))
            is_last = load["bytes_10us"] > load["peak_10us"]  # the last bin was never closed
            start = load["bin_end"] - BIN_NS if is_last else load["peak_time"]
            rates = {
                f"peak_{width}_bps": max(load[f"peak_{width}"], load[f"bytes_{width}"]) * 8 * per_second
                for width, per_second in (("10us", 100_000), ("100us", 10_000), ("1ms", 1000))
            }
            found.append(
                Peaks(
                    address=self._addresses[row // 2],
                    direction="received" if row % 2 else "sent",
                    mean_bps=round(8e9 * load["bytes"] / self._duration) if self._duration else 0,
                    peak_at_ns=max(start - self._origin, 0),
                    **rates,
                )
            )
        return sorted(found, key=lambda each: -each.peak_10us_bps)

    def routes(self, sharing: int = 1) -> Iterator[tuple[Balance, Any]]:
        """Yield the balance and directions of each pair of hosts with at least `sharing` QPs on one port."""
        directions, tracks = self._directions, self._tracks
        serials = np.flatnonzero(
            (directions["carrier"] >= n.ROCE_V2_IPV4)
            & (tracks["payload"] > 0)
            & (directions["source_qp"] < 0)
            & (tracks["is_loose"] == 0)  # MRC takes another port for each packet
            & (self._accounts["packets"] > 0)
        )
        serials = serials[np.lexsort((tracks["port"][serials], directions["route"][serials]))]
        routes, used = directions["route"][serials], tracks["port"][serials]
        _, starts, counts = np.unique(routes, return_index=True, return_counts=True)
        firsts = np.arange(len(serials) - sharing + 1)
        lasts = firsts + sharing - 1
        is_crowded = (routes[firsts] == routes[lasts]) & (used[firsts] == used[lasts])
        chosen = distinct(np.searchsorted(starts, firsts[is_crowded], "right") - 1)
        for start, count in zip(starts[chosen], counts[chosen], strict=True):
            group = serials[start : start + count]
            numbers, members, qps = np.unique(tracks["port"][group], return_inverse=True, return_counts=True)
            sizes = np.bincount(members, tracks["payload"][group]).astype(np.int64)
            order = np.argsort(-sizes, kind="stable")
            ports = zip(numbers[order].tolist(), qps[order].tolist(), sizes[order].tolist(), strict=True)
            ends = self._ends(group[0])
            spread = tuple(SourcePort(port=port, qps=shared, bytes=size) for port, shared, size in ports)
            yield Balance(address=ends["address"], receiver=ends["receiver"], ports=spread), group

    @cached_property
    def balance(self) -> list[Balance]:
        return sorted((each for each, _ in self.routes()), key=lambda each: (each.address, each.receiver))
