"""Pause and PFC frames, and the traffic that should have stopped for them.

How long a pause lasts depends on the link speed, which may be known only at the end. So every figure is
kept for each speed that is possible: arrays here have a row for each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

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
from ibscope.analysis.performance.measurements import Budget, PausedFlow
from ibscope.analysis.performance.meter import STANDARD_SPEEDS, Meter
from ibscope.analysis.performance.pause_clocks import ALL_PRIORITIES, QUANTUM_BITS
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_columns
from ibscope.units import duration, rate, several
from ibscope.wire import numbers as n

_GRACE_NS = 20_000  # for the frames that were on their way already
_FEWEST_OFFENDERS = 3
_STORM_FRAMES, _STORM_NS = 10, 1_000_000
_STALL_FRAMES, _STALL_NS, _STALL_SHARE = 3, 100_000, 0.3
_MOST_PORTS = 1024


@dataclass(slots=True)
class _Offences:
    """Of one pair of MACs, while one port's pause held."""

    counts: Any
    frames: list[list[int]]
    packets: int = 0
    first_time: int = 0
    last_time: int = 0


class _Port:
    """One source's pauses on one priority. A run is a stretch in which each is renewed before it ends."""

    def __init__(self, speeds: Any) -> None:
        self._speeds = speeds
        self.count = 0
        self.frames: list[int] = []
        self.offences: dict[tuple[int, int], _Offences] = {}
        self.last_time = self._frame = 0
        self._end, self._run_start, self._run_frame, self._run_count, self._closed = np.zeros(
            (5, len(speeds)), np.int64
        )
        # Of the longest run: its length, its frames' count, its first and its last.
        self.longest = np.zeros((4, len(speeds)), np.int64)

    @property
    def paused(self) -> Any:
        return self._closed + self._end - self.last_time

    def is_one_run(self, first: int, last: int) -> bool:
        """Whether the run between these frames has all of the pauses."""
        return first == self.frames[0] and last == self._frame

    def extend(self, frames: Any, times: Any, quanta: Any) -> tuple[Any, Any, Any, Any]:
        """Takes a batch's pauses. Gives each one's frame and end, and its run's; first the one before."""
        self.count += int(np.count_nonzero(quanta))
        self.frames = [*self.frames, *frames[quanta > 0][: limits.EVIDENCE_FRAMES].tolist()][
            : limits.EVIDENCE_FRAMES
        ]
        ends = np.column_stack(
            [self._end, times + (quanta * (QUANTUM_BITS * 1e9) / self._speeds[:, None]).astype(np.int64)]
        )
        frames, times = np.append(self._frame, frames), np.append(self.last_time, times)
        self._closed += np.maximum(np.minimum(ends[:, :-1], times[1:]) - times[:-1], 0).sum(axis=1)
        positions = np.arange(len(times))
        opens = np.column_stack(
            [np.zeros(len(ends), bool), (times[1:] > ends[:, :-1]) | (ends[:, :-1] == times[:-1])]
        )
        opener = np.maximum.accumulate(opens * positions, axis=1)
        starts = np.where(opener, times[opener], self._run_start[:, None])
        firsts = np.where(opener, frames[opener], self._run_frame[:, None])
        counts = positions - opener + np.where(opener, 1, self._run_count[:, None])
        lengths = times - starts  # up to the last renewal: what follows may be cut short by the next frame
        runs = np.stack([lengths, counts, firsts, np.broadcast_to(frames, lengths.shape)])
        best = runs[:, np.arange(len(ends)), lengths.argmax(axis=1)]
        self.longest = np.where(best[0] > self.longest[0], best, self.longest)
        self.last_time, self._frame, self._end = int(times[-1]), int(frames[-1]), ends[:, -1]
        self._run_start, self._run_frame, self._run_count = starts[:, -1], firsts[:, -1], counts[:, -1]
        return frames, ends, starts, firsts

    def watch(
        self, schedule: tuple[Any, Any, Any, Any], macs: tuple[int, int], frames: Any, times: Any
    ) -> None:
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
        self._ports: dict[tuple[int, int], _Port] = {}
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

    def observe(self, batch: Batch) -> None:
        requests = dict(self._requests(batch)) if batch.kinds & {kinds.PAUSE, kinds.PFC} else {}
        for key in requests:
            if key not in self._ports and len(self._ports) < _MOST_PORTS:
                self._ports[key] = _Port(self._speeds)
        if not self._ports:
            return
        rows, priorities, sources, destinations = self._data(batch)
        for (pauser, priority), port in self._ports.items():
            pauses, quanta = requests.get((pauser, priority), (rows[:0], rows[:0]))
            if len(pauses):
                self._meter.pauses.add((pauser, priority), batch.numbers[pauses], batch.times[pauses], quanta)
            schedule = port.extend(batch.numbers[pauses], batch.times[pauses], quanta)
            is_watched = (
                (sources != pauser)
                & ((priorities == priority) | (priority == ALL_PRIORITIES))
                & (batch.numbers[rows] > next(iter(port.frames), 1 << 62))
            )
            for macs in np.unique(np.stack([sources, destinations], axis=1)[is_watched], axis=0).tolist():
                chosen = rows[is_watched & (sources == macs[0]) & (destinations == macs[1])]
                port.watch(schedule, (macs[0], macs[1]), batch.numbers[chosen], batch.times[chosen])

    def _requests(self, batch: Batch) -> Iterator[tuple[tuple[int, int], tuple[Any, Any]]]:
        """For each source and priority: the rows of its pause frames, and their quanta."""
        found, [quanta] = read_columns(batch, kinds.PAUSE, "quanta")
        groups = [(ALL_PRIORITIES, batch.spans[found, slot.ROW], quanta)]
        found, [enabled, *by_priority] = read_columns(
            batch, kinds.PFC, "enable " + " ".join(f"quanta{each}" for each in range(8))
        )
        for priority, quanta in enumerate(by_priority):
            chosen = enabled >> np.uint64(priority) & np.uint64(1) != 0
            groups.append((priority, batch.spans[found[chosen], slot.ROW], quanta[chosen]))
        if len(found):
            self._first_pfc = self._first_pfc or int(batch.numbers[batch.spans[found[0], slot.ROW]])
        for priority, rows, quanta in groups:
            sources = self._senders(batch, rows)
            for source in np.unique(sources).tolist():
                yield (
                    (source, priority),
                    (rows[sources == source], quanta[sources == source].astype(np.int64)),
                )

    def _senders(self, batch: Batch, rows: Any) -> Any:
        """Of frames with no address but their link's, which may be in a cooked header."""
        facts = batch.facts[rows]
        macs = gather.numbers(batch.data, facts[:, slot.SOURCE], 0, 48)
        return np.where(facts[:, slot.ADDRESS] == slot.MAC, macs, 0).astype(np.int64)

    def _macs(self, batch: Batch, rows: Any, offset: int) -> Any:
        starts = batch.facts[rows, slot.ETHERNET]
        return gather.numbers(batch.data, starts, offset, 48).astype(np.int64)

    def _data(self, batch: Batch) -> tuple[Any, Any, Any, Any]:
        """The RoCE packets with a payload: their rows, priorities and MACs."""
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
        return rows, priorities[rows], self._macs(batch, rows, 48), self._macs(batch, rows, 0)

    def totals(self) -> list[Paused]:
        return [
            Paused(
                source=text.mac(source),
                priority=None if priority == ALL_PRIORITIES else priority,
                frames=port.count,
                paused_ns=int(port.paused[self._speed]),
                longest_ns=int(port.longest[0, self._speed]),
            )
            for (source, priority), port in sorted(self._ports.items())
            if port.count
        ]

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        at = f"at {rate(self._speeds[self._speed])}" + (
            " (assumed; set --link-speed)" if self.is_assumed else ""
        )
        sure = LIKELY if self.is_assumed else CERTAIN
        for (source, priority), port in self._ports.items():
            if not port.count:
                continue
            who, what = (
                case.port(source),
                "all traffic" if priority == ALL_PRIORITIES else f"priority {priority}",
            )
            tally = at_frames(*port.frames, count=port.count)
            tally.stalled = int(port.paused[self._speed])
            length, renewals, first, last = port.longest[:, self._speed].tolist()
            details = {
                "source": text.mac(source),
                "priority": None if priority == ALL_PRIORITIES else priority,
            }
            paused = (
                f"{who} paused {what} with {several(port.count, 'frame')}, for {duration(tally.stalled)} in"
                f" all {at}."
            )
            advice = (
                "Short pauses are how a lossless fabric works. If they add up, lower the ECN thresholds"
                " so that senders slow down before PFC sets in."
            )
            plain = finding("congestion", NOTE, None, tally, paused, advice, confidence=sure, details=details)
            held = _held_back(case, source, None if priority == ALL_PRIORITIES else priority)
            stall = _stall(case, plain, source, *held) if held and port.count >= _STALL_FRAMES else None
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
                if not port.is_one_run(first, last) and longest != total:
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
            if priority != ALL_PRIORITIES and port.count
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
        is_telling = 0xFFFF * QUANTUM_BITS * 1e9 / self._speeds > _GRACE_NS + _FEWEST_OFFENDERS * 2 * spacing
        is_excused = (offences.counts == 0) & is_telling
        return bool(offences.counts[self._speed] >= _FEWEST_OFFENDERS and not is_excused[self._speed :].any())
