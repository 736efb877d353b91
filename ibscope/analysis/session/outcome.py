"""The flows and findings of a capture, as far as it has been analysed."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.calibration.repair import Calibration
from ibscope.analysis.diagnosis.findings import Diagnosis, Finding
from ibscope.analysis.messages import signs as sign
from ibscope.analysis.messages.frame_values import ABSENT, FrameValues
from ibscope.analysis.session.ledger import Ledger
from ibscope.analysis.tracking.flows import Flow, FlowTable
from ibscope.codes import NUMBERS
from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT


@dataclass(eq=False)
class Outcome:
    diagnosis: Diagnosis
    table: FlowTable
    ledger: Ledger
    mix: Counter[str]  # packets by protocol
    calibration: Calibration
    is_final: bool

    def __post_init__(self) -> None:
        self.count = self.diagnosis.packets
        self.span = self.ledger.first_time, self.ledger.last_time + 1
        # An owner is an index into these: a TCP stream's counts back from the end.
        self._flows = np.concatenate([self.table.of_direction, self.table.of_stream[::-1]])
        self._from_b = np.concatenate([self.table.from_b(), np.zeros(len(self.table.of_stream) + 1, bool)])
        self._side_is_b = np.zeros(len(self.table.of_side), bool)
        for context in self.table.contexts.values():
            ends = map(self.table.tracker.contexts.ends, context.sides)
            self._side_is_b[context.sides] = [sender != context.a for sender, _ in ends]
        self.latencies: FrameValues | None = None  # once a filter has asked for them
        self.evidence: dict[int, list[Finding]] = {}
        for finding in self.diagnosis.findings:
            for frame in finding.frames:
                self.evidence.setdefault(frame, []).append(finding)
        self.evidence_frames = np.array(sorted(self.evidence), np.int64)

    @cached_property
    def flows(self) -> list[Flow]:
        """The flows in order of id. Making 100,000 of them takes about a second."""
        return self.table.flows()

    @cached_property
    def protocols(self) -> dict[int, str]:
        """Each flow's protocol by its id, found without making the flows."""
        known = self.table.tracker.carried.by_flow(self.table.of_direction, self.table.of_stream)
        return {flow: name for flow, name in known.items() if flow}

    def packets_by_protocol(self) -> Counter[str]:
        """Count, for each upper-layer protocol, the packets of the flows that carry it."""
        counts: Counter[str] = Counter()
        if protocols := self.protocols:
            packets, streams = self._packets(), self.table.tracker.streams
            packets[self.table.of_stream[streams.iwarp()]] = streams.totals(streams.iwarp())[:, 0]
            for flow, name in protocols.items():
                counts[name] += int(packets[flow])
        return +counts

    def _packets(self) -> Integers:
        """Return the number of packets by flow id, with 0 for iWARP flows."""
        counts = self.table.tracker.transport.tracks["packets"]
        return np.bincount(self.table.of_direction[:-1], counts, self.table.count + 1)

    def identity(self, flow: int) -> dict[str, Any]:
        return next(self.table.identities(np.array([flow])))

    def most_telling_flow(self) -> int:
        """Return the flow of the worst finding, or else the busiest flow, or 0 if there is none."""
        busiest = int(self._packets().argmax()) or min(self.table.count, 1)
        return next((each.flow for each in self.diagnosis.findings if each.flow), busiest)

    def flows_of(self, entries: RecordTable) -> Integers:
        return self._with_contexts(self._flows[entries["owner"]], entries, self.table.of_side)

    def sides_of(self, entries: RecordTable) -> Mask:
        """Return a mask of the entries that their flow's end b sent."""
        from_b = self._from_b[entries["owner"]] | (entries["signs"] & sign.FROM_SECOND != 0)
        return self._with_contexts(from_b, entries, self._side_is_b)

    def _with_contexts(self, values: NDArray[Any], entries: RecordTable, by_side: Any) -> NDArray[Any]:
        """Give each Ultra Ethernet entry the value of its side."""
        if self.table.contexts:
            rows = np.flatnonzero(entries["signs"] & sign.UET)
            values[rows] = by_side[np.minimum(entries["detail"][rows], len(by_side) - 1)]
        return values

    def entry(self, frame: int) -> RecordTable:
        """Return an array with the frame's ledger entry, or an empty one if it is not analysed yet."""
        return self.ledger.read(frame, frame + (frame <= self.count))

    def flow_of(self, frame: int) -> int:
        return int(self.flows_of(self.entry(frame)).sum())

    def relative_psn(self, entry: np.void) -> int | None:
        """Return the entry's PSN counted from its requester's first, or None if it has no such PSN."""
        owner, opcode, tracker = int(entry["owner"]), OPCODE_TABLE[entry["opcode"]], self.table.tracker
        verb = opcode[slot.OPCODE_VERB]
        if owner <= 0 or opcode[slot.OPCODE_DATAGRAM] or verb in (n.VERB_UNKNOWN, n.VERB_CNP):
            return None
        directions = self.table.directions
        requester = directions["peer"][owner] if verb >= n.VERB_READ_RESPONSE else owner
        sequence = directions["requests"][requester] or directions["responses"][owner]
        return (int(entry["psn"]) - int(tracker.table.sequences["lowest"][sequence])) % PSN_COUNT

    def labelled(self, batch: Batch) -> Batch:
        """Return the batch with the fields of a second pass, as far as they are known."""
        numbers = batch.numbers
        known = numbers[numbers <= self.count]
        flows, findings = np.zeros(len(batch), np.int64), np.zeros(len(batch), object)
        repeats = np.full(len(batch), ABSENT)
        latencies = self.latencies.at(numbers) if self.latencies else repeats.copy()
        if len(known):
            first, stop = int(known[0]), int(known[-1]) + 1
            entries = self.ledger.read(first, stop)
            flows[: len(known)] = self.flows_of(entries)[known - first]
            repeats[np.flatnonzero(entries["signs"][known - first] & sign.REPEAT)] = 1
            near = self.evidence_frames[slice(*np.searchsorted(self.evidence_frames, (first, stop)))]
            for row in np.flatnonzero(np.isin(numbers, near)).tolist():
                findings[row] = sum({1 << NUMBERS[each.code] for each in self.evidence[int(numbers[row])]})
        fields = {"flow": flows, "finding": findings, "repeat": repeats, "message.latency": latencies}
        return replace(batch, hindsight=fields, _cache={})
