"""Packets that are wrong in themselves: bad checksums and malformed headers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ibscope import limits
from ibscope.analysis.diagnosis import icrc_mistakes
from ibscope.analysis.diagnosis.causes.damaged import AlwaysDamaged, Damaged
from ibscope.analysis.diagnosis.context import RuleContext, finding
from ibscope.analysis.diagnosis.cuts import Cuts
from ibscope.analysis.diagnosis.findings import (
    ERROR,
    FLUSHED,
    LIKELY,
    NOTE,
    RETRY_EXCEEDED,
    WARNING,
    Finding,
    as_consequence,
)
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tallies, Tally
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.computed import PROBLEMS
from ibscope.units import several
from ibscope.wire import numbers as n

_MOST_EXPLAINED = 200  # trying every IP ID takes milliseconds


def bad_crcs(batch: Batch) -> Any:
    """Each frame's flags, for the tracker."""
    flags = np.zeros(len(batch), np.uint8)
    if kinds.ICRC in batch.kinds:
        flags[gather.icrc_statuses(batch.data, batch.facts) == slot.BAD] = state.CORRUPT
    if kinds.VCRC in batch.kinds:
        flags[gather.vcrc_statuses(batch.data, batch.facts) == slot.BAD] |= state.BAD_VCRC
    return flags


class Damage:
    """A tally's owner is a direction, or minus a TCP stream minus 1, or 0 for neither."""

    def __init__(self) -> None:
        self._tallies = Tallies()
        self.cuts = Cuts()
        self._has_sound_icrc = False
        self._rewritten = Tally()  # packets whose ICRC fails because the mirror changed their source port
        self._samples: dict[int, icrc_mistakes.Sample] = {}
        self._in_erf = False

    def flags(self, batch: Batch) -> Any:
        """Each frame's flags for bad CRCs, without those that only a mirror's new source port explains.

        The mirror is to blame if no ICRC was ever right, and yet requests are answered.
        """
        flags = bad_crcs(batch)
        if self._has_sound_icrc or kinds.ICRC not in batch.kinds:
            return flags
        self._has_sound_icrc = bool((gather.icrc_statuses(batch.data, batch.facts) == slot.GOOD).any())
        rows = np.flatnonzero(flags & state.CORRUPT)
        if self._has_sound_icrc or not len(rows):
            return flags
        if self._rewritten.count or (
            kinds.AETH in batch.kinds
            and len(rows) > 1
            and all(icrc_mistakes.has_new_source_port(_sample(batch, row)) for row in rows[[0, -1]])
        ):
            self._rewritten.add(batch.numbers[rows[: limits.EVIDENCE_FRAMES]].tolist(), len(rows))
            flags[rows] ^= state.CORRUPT
        return flags

    def observe(self, batch: Batch, serials: Any, flags: Any) -> None:
        facts, corrupt = batch.facts, np.flatnonzero(flags & state.CORRUPT)
        rows: Any
        self._in_erf |= kinds.ERF in batch.kinds
        owners = (
            np.where(facts[:, slot.TCP_NOTE], -1 - facts[:, slot.TCP_STREAM], serials)
            if batch.has_tcp
            else serials
        )
        if len(corrupt):
            self._keep_samples(batch, serials, corrupt)
        if kinds.VCRC in batch.kinds:
            rows = np.flatnonzero(flags & state.BAD_VCRC)
            self._add("vcrc", batch, rows, owners, np.isin(rows, corrupt))
        if kinds.MPA_CRC in batch.kinds:
            rows = gather.rows_noting(batch.spans, kinds.MPA_CRC, slot.BAD)
            self._add("mpa", batch, rows, owners, np.zeros(len(rows), np.int64))
        if batch.problems:
            problems = facts[:, slot.PROBLEM]
            is_rdma = (facts[:, slot.CARRIER] | facts[:, slot.LRH] | owners) != 0
            is_rdma &= (problems != slot.BAD_UPPER_LAYER) | (flags == 0)  # a bad CRC explains that
            rows = np.flatnonzero(is_rdma & (problems > 0) & (problems <= slot.LAST_MALFORMED))
            self._add("malformed", batch, rows, owners, problems[rows])
        self.cuts.observe(batch, owners)

    def _add(self, kind: str, batch: Batch, rows: Any, owners: Any, details: Any) -> None:
        for owner, detail, frame in zip(
            owners[rows].tolist(), details.tolist(), batch.numbers[rows].tolist(), strict=True
        ):
            self._tallies.tally(kind, owner, detail).add((frame,))

    def _keep_samples(self, batch: Batch, serials: Any, corrupt: Any) -> None:
        for row in corrupt[np.sort(np.unique(serials[corrupt], return_index=True)[1])].tolist():
            if serials[row] not in self._samples and len(self._samples) < _MOST_EXPLAINED:
                self._samples[int(serials[row])] = _sample(batch, row)

    def amend(self, case: RuleContext, findings: list[Finding]) -> list[Finding]:
        """Withdraw what was concluded from bytes that the capture cut off or changed."""
        if any(each.code == "bad-icrc" and each.advice == _MIRROR_ADVICE for each in findings):
            findings = [each for each in findings if each.code != "low-entropy"]
        return self.cuts.amend(case, findings)

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        def flow(owner: int) -> int | None:
            return case.flow(owner) if owner >= 0 else int(case.flows.of_stream[-1 - owner]) or None

        yield from self.cuts.findings(case)
        rewritten = self._rewritten.copy()
        for serial, tally in case.tallies.totals(state.BAD_ICRC).items():
            if self._is_rewritten_by_mirror(case, serial):
                rewritten.add(tally.frames, tally.count)
            else:
                yield self._bad_icrc(case, serial, tally)
        if rewritten.count:
            summary = (
                f"The ICRCs of {several(rewritten.count, 'packet')} fit another UDP source port. The"
                " connections work, so the mirror changed the port in its copies only."
            )
            yield finding("bad-icrc", NOTE, None, rewritten, summary, _MIRROR_ADVICE, confidence=LIKELY)
        for owner, by_icrc in self._tallies.of("vcrc").items():
            for with_icrc, tally in by_icrc.items():
                is_alone = owner > 0 and owner not in case.tallies.of(state.BAD_ICRC)
                is_fatal = is_alone and _add_recovery(case, owner, tally)[1]
                found = finding(
                    "bad-vcrc",
                    ERROR if is_fatal else WARNING,
                    flow(owner),
                    tally,
                    f"{several(tally.count, 'packet')} failed the variant CRC, which each link computes anew,"
                    " so the damage happened on the last link before the capture point."
                    + " The retries go unanswered."
                    * is_fatal,
                    "Check that link's cable and its symbol and receive error counters (perfquery).",
                    status=RETRY_EXCEEDED if is_fatal else None,
                )
                if with_icrc:
                    yield as_consequence(found, "bad-icrc")
                elif owner > 0 and self._is_artefact(case, owner, tally):
                    yield replace(
                        found, severity=NOTE, summary=_ARTEFACT, advice=_ARTEFACT_ADVICE, confidence=LIKELY
                    )
                else:
                    yield found
        refused = case.tracker.iwarp.tallies.totals(state.CORRUPTION)
        for owner, tally in self._tallies.totals("mpa").items():
            if resent := refused.get(-1 - owner):
                tally.count -= resent.count
                tally.frames = [frame for frame in tally.frames if frame not in resent.frames]
            if tally.count <= 0:
                continue
            yield finding(
                "mpa-bad-crc",
                ERROR,
                flow(owner),
                tally,
                f"{several(tally.count, 'FPDU')} failed the CRC that the ends agreed on. The receiver ends"
                " the connection for that.",
                "TCP's checksum let it through, so suspect the sender, or a middlebox. If all fail, the"
                " sender ignores the CRC or marker option; software iWARP also does this when a buffer"
                " changes while it is sent.",
                status=FLUSHED,
            )
        bad_crcs = set(self._tallies.of("mpa")) | set(case.tallies.of(state.BAD_ICRC))
        for owner, by_problem in self._tallies.of("malformed").items():
            for problem, tally in by_problem.items():
                found = finding(
                    "malformed",
                    WARNING,
                    flow(owner),
                    tally,
                    f"In {several(tally.count, 'packet')}, {PROBLEMS[problem]}.",
                    "A receiver drops such packets or ends the connection. `ibscope read -V -Y malformed`"
                    " shows their fields.",
                )
                if owner < 0 and owner in bad_crcs:
                    found = as_consequence(found, "mpa-bad-crc")
                elif problem == slot.LENGTHS_DISAGREE and owner in bad_crcs and self._trimmed_bytes(owner):
                    found = as_consequence(found, "bad-icrc")
                yield found

    def _trimmed_bytes(self, serial: int) -> int:
        """Return what was cut from a direction's first packet with a bad ICRC."""
        return icrc_mistakes.trimmed_bytes(self._samples[serial]) if serial in self._samples else 0

    def _is_rewritten_by_mirror(self, case: RuleContext, serial: int) -> bool:
        """For the packets that came before the first answer, or whose answers the capture lacks."""
        is_working = self._rewritten.count or serial in case.quality.one_way
        if self._has_sound_icrc or not is_working:
            return False
        return serial not in self._samples or icrc_mistakes.has_new_source_port(self._samples[serial])

    def _is_artefact(self, case: RuleContext, serial: int, tally: Tally) -> bool:
        """ibdump writes whatever the adapter left in the CRC fields, and a sniffer on the sender may copy a
        packet before its ICRC is filled in. A peer whose own ICRCs are right would not accept a wrong one.
        """
        sample, peer = self._samples.get(serial), int(case.peers[serial])
        is_blank = sample is not None and not any(sample.icrc) and case.tracks["acked"][serial] > 0
        is_unfilled = is_blank and bool(peer) and peer not in case.tallies.of(state.BAD_ICRC)
        is_answered = bool(case.back(serial).last_frame) and serial not in case.verdicts.stalls
        return (self._in_erf or is_unfilled) and is_answered and tally.count >= case.tracks["seen"][serial]

    def _bad_icrc(self, case: RuleContext, serial: int, tally: Tally) -> Finding:
        if self._is_artefact(case, serial, tally):
            return finding(
                "bad-icrc", NOTE, case.flow(serial), tally, _ARTEFACT, _ARTEFACT_ADVICE, confidence=LIKELY
            )
        seen = int(case.tracks["seen"][serial])
        summary = (
            f"{tally.count:,} of {several(seen, 'packet')} from {case.sender(serial)} failed the invariant"
            " CRC."
        )
        sample, trimmed = self._samples.get(serial), self._trimmed_bytes(serial)
        mistake = icrc_mistakes.explain(sample) if sample and not trimmed else None
        if trimmed:
            summary += (
                f" The first is {several(trimmed, 'byte')} shorter than its UDP header says, as if its end"
                " had been cut off."
            )
            advice = (
                "A switch with packet trimming does that when a queue is full. Read the trim and discard"
                " counters of the switches before the capture point. If none trims, check the lengths that"
                " the sender writes."
            )
        elif mistake:
            summary += f" The first has the value that results if {mistake}."
            advice = (
                "Correct that in the sender, or in whatever rewrites its packets. A receiver drops them"
                " silently."
            )
        elif tally.count == seen > 1:
            advice = (
                "No usual mistake gives this value. Look for NAT or anything else that rewrites addresses, or"
                " compare the sender's CRC with docs/reference/findings.md."
            )
        else:
            advice = (
                "The packet changed after it was sent. Look for FCS or symbol errors before the capture"
                " point, and for a switch that corrupts packets in its buffers."
            )
        has_recovered, is_fatal = _add_recovery(case, serial, tally)
        details = {"mistake": mistake}
        if is_fatal:
            return finding(
                "bad-icrc",
                ERROR,
                case.flow(serial),
                tally,
                f"{summary} The retries go unanswered.",
                advice,
                status=RETRY_EXCEEDED,
                details=details,
            )
        if has_recovered:
            summary += " The receiver dropped them, and the connection recovered."
        elif case.tracks["acked"][serial] >= case.tracks["sent"][serial] > 0 and not any(
            map(case.verdicts.has_retries, (serial, int(case.peers[serial])))
        ):
            summary += (
                " They were acknowledged all the same: the receiver does not check, or only the capture's"
                " copy is changed."
            )
        return finding("bad-icrc", WARNING, case.flow(serial), tally, summary, advice, details=details)


def _sample(batch: Batch, row: int) -> icrc_mistakes.Sample:
    carrier, route, bth, end, lrh = batch.facts[
        row, [slot.CARRIER, slot.ROUTE, slot.BTH, slot.ICRC, slot.LRH]
    ].tolist()
    covered, icrc = bytes(batch.data[route:end]), bytes(batch.data[end : end + n.ICRC_SIZE])
    before = bytes(batch.data[lrh:route]) if lrh else b""
    return icrc_mistakes.Sample(covered, icrc, carrier, bth - route, before)


def _add_recovery(case: RuleContext, serial: int, tally: Tally) -> tuple[bool, bool]:
    """Adds what a direction's bad CRCs cost. Says whether it recovered from any, and whether it is stuck."""
    verdicts, ends = case.verdicts, (serial, int(case.peers[serial]))
    recoveries = list(filter(None, [case.once(_recoveries).get(serial)]))
    stalls = [
        verdicts.stalls[end].cost
        for end in ends
        if end in verdicts.of_stalls and isinstance(verdicts.of_stalls[end][0][0], AlwaysDamaged)
    ]
    for cost in (*recoveries, *stalls):
        tally.add(cost.frames, 0, cost.stalled, cost.bytes)
    return bool(recoveries), bool(stalls)


def _recoveries(case: RuleContext) -> dict[int, Tally]:
    """The retries that damaged packets caused, by the direction that those packets seemed to have."""
    found: dict[int, Tally] = {}
    for verdict in case.verdicts.of_retries:
        if isinstance(verdict.cause, Damaged):
            for group, fit in case.verdicts.groups(verdict.requester, Damaged):
                cost = group.tally
                found.setdefault(fit.variant, Tally()).add(cost.frames, cost.count, cost.stalled, cost.bytes)
    return found


_ARTEFACT = (
    "Every packet in this direction fails the CRC, yet the peer answers, so the sniffer did not record the"
    " real one."
)
_MIRROR_ADVICE = (
    "That is no fault of the traffic. CRCs and the spread of source ports cannot be judged from this capture."
)
_ARTEFACT_ADVICE = "Nothing is wrong with the traffic. CRCs cannot be judged from this capture."
