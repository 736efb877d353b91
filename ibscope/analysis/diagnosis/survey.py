"""One pass over a capture that gathers every fact, and then asks the rules."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ibscope.analysis.calibration.repair import Calibration
from ibscope.analysis.diagnosis import (
    bottlenecks,
    congestion,
    delivery,
    initial_psn,
    iwarp,
    order_and_time,
    path_mtu,
    quality,
    refusals,
    roce_versions,
    setups,
    stragglers,
    undeliverable,
)
from ibscope.analysis.diagnosis.consequences import with_roots_first
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.contrast import with_contrasts
from ibscope.analysis.diagnosis.damage import Damage
from ibscope.analysis.diagnosis.episodes.explainer import Explainer
from ibscope.analysis.diagnosis.episodes.verdicts import Verdicts
from ibscope.analysis.diagnosis.findings import Diagnosis, Finding, Unjudged, merged, rank
from ibscope.analysis.diagnosis.link_credits import LinkCredits
from ibscope.analysis.diagnosis.logs import Mention, named_flows
from ibscope.analysis.diagnosis.observers import Observers
from ibscope.analysis.diagnosis.pauses import Pauses
from ibscope.analysis.diagnosis.smb_interfaces import SmbInterfaces
from ibscope.analysis.diagnosis.surroundings import Surroundings
from ibscope.analysis.diagnosis.timetable import Timetable
from ibscope.analysis.diagnosis.verdict import summed
from ibscope.analysis.diagnosis.wrappers import Wrappers
from ibscope.analysis.performance.collectives import tables as steps_tables
from ibscope.analysis.performance.collectives.comparison import collectives
from ibscope.analysis.performance.collectives.message_log import MessageLog
from ibscope.analysis.performance.collectives.timing import Timings, timings
from ibscope.analysis.performance.meter import Meter
from ibscope.analysis.performance.summary import Performance
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.cm_waits import Waits
from ibscope.analysis.tracking.flows import FlowTable
from ibscope.analysis.tracking.tables import joined
from ibscope.analysis.tracking.tallies import Tallies
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch
from ibscope.wire import numbers as n

# Packets that belong to the fabric but to no flow.
_FLOWLESS = {
    kinds.OPA_9B,
    kinds.OPA_16B,
    kinds.LRH,
    kinds.FLOW_CONTROL,
    kinds.IPOIB,
    kinds.COOKED,
    kinds.COOKED_2,
}


class Survey:
    """Takes a capture's batches in order, and then `finish`. `on_steps` gets steps once they are followed."""

    verdicts: Verdicts  # why each requester retried, once the survey is finished
    is_sampled: bool  # likewise, whether the capture has only a small part of the packets
    timings: Timings  # likewise, the steps of its hosts, for comparing with other captures

    def __init__(
        self,
        link_speed: int | None = None,
        on_steps: Callable[[Any], None] | None = None,
        is_itemised: bool = False,
        is_one_of_many: bool = False,
    ) -> None:
        self.unjudged: list[Unjudged] = []  # whatever feeds the survey may add to it before `finish`
        self.calibration = Calibration()  # whatever feeds the survey sets it before `finish`
        self._observers = Observers(is_itemised)
        self._on_steps = on_steps
        self._tallies = Tallies()
        self._events: list[Any] = []
        self._explainer = Explainer()
        self._tracker = Tracker(self._on_block, self._explainer.explain)
        self._damage = Damage()
        self._cm_waits = Waits()
        self._surroundings = Surroundings()
        self._smb = SmbInterfaces()
        self._meter = Meter(link_speed)
        self._pauses = Pauses(self._meter)
        self._credits = LinkCredits()
        self._wrappers = Wrappers()
        self._timetable = Timetable()
        self._messages = MessageLog(is_eager=is_one_of_many)
        self._packets = self._flowless = self._ipoib = self._unknown_opcodes = 0
        self._undecoded: Counter[str] = Counter()
        self._origin = self._end = record.NO_TIME

    def _on_block(self, steps: Any, events: Any) -> None:
        self._events.append(events)
        self._explainer.note_damage(events)
        if sum(map(len, self._events)) >= state.EVENT_ROWS:  # summing costs much the same for few as for many
            self._sum_events()
        self._meter.follow(steps, self._tracker)
        self._messages.follow(steps, self._tracker.table.directions[: self._tracker.table.count])
        self._unknown_opcodes += quality.unknown_opcodes(steps)
        for observer in self._observers:
            observer.follow(steps, self._tracker.followed_peers)
        if self._on_steps:
            self._on_steps(steps)

    def _sum_events(self) -> None:
        if self._events:
            self._tallies.add_events(joined(self._events))
            self._events.clear()

    def observe(self, batch: Batch, selected: Any = None) -> tuple[Any, Any]:
        """Returns each frame's direction, and its flags for bad CRCs. Only the `selected` are measured."""
        damage = self._damage.flags(batch)
        self._observers.preview(batch)
        self._pauses.observe(batch)  # the meter needs them before the steps that they held back
        serials = self._tracker.track(batch, selected, damage)
        self._observers.observe(batch, serials, damage)
        self._damage.observe(batch, serials, damage)
        self._cm_waits.observe(batch, serials)
        self._surroundings.observe(batch)
        self._smb.observe(batch)
        self._credits.observe(batch)
        self._wrappers.observe(batch, serials)
        self._timetable.observe(batch)
        self._packets += len(batch)
        self._undecoded += quality.undecoded(batch)
        self._origin, self._end = batch.records.place.origin_ns, max(self._end, int(batch.times[-1]))
        if batch.problems or batch.kinds & _FLOWLESS:
            self._count_flowless(batch, serials)
        return serials, damage

    def _count_flowless(self, batch: Batch, serials: Any) -> None:
        is_fabric = (batch.facts[:, slot.LRH] | batch.facts[:, slot.CARRIER]) != 0
        is_fabric[registry.field("flowcontrol").rows(batch)] = True
        is_ipoib = np.zeros(len(batch), bool)
        rows, hardware = registry.field("sll.hatype").column(batch)
        is_ipoib[registry.field("ipoib").rows(batch)] = is_ipoib[rows[hardware == n.ARP_INFINIBAND]] = True
        self._ipoib += int(is_ipoib.sum())
        self._flowless += int(
            ((is_fabric | is_ipoib) & (serials == 0) & (batch.facts[:, slot.TCP_NOTE] == 0)).sum()
        )

    def so_far(self) -> tuple[Diagnosis, FlowTable]:
        """What `finish` would give now. This survey goes on unchanged."""
        memo = self._tracker.prepare_copy()
        self._meter.wait()
        return copy.deepcopy(self, memo).finish()

    @property
    def connections(self) -> int:
        """Roughly how many connections it has met, which is what its memory grows with."""
        tracker = self._tracker
        return (tracker.table.count + tracker.contexts.sides.count) // 2 + len(tracker.iwarp.streams)

    def switch_drops(self) -> Iterator[Finding]:
        """A finding for each port and reason that sFlow has reported so far."""
        return self._wrappers.switch_drops()

    @property
    def tallies(self) -> Tallies:
        return self._tallies

    def finish(
        self, damage: str | None = None, log: set[Mention] | None = None
    ) -> tuple[Diagnosis, FlowTable]:
        """`damage` says why the capture could not be read to its end."""
        self._tracker.finish()
        self._meter.wait()
        self._sum_events()
        flows = FlowTable(self._tracker)
        case = RuleContext(
            flows, self._tallies, self._observers, self._end, self._explainer, self._pauses.has_pfc
        )
        case.surroundings = self._surroundings
        duration = max(self._end - self._origin, 0)
        case.performance = Performance(self._meter, flows, self._origin, duration)
        self.verdicts, case.quality = case.verdicts, quality.Quality(case, self._wrappers.is_sampled)
        self.is_sampled = case.quality.is_sampled
        if packets := int(case.tracks["packets"][case.directions["opcode"] >> 5 == n.TRANSPORT_RD].sum()):
            reason = "They use the DC or RD transport, whose delivery ibscope does not follow."
            case.unjudged.append(
                Unjudged(
                    reason, packets, "Run the job over RC (UCX_TLS=rc), or read the adapters' retry counters."
                )
            )
        if self._unknown_opcodes:
            case.unjudged.append(Unjudged("Their opcodes are unknown to ibscope.", self._unknown_opcodes))
        streams = self._tracker.streams
        rdma_packets = (
            int(case.tracks["packets"].sum() + streams.totals(streams.iwarp())[:, 0].sum()) + self._flowless
        )
        rdma_packets += self._tracker.contexts.counts()["packets"]
        found = list(with_roots_first([*initial_psn.roots(case), *path_mtu.roots(case)], self._by_rule(case)))
        paused_ns = max((each.paused_ns for each in self._pauses.totals()), default=0)
        self.timings = (
            Timings([], [])
            if self.is_sampled
            else timings(self._messages, case.directions, case.tracks, paused_ns)
        )
        timed = collectives([self.timings])
        found += stragglers.findings(timed, self.timings)
        found += (each for observer in self._observers for each in observer.findings(case))
        for observer in self._observers:
            found = observer.amend(found)
        found = bottlenecks.with_story(case, self._damage.amend(case, found))
        found += (
            []
            if rdma_packets or (damage and not self._packets) or 4 * self._damage.cuts.early > self._packets
            else [quality.no_rdma(self._packets, self._undecoded)]
        )
        found = self._wrappers.amend(found)
        case.unjudged.extend(self._wrappers.unjudged())
        found = undeliverable.before_no_rdma([self._smb.explain(each) for each in found])
        found += [quality.damaged(damage, self._packets)] if damage else []
        found = order_and_time.with_doubts(found, self.calibration, self._packets, case.tracks["naks"].any())
        found = merged([*found, *order_and_time.notes(self.calibration)])
        case.unjudged.extend(order_and_time.unjudged(self.calibration))
        named = None if log is None else named_flows(flows, log)
        ids = np.array(sorted({finding.flow for finding in found if finding.flow}), np.int64)
        connections = {each["id"]: f"{each['a']} ↔ {each['b']}" for each in flows.identities(ids)}
        pauses = [
            replace(each, sends_as=case.sends_as(int(each.source.replace(":", ""), 16)))
            for each in self._pauses.totals()
        ]
        hosts = {each.source: each.sends_as for each in pauses if each.sends_as}
        seconds = self._timetable.seconds_of([min(each.frames, default=0) for each in found])
        found = [
            replace(
                each,
                connection=connections.get(each.flow),
                named_in_log=each.flow in (named or ()),
                # A flow's waits can overlap, as those of its outstanding commands do.
                stalled_ns=min(each.stalled_ns, duration) if each.flow else each.stalled_ns,
                unix_time=second,
                details={**each.details, "sends_as": host}
                if (host := hosts.get(each.details.get("source", "")))
                else each.details,
            )
            for each, second in zip(found, seconds, strict=True)
        ]
        diagnosis = Diagnosis(
            findings=sorted(bottlenecks.behind_slow_links(found), key=rank),
            packets=self._packets,
            rdma_packets=rdma_packets,
            ipoib_packets=self._ipoib,
            flows=flows.count,
            duration_ns=duration,
            ect=int(case.tracks["ect"].sum()),
            ce=int(case.tracks["marked"].sum()),
            cnps=int(case.tracks["notifications"].sum()),
            pauses=pauses,
            link_speed_bps=self._pauses.link_speed,
            link_speed_assumed=self._pauses.is_assumed,
            log_flows=None if named is None else sorted(named),
            reports=[report for observer in self._observers if (report := observer.report(case))],
            steps=timed[0] if timed else None,
            other_steps=timed[1:],
            performance=case.performance,
            unjudged=summed([*self.unjudged, *case.unjudged]),
        )
        diagnosis.reports.extend([steps_tables.report(timed)] if timed else [])
        return order_and_time.with_file_numbers(diagnosis, self.calibration), flows

    def _by_rule(self, case: RuleContext) -> Iterator[Finding]:
        capture = case.quality
        damage, refused = list(self._damage.findings(case)), list(refusals.findings(case))
        yield from (*capture.findings(), *damage, *refused)
        yield from with_contrasts(case.verdicts.findings(), case)
        yield from undeliverable.findings(case)
        yield from undeliverable.addressless_offers(case)
        yield from delivery.findings(case)
        yield from roce_versions.findings(case)
        yield from setups.findings(
            case, self._cm_waits, {each.flow for each in refused if each.code == "qkey-mismatch"}
        )
        yield from congestion.findings(case, capture.is_sampled)
        yield from self._pauses.findings(case)
        yield from self._credits.findings()
        yield from iwarp.findings(case, {each.flow for each in damage if each.code == "mpa-bad-crc"})
