"""Packets that a snapshot or a mirror cut short: what that hides, and which snapshot would be enough."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ibscope import limits
from ibscope.analysis.diagnosis.context import RuleContext, finding
from ibscope.analysis.diagnosis.findings import NOTE, POSSIBLE, Finding, Unjudged
from ibscope.analysis.tracking.tallies import Tally
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.layouts import OPCODE_TABLE, SIZES
from ibscope.units import several, size
from ibscope.wire import mad, offsets
from ibscope.wire import numbers as n

_FROM_BTH = 96  # the BTH, a RETH, the 64 bytes by which NCCL's WRITEs are known, and the ICRC
_UP_TO_BTH = 66  # Ethernet with a VLAN tag, IPv6 and UDP
_MPA_START = 20  # the bytes of TCP data that tell iWARP from other TCP
# By management class, the bytes of a MAD that show how a request fared. CM's end with a REQ's service ID.
_MAD_NEEDS = np.full(256, 56)  # the SA's headers, which are the longest
_MAD_NEEDS[[n.CLASS_CM, mad.PERFORMANCE]] = 40, n.MAD_SIZE
_WHOLE_ADVICE = "CRCs, payloads and merged iWARP segments need whole packets (-s 0)."
# A frame whose last header is one of these was cut in something that is known not to lead to RDMA.
_OTHER_TRAFFIC = (
    kinds.DATA,
    kinds.UET,
    kinds.FALCON,
    kinds.PSP,
    kinds.LLDP,
    kinds.IPOIB,
    kinds.ARP,
    kinds.ICMP,
    kinds.ICMPV6,
)
# These rest on what the answers say, or on how many PSNs a READ takes.
_GUESSES = {
    "packet-loss",
    "timeout-retry",
    "needless-retry",
    "never-answered",
    "stopped-answering",
    "mtu-black-hole",
}
_ARTEFACTS = {"capture-drop", "reordering"}


class Cuts:
    def __init__(self) -> None:
        self._rdma = Tally()
        self._early = Tally()  # frames that end before it is clear whether they are RDMA
        self._blind: set[int] = set()  # directions with an AETH, or the RETH of a READ, that is cut
        self._cut_mads = 0  # those whose outcome or port counters are cut off
        self._deepest_bth = 0  # counted from the frame's start

    def observe(self, batch: Batch, owners: Any) -> None:
        """`owners` is 0 for each frame that is of no RDMA flow."""
        facts, table = batch.facts, batch.records.table
        count, rows, headless = gather.cut_among(facts, owners, limits.EVIDENCE_FRAMES)
        if count:
            self._rdma.first = self._rdma.first or int(table[rows[0], record.CAPTURED])
            self._rdma.add(batch.numbers[rows].tolist(), count)
            self._note_depth(batch, rows)
            if kinds.DETH in batch.kinds or len(headless):
                self._cut_mads += _count_cut_mads(batch)
        if len(headless):
            self._observe_early(batch, headless[owners[headless] == 0])
            self._observe_headers(batch, headless[owners[headless] > 0], owners)

    def _note_depth(self, batch: Batch, rows: Any) -> None:
        depths = batch.facts[rows, slot.BTH] - batch.records.table[rows, record.START]
        self._deepest_bth = max(self._deepest_bth, int(depths.max(initial=0)))

    def _observe_early(self, batch: Batch, rows: Any) -> None:
        facts = batch.facts[rows]
        tops = facts[:, slot.TOP]
        is_known = (facts[:, slot.BTH] | facts[:, slot.PROBLEM]) != 0
        is_known |= facts[:, slot.TCP_CAPTURED] >= _MPA_START
        rows = rows[~is_known & (tops < kinds.COUNT) & ~np.isin(tops, _OTHER_TRAFFIC)]
        if len(rows):
            captured = int(batch.records.table[rows, record.CAPTURED].max())
            self._early.first = self._early.first or captured
            self._early.add(batch.numbers[rows[: limits.EVIDENCE_FRAMES]].tolist(), len(rows))
            self._deepest_bth = max(self._deepest_bth, captured + _UP_TO_BTH)

    def _observe_headers(self, batch: Batch, rows: Any, serials: Any) -> None:
        opcodes = np.frombuffer(batch.data, np.uint8)[batch.facts[rows, slot.BTH]]
        entries = OPCODE_TABLE.reshape(-1, slot.OPCODE_WIDTH)[opcodes]
        is_vital = np.isin(entries[:, slot.OPCODE_VERB], (n.VERB_ACKNOWLEDGE, n.VERB_READ))
        self._blind.update(np.unique(serials[rows[is_vital]]).tolist())
        self._note_depth(batch, rows)

    @property
    def early(self) -> int:
        """How many frames end before it is clear whether they are RDMA."""
        return self._early.count

    def _advice(self) -> str:
        enough = -(-(max(self._deepest_bth, _UP_TO_BTH) + _FROM_BTH) // 64) * 64
        if not self._blind and not self._early.count and self._rdma.first >= enough:
            return f"Storage protocols need about 512 bytes (-s 512). {_WHOLE_ADVICE}"
        return (
            f"A snapshot of {enough} bytes (-s {enough}) holds these headers, and the WRITEs by which NCCL is"
            f" known. Storage protocols need about 512 bytes. {_WHOLE_ADVICE}"
        )

    def _blinded(self, case: RuleContext) -> Any:
        """The connected directions between hosts whose answers are cut. Such answers may not be paired."""
        directions, blind = case.directions, sorted(self._blind)
        routes = np.concatenate([directions["route"][blind], directions["route_back"][blind]])
        return np.flatnonzero(case.is_reliable & np.isin(directions["route"], routes))

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        """These are merged into one note. What the cuts hide is added to `case.unjudged`."""
        advice = self._advice() if self._rdma.count or self._early.count else _WHOLE_ADVICE
        better = advice.partition(". ")[0] + "."
        if self._rdma.count:
            summary = (
                f"The capture cut {several(self._rdma.count, 'RDMA packet')} short, first at"
                f" {self._rdma.first} bytes. Their CRCs are unchecked; the headers that fit were analysed."
            )
            yield finding("capture-truncated", NOTE, None, self._rdma, summary, advice)
        if self._blind:
            reason = "The snapshot cuts their ACKs or READ requests, so NAKs and losses do not show."
            case.unjudged.append(
                Unjudged(reason, int(case.tracks["packets"][self._blinded(case)].sum()), better)
            )
        if self._cut_mads:
            reason = "The snapshot cuts these management datagrams, so refusals and counters do not show."
            case.unjudged.append(
                Unjudged(reason, self._cut_mads, "A snapshot of 384 bytes (-s 384) holds them.")
            )
        if self._early.count:
            summary = (
                f"The snapshot ends {several(self._early.count, 'packet')} at {self._early.first} bytes,"
                " before any RDMA header is whole."
            )
            yield finding("capture-truncated", NOTE, None, self._early, summary, advice)
            reason = "The snapshot ends them before it is clear whether they are RDMA."
            case.unjudged.append(Unjudged(reason, self._early.count, better))
        yield from _hidden_fpdus(case)

    def amend(self, case: RuleContext, findings: list[Finding]) -> list[Finding]:
        """Withdraw what was concluded from connections whose answers could not be read."""
        if not self._blind:
            return findings
        flows = set(case.flows.of_direction[self._blinded(case)].tolist())
        return [
            replace(each, severity=NOTE, confidence=POSSIBLE, status=None, caused_by="capture-truncated")
            if each.flow in flows and each.code in _GUESSES
            else each
            for each in findings
            # A retransmission looks like a mirror's copy when the NAK before it cannot be read.
            if each.code != "capture-duplicate" and not (each.flow in flows and each.code in _ARTEFACTS)
        ]


def _count_cut_mads(batch: Batch) -> int:
    rows = np.flatnonzero((batch.facts[:, slot.CUT] != 0) & (batch.facts[:, slot.BTH] != 0))
    bths, table = batch.facts[rows, slot.BTH], batch.records.table[rows]
    opcodes, qps = (
        gather.numbers(batch.data, bths, *bits) for bits in ((0, 8), (8 * offsets.BTH_DESTQP, 24))
    )
    starts = bths + n.BTH_SIZE + SIZES[kinds.DETH]
    captured = table[:, record.START] + table[:, record.CAPTURED] - starts
    needed = _MAD_NEEDS[gather.numbers(batch.data, starts, 8 * offsets.MAD_MGMTCLASS, 8)]
    return int(np.count_nonzero((opcodes == n.UD_SEND_ONLY) & (qps <= 1) & (captured < needed)))


def _hidden_fpdus(case: RuleContext) -> Iterator[Finding]:
    """The note that counts the cut packets takes this one in, so it counts none itself."""
    table = case.tracker.streams
    streams = table.iwarp()
    hidden = table.hidden(streams)
    if hidden.any():
        summary = (
            f"In {several(int(np.count_nonzero(hidden)), 'flow')}, {size(int(hidden.sum()))} of iWARP lost"
            " their headers, as happens when GRO or TSO merges segments. Those messages are neither counted"
            " nor checked."
        )
        yield finding("capture-truncated", NOTE, None, Tally(), summary, _WHOLE_ADVICE)
        case.unjudged.append(
            Unjudged(
                "The snapshot hides iWARP messages inside merged segments, so only their TCP was judged.",
                int(table.totals(streams)[np.flatnonzero(hidden), 0].sum()),
                "Capture whole packets (-s 0).",
                may_hide_fault=False,
            )
        )
