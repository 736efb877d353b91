"""Pause and PFC frames, and the traffic that should have stopped for them.

How long a pause lasts depends on the link speed, which may be known only at the end. So every figure is
kept for each speed that is possible: arrays here have a row for each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ibscope import limits
from ibscope.analysis.diagnosis import congestion
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import (
    CERTAIN,
    LIKELY,
    NOTE,
    WARNING,
    Finding,
    Paused,
    as_consequence,
)
from ibscope.analysis.performance import pause_runs
from ibscope.analysis.performance.constants import ALL_PRIORITIES, FRAME, MAC_BITS, PORT, QUANTA
from ibscope.analysis.performance.measurements import Budget, PausedFlow
from ibscope.analysis.performance.meter import STANDARD_SPEEDS, Meter
from ibscope.analysis.performance.pause_clocks import QUANTUM_BITS, Port
from ibscope.analysis.performance.records import PauseRun
from ibscope.analysis.tracking.tables import distinct
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, registry, text
from ibscope.decode.batch import Batch
from ibscope.units import duration, rate, several
from ibscope.wire import numbers as n

_GRACE_NS = 20_000  # for the frames that were on their way already
_FEWEST_OFFENDERS = 3
_STORM_FRAMES, _STORM_NS = 10, 1_000_000
_STALL_FRAMES, _STALL_NS, _STALL_SHARE = 3, 100_000, 0.3
_MOST_PORTS = 1024
_MOST_QUANTA = 0xFFFF
_ROCE_HEADERS = (kinds.BTH, kinds.MRC_BTH)


@dataclass(slots=True)
class _Offences:
    """Of one pair of MACs, while one port's pause held."""

    counts: Any
    frames: list[list[int]]
    packets: int = 0
    first_time: int = 0
    last_time: int = 0


class _Sender(NamedTuple):
    """A batch's RoCE packets with a payload, from one MAC to another."""

    macs: tuple[int, int]
    frames: Any
    times: Any
    priorities: Any


class _Port:
    """The evidence on one source's pauses of one priority."""

    def __init__(self) -> None:
        self.frames: list[int] = []
        self.offences: dict[tuple[int, int], _Offences] = {}

    def watch(
        self, schedule: tuple[Any, Any, Any, Any], macs: tuple[int, int], frames: Any, times: Any
    ) -> None:
        """`schedule` has the frame and end of each pause, and the start and first frame of its run."""
        pause_frames, ends, starts, firsts = schedule
        latest = np.searchsorted(pause_frames, frames) - 1
        offends = (times < ends[:, latest]) & (times > starts[:, latest] + _GRACE_NS)
        if macs not in self.offences:
            self.offences[macs] = _Offences(
                np.zeros(len(ends), np.int64), [[] for _ in ends], 0, int(times[0])
            )
        offences = self.offences[macs]
        offences.counts += offends.sum(axis=1)
        offences.packets, offences.last_time = offences.packets + len(frames), int(times[-1])
        for speed, evidence in enumerate(offences.frames):
            if len(evidence) < limits.EVIDENCE_FRAMES and len(found := np.flatnonzero(offends[speed])):
                evidence += [] if evidence else [int(firsts[speed, latest[found[0]]])]
                evidence += frames[found[: limits.EVIDENCE_FRAMES - len(evidence)]].tolist()


def _number_of(port: Port) -> int:
    return port[1] << MAC_BITS | port[0]


def _paused_ns(run: Any) -> int:
    return int(run["earlier_ns"] + run["end"] - run["last_time"])


def _held_back(
    case: RuleContext, pauser: int, priority: int | None
) -> tuple[Budget, list[PausedFlow]] | None:
    """The sender that a port's pauses cost most, with its paused flows, if they took much of its time."""
    flows = [
        each
        for each in case.performance.paused
        if (each.paused_by, each.priority) == (text.mac(pauser), priority)
    ]
    addresses = {each.address for each in flows}
    stalled = (
        each
        for each in (case.performance.senders if flows else ())
        if each.address in addresses and each.paused_ns >= max(_STALL_NS, _STALL_SHARE * each.span_ns)
    )
    sender = max(stalled, key=lambda each: each.paused_ns, default=None)
    return (sender, [each for each in flows if each.address == sender.address]) if sender else None


def _stall(
    case: RuleContext, pauses: Finding, pauser: int, sender: Budget, flows: list[PausedFlow]
) -> Finding:
    """`pauses` is the finding that only counts the port's pauses."""
    share = sender.paused_ns / sender.span_ns
    summary = f"{pauses.summary} That held {sender.address} back for {share:.0%} of its time."
    victims = [each for each in flows if each.is_victim]
    congested = list(dict.fromkeys(each.receiver for each in flows if not each.is_victim))
    if victims:
        summary += (
            f" The congestion is toward {' and '.join(congested[:2])}. The traffic to"
            f" {' and '.join(list(dict.fromkeys(each.receiver for each in victims))[:2])} is only a"
            " victim: it shares the paused priority."
        )
    elif len(congested) == 1:
        summary += f" It was sending to {congested[0]}."
    is_receiver = case.sends_as(pauser) is not None
    advice = (
        "If that port is the host's own NIC, it cannot pass data on as fast as it comes: check its PCIe"
        " width and speed, NUMA placement, IOMMU and ACS. If it is a router's, follow its pauses onward."
        if is_receiver
        else "Follow the pauses to their origin, a slow receiver or an incast, where senders converge. If"
        " they converge, enable ECN or lower its thresholds, so that they slow down before PFC sets in."
    )
    details = {
        "sender": sender.address,
        "receivers": congested,
        "flows": [each.flow for each in flows],
        "victims": [each.flow for each in victims],
        "from_receiver": is_receiver,
    }
    return replace(
        pauses,
        code="pfc-stall",
        severity=WARNING,
        summary=summary,
        advice=advice,
        stalled_ns=sender.paused_ns,
        details={**pauses.details, **details},
    )


class Pauses:
    def __init__(self, meter: Meter) -> None:
        self.is_assumed = meter.given_speed is None
        self._meter = meter
        self._speeds = np.array([meter.given_speed] if meter.given_speed else STANDARD_SPEEDS)
        self._ports: dict[Port, _Port] = {}
        self._numbers = np.zeros(0, np.int64)  # of the ports, sorted
        self._runs = np.zeros((0, len(self._speeds)), np.dtype(PauseRun))  # a row for each of those
        self._first_pfc = 0

    @property
    def has_pfc(self) -> bool:
        return self._first_pfc > 0

    @property
    def _speed(self) -> int:
        """The row of the link's speed."""
        return int(np.searchsorted(self._speeds, self._meter.link_speed))

    @property
    def link_speed(self) -> int | None:
        return int(self._speeds[self._speed]) if self._ports or not self.is_assumed else None

    @cached_property
    def _durations(self) -> Any:
        """The nanoseconds that a pause lasts, by its quanta and the speed."""
        return (np.arange(_MOST_QUANTA + 1)[:, None] * (QUANTUM_BITS * 1e9) / self._speeds).astype(np.int64)

    def _place(self, port: Port) -> int:
        return int(self._numbers.searchsorted(_number_of(port)))

    def _run(self, port: Port) -> Any:
        """A port's PauseRun at the link's speed."""
        return self._runs[self._place(port), self._speed]

    def observe(self, batch: Batch) -> None:
        if not self._ports and batch.kinds.isdisjoint((kinds.PAUSE, kinds.PFC)):
            return
        requests, first_pfc = pause_runs.read_requests(batch, len(batch))
        self._first_pfc = self._first_pfc or first_pfc
        places = pause_runs.places_among(requests, self._numbers)
        if len(self._ports) < _MOST_PORTS and (places < 0).any():
            self._add_ports(distinct(requests[places < 0, PORT]))
            places = pause_runs.places_among(requests, self._numbers)
        senders = [] if batch.kinds.isdisjoint(_ROCE_HEADERS) else self._senders(batch)
        before = self._runs.copy() if senders else self._runs
        history = np.empty((len(requests), len(self._speeds), 3), np.int64) if senders else None
        pause_runs.advance(self._runs, requests, places, self._durations, history)
        if not senders and places.max(initial=-1) < 0:
            return
        for key, port in self._ports.items():
            lacks_evidence = len(port.frames) < limits.EVIDENCE_FRAMES
            if not (senders or lacks_evidence or self._meter.pauses.has_room(key)):
                continue
            place = self._place(key)
            own = np.flatnonzero(places == place)
            if len(own):
                pauses = requests.take(own, 0)
                self._meter.pauses.add(key, pauses[:, FRAME:])
                if lacks_evidence:
                    port.frames += pauses[pauses[:, QUANTA] > 0, FRAME][: limits.EVIDENCE_FRAMES].tolist()
                    del port.frames[limits.EVIDENCE_FRAMES :]
            if history is not None and port.frames:
                last = np.stack([before[place][name] for name in ("end", "start", "first_frame")], axis=1)
                ends, starts, firsts = np.concatenate([[last], history[own]]).T
                frames = np.append(before[place, 0]["last_frame"], requests[own, FRAME])
                self._watch(key, (frames, ends, starts, firsts), senders)

    def _add_ports(self, numbers: Any) -> None:
        ports = [(each & (1 << MAC_BITS) - 1, each >> MAC_BITS) for each in numbers.tolist()]
        ports.sort(key=lambda port: port[1] != ALL_PRIORITIES)
        ports = ports[: _MOST_PORTS - len(self._ports)]
        self._ports |= {port: _Port() for port in ports}
        added = sorted(map(_number_of, ports))
        places = self._numbers.searchsorted(added)
        self._numbers = np.insert(self._numbers, places, added)
        self._runs = np.insert(self._runs, places, np.zeros((), self._runs.dtype), axis=0)

    def _watch(self, key: Port, schedule: tuple[Any, Any, Any, Any], senders: list[_Sender]) -> None:
        (pauser, priority), port = key, self._ports[key]
        for macs, frames, times, priorities in senders:
            if macs[0] != pauser:
                is_watched = ((priorities == priority) | (priority == ALL_PRIORITIES)) & (
                    frames > port.frames[0]
                )
                if is_watched.any():
                    port.watch(schedule, macs, frames[is_watched], times[is_watched])

    def _macs(self, batch: Batch, rows: Any, offset: int) -> Any:
        starts = batch.facts[rows, slot.ETHERNET]
        return gather.numbers(batch.data, starts, offset, 48).astype(np.int64)

    def _senders(self, batch: Batch) -> list[_Sender]:
        facts, priorities = batch.facts, np.zeros(len(batch), np.int64)
        for name, shift in (("dscp", 3), ("grh.tclass", 5), ("pcp", 0)):
            rows, values = registry.field(name).column(batch)
            priorities[rows] = values >> np.uint64(shift)
        rows = np.flatnonzero(
            (facts[:, slot.CARRIER] >= n.ROCE_V1)
            & (facts[:, slot.PAYLOAD_LENGTH] > 0)
            & (facts[:, slot.ETHERNET] > 0)
            & (batch.times != record.NO_TIME)
        )
        macs = np.stack([self._macs(batch, rows, 48), self._macs(batch, rows, 0)], axis=1)
        order = np.lexsort(macs.T[::-1])
        rows, macs = rows[order], macs[order]
        starts = np.flatnonzero(np.diff(macs, axis=0, prepend=-1).any(axis=1))
        return [
            _Sender(tuple(pair), batch.numbers[own], batch.times[own], priorities[own])
            for pair, own in zip(macs[starts].tolist(), np.split(rows, starts)[1:], strict=True)
        ]

    def totals(self) -> list[Paused]:
        return [
            Paused(
                source=text.mac(source),
                priority=None if priority == ALL_PRIORITIES else priority,
                frames=int(run["pauses"]),
                paused_ns=_paused_ns(run),
                longest_ns=int(run["longest_ns"]),
            )
            for source, priority in sorted(self._ports)
            if (run := self._run((source, priority)))["pauses"]
        ]

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        at = f"at {rate(self._speeds[self._speed])}" + (
            " (assumed; set --link-speed)" if self.is_assumed else ""
        )
        sure = LIKELY if self.is_assumed else CERTAIN
        for (source, priority), port in self._ports.items():
            run = self._run((source, priority))
            if not (count := int(run["pauses"])):
                continue
            who, what = (
                case.port(source),
                "all traffic" if priority == ALL_PRIORITIES else f"priority {priority}",
            )
            tally = at_frames(*port.frames, count=count)
            tally.stalled = _paused_ns(run)
            length, renewals, first, last = (
                int(run[f"longest_{name}"]) for name in ("ns", "frames", "first_frame", "last_frame")
            )
            details = {
                "source": text.mac(source),
                "priority": None if priority == ALL_PRIORITIES else priority,
            }
            paused = (
                f"{who} paused {what} with {several(count, 'frame')}, for {duration(tally.stalled)} in"
                f" all {at}."
            )
            advice = (
                "Short pauses are how a lossless fabric works. If they add up, lower the ECN thresholds"
                " so that senders slow down before PFC sets in."
            )
            plain = finding("congestion", NOTE, None, tally, paused, advice, confidence=sure, details=details)
            held = _held_back(case, source, None if priority == ALL_PRIORITIES else priority)
            stall = _stall(case, plain, source, *held) if held and count >= _STALL_FRAMES else None
            if priority == ALL_PRIORITIES:
                advice = (
                    "Global pause stops every priority, so one slow receiver blocks all traffic on the link."
                    " Switch it off (ethtool -A) and enable PFC for the RDMA priority on both ends."
                )
                yield finding("global-pause", WARNING, None, tally, paused, advice, details=details)
            elif renewals >= _STORM_FRAMES and length >= _STORM_NS:
                tally.frames = [first, last]
                total, longest = duration(tally.stalled), duration(length)
                span = f"{total} without a break"
                if (first, last) != (port.frames[0], run["last_frame"]) and longest != total:
                    span = f"{total} in all, at least {longest} of it without a break,"
                summary = f"{who} held {what} paused for {span} {at}, renewing the pause {renewals:,} times."
                advice = (
                    "The receiver behind that port is not draining: check its NIC and PCIe, or follow the"
                    " pauses upstream to their origin. Enable the switch's PFC watchdog to contain it."
                )
                yield finding(
                    "pfc-storm", WARNING, None, tally, summary, advice, confidence=sure, details=details
                )
                yield from [as_consequence(stall, "pfc-storm")] if stall else ()
            else:
                yield stall or plain
            yield from self._ignored(case, source, port, f"{who} had {what} paused {at}")
        if priorities := {
            priority
            for (_, priority), port in self._ports.items()
            if priority != ALL_PRIORITIES and port.frames
        }:
            yield from congestion.outside_paused(case, priorities, self._first_pfc)

    def _ignored(self, case: RuleContext, pauser: int, port: _Port, during: str) -> Iterator[Finding]:
        is_known = bool(np.isin(pauser, [case.directions["source_mac"], case.directions["destination_mac"]]))
        suspects = {macs: each for macs, each in port.offences.items() if macs[1] == pauser or not is_known}
        guilty = {macs: each for macs, each in suspects.items() if self._is_guilty(each)}
        # A switch's pause comes from a MAC of its own, which does not say which direction it is meant for.
        # So it may be meant for the opposite one, if that obeyed it and carries more than a few replies.
        if not is_known and any(
            macs[::-1] not in guilty and 4 * self._payload(case, macs[::-1]) > self._payload(case, macs)
            for macs in guilty
        ):
            return
        for (source, destination), offences in guilty.items():
            directions = case.directions[case.used]
            senders = case.used[
                (directions["source_mac"] == source) & (directions["destination_mac"] == destination)
            ]
            count = int(offences.counts[self._speed])
            yield finding(
                "pause-ignored",
                WARNING,
                case.flow(int(senders[case.tracks["payload"][senders].argmax()])) if len(senders) else None,
                at_frames(*offences.frames[self._speed], count=count),
                f"{case.port(source)} sent {several(count, 'data packet')} while {during}.",
                "Enable PFC for that priority on the sender, and check that it maps this traffic to it (trust"
                " DSCP or PCP as the switch does).",
                confidence=CERTAIN if is_known and not self.is_assumed else LIKELY,
            )

    def _payload(self, case: RuleContext, macs: tuple[int, ...]) -> int:
        """The bytes that connections carried from one MAC to another."""
        directions = case.directions
        is_between = (directions["source_mac"] == macs[0]) & (directions["destination_mac"] == macs[1])
        return int(case.tracks["payload"][is_between & (directions["source_qp"] < 0)].sum())

    def _is_guilty(self, offences: _Offences) -> bool:
        """Not if a faster link would explain it: one whose pauses end just before the traffic resumes."""
        spacing = (offences.last_time - offences.first_time) / max(offences.packets - 1, 1)
        is_telling = (
            _MOST_QUANTA * QUANTUM_BITS * 1e9 / self._speeds > _GRACE_NS + _FEWEST_OFFENDERS * 2 * spacing
        )
        is_excused = (offences.counts == 0) & is_telling
        return bool(offences.counts[self._speed] >= _FEWEST_OFFENDERS and not is_excused[self._speed :].any())
