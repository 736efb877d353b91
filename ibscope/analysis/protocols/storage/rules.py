"""The rules for the findings storage-error and storage-slow."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ibscope import limits
from ibscope.analysis.diagnosis.context import RuleContext, finding
from ibscope.analysis.diagnosis.findings import (
    ERROR,
    LIKELY,
    NOTE,
    POSSIBLE,
    WARNING,
    Finding,
    as_consequence,
)
from ibscope.analysis.protocols.storage.parties import parties, stream_of
from ibscope.analysis.protocols.storage.totals import NOTEWORTHY_NS, Totals, protocol_of
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.units import duration, several
from ibscope.wire.psn import PSN_COUNT

_SLOW_DATA_NS, _SLOW_OTHER_NS = 100_000_000, 1_000_000_000
_TIMES_THE_MEDIAN = 20
_FABRIC_CAUSES = (
    "timeout-retry",
    "rnr-stall",
    "packet-loss",
    "tcp-loss",
    "credit-stall",
    "pfc-storm",
    "pfc-stall",
)
_UNSPLIT = ("tcp-loss", "pfc-storm", "pfc-stall")
_BLIND_SPOTS = ("capture-sampled", "capture-one-way", "malformed")
_STALLED = "The fabric stalled too, for long enough to explain it."
_OR_LOSS = (
    " But the wait is as long as a retry timer, and a packet of the target's that was lost before the capture"
    " point looks the same: read the target's local_ack_timeout_err."
)


def _is_like_a_timer(nanoseconds: int) -> bool:
    return any(abs(nanoseconds - (4096 << code)) < (4096 << code) // 50 for code in range(12, 24))


def _named(operation: int, count: int) -> str:
    protocol, code = protocol_of(operation)
    return several(count, f"{protocol.title} {protocol.operation_name(code)} command")


class _Closing(NamedTuple):
    frame: int
    time: int
    is_by_target: bool


def _closing(case: RuleContext, owner: int) -> _Closing | None:
    """The DREQ that ended the connection of a direction that carries commands."""
    setup = case.tracker.manager.connection_of(owner)
    if not (setup and setup.closing_frame):
        return None
    return _Closing(
        setup.closing_frame, setup.closing_time, setup.is_closed_by_active != setup.is_from_active
    )


def errors(case: RuleContext, totals: Totals) -> Iterator[Finding]:
    for owner, by_status in totals.tallies.of("failed").items():
        flow, _, target = parties(case, owner)
        closing = _closing(case, owner)
        ending = " It later disconnected." if closing and closing.is_by_target else ""
        for (operation, status), tally in by_status.items():
            protocol, code = protocol_of(operation)
            words = protocol.status_name(code, status)
            yield finding(
                "storage-error",
                ERROR,
                flow,
                tally.counted_only(),
                f"The target {target} failed {_named(operation, tally.count)}: {words}.{ending}",
                "The fabric delivered the command and its answer. Read the target's log at that time.",
                details={
                    "protocol": protocol.name,
                    "command": protocol.operation_name(code),
                    "status": words,
                },
            )


def slowness(case: RuleContext, totals: Totals) -> Iterator[Finding]:
    slow = totals.tallies.of("slow")
    medians = totals.latencies[0].percentiles(np.arange(len(totals.series))) if slow else {}
    for owner, tallies in slow.items():
        flow, _, target = parties(case, owner)
        for operation in dict.fromkeys(operation for operation, _ in tallies):
            protocol, code = protocol_of(operation)
            median, *_, most = medians[totals.series[owner, operation]]
            least = _SLOW_OTHER_NS
            if protocol.moves_data(code):
                least = min(max(_TIMES_THE_MEDIAN * median, NOTEWORTHY_NS), _SLOW_DATA_NS)
            tally = combined(
                each
                for (named, _), each in tallies.items()
                if named == operation and each.first.total >= least
            )
            if not tally.count:
                continue
            fabric, tally.bytes = tally.bytes, 0
            is_fabric = 2 * fabric > tally.stalled
            share = max(fabric, tally.stalled - fabric) / tally.stalled
            may_be_loss = not is_fabric and _is_like_a_timer(tally.stalled // tally.count - median)
            yield finding(
                "storage-slow",
                WARNING,
                flow,
                tally,
                f"{_named(operation, tally.count)} took {'up to ' * (tally.count > 1)}{duration(most)}; the"
                f" median is {duration(median)}. {share:.0%} of that time went by"
                f" {'on the fabric' if is_fabric else f'inside the target {target}'}.",
                (
                    "The data was slow to move. Look for loss, pauses or congestion on the path, and at the"
                    " link's speed."
                    if is_fabric
                    else (
                        "Nothing of these commands was on the wire meanwhile. Check the target's drives,"
                        " queues and CPU." + _OR_LOSS * may_be_loss
                    )
                ),
                confidence=POSSIBLE if may_be_loss else LIKELY,
                details={
                    "protocol": protocol.name,
                    "command": protocol.operation_name(code),
                    "where": "fabric" if is_fabric else "target",
                    "fabric_ns": fabric,
                    "target_ns": tally.stalled - fabric,
                },
            )


def _has_first_answers(case: RuleContext, owner: int) -> bool:
    """Whether the capture has the target's side from its start. Missing first packets leave no gap."""
    if not (target := int(case.peers[owner])):
        return False
    if not case.directions["requests"][target]:
        return not case.directions["responses"][owner]
    setup = case.tracker.manager.connection_of(target)
    skipped = (int(case.tracks["first_psn"][target]) - setup.starting_psn) % PSN_COUNT if setup else 0
    # Each completion that was missed leaves a command open, so a wider gap has another reason.
    return not 0 < skipped <= case.tracks["sends"][owner]


def unanswered(case: RuleContext, totals: Totals, cut_streams: set[int]) -> Iterator[Finding]:
    """Commands that were open when the connection or the capture ended."""
    for owner, tallies in totals.tallies.of("open").items():
        flow, initiator, target = parties(case, owner)
        # Otherwise its completions could have been missed, or not told from others.
        is_watched = _has_first_answers(case, owner) if owner > 0 else stream_of(owner)[0] not in cut_streams
        closing = _closing(case, owner)
        for operation, tally in tallies.items() if is_watched else ():
            protocol, code = protocol_of(operation)
            waited = (closing.time if closing else case.end_time) - tally.first.time
            is_dropped = closing is not None and closing.is_by_target and tally.first.start < closing.frame
            if protocol.may_wait(code) or not (is_dropped or waited >= _SLOW_OTHER_NS):
                continue
            ending = f"{target if is_dropped else initiator} disconnected" if closing else "the capture ended"
            frames = [*tally.frames[: limits.EVIDENCE_FRAMES - 1], closing.frame] if closing else tally.frames
            yield finding(
                "storage-error" if is_dropped else "storage-slow",
                ERROR if is_dropped else WARNING,
                flow,
                Tally(count=tally.count, stalled=waited, frames=frames),
                f"When {ending}, {'it' if is_dropped else target} had not completed"
                f" {_named(operation, tally.count)}, the oldest after {duration(waited)}.",
                "Read the target's log at that time, for why it disconnected."
                if is_dropped
                else "The connection shows no fault. Check the target's log, drives and queues.",
                confidence=LIKELY,
                details={
                    "protocol": protocol.name,
                    "command": protocol.operation_name(code),
                    "where": "unfinished",
                },
            )


def _unattributed(slow: Finding, reason: str) -> Finding:
    return replace(
        slow,
        summary=f"{slow.summary.rpartition('. ')[0]}. {reason}",
        advice="Mend the fabric first. If commands are still slow then, look at the target.",
        details={name: slow.details[name] for name in ("protocol", "command")} | {"where": "unknown"},
    )


def _span(each: Finding) -> tuple[float, float]:
    is_cut = len(each.frames) >= limits.EVIDENCE_FRAMES
    return min(each.frames, default=0), math.inf if is_cut else max(each.frames, default=math.inf)


def _may_be_misjoined(slow: Finding, holes: list[Finding]) -> bool:
    """Return whether capture drops may have made two commands with one tag look like one slow one."""
    start, end = _span(slow)
    near = (each for each in holes if _span(each)[0] <= end and _span(each)[1] >= start)
    return sum(each.count for each in near) >= slow.count


def _unproven(slow: Finding) -> Finding:
    return replace(
        _unattributed(
            slow, "But the capture missed packets meanwhile, so quick commands may have been taken for one."
        ),
        severity=NOTE,
        confidence=POSSIBLE,
        advice="Capture again without drops, or read the latency at the initiator (iostat -x).",
    )


def in_context(findings: list[Finding]) -> list[Finding]:
    """Rewrite or drop the storage-slow findings that a fault of the fabric or the capture explains."""
    causes: dict[int | None, str] = {}
    blind: set[int | None] = set()
    unsplit: dict[int | None, Finding] = {}  # the longest stall that no command's own packets show
    holes: dict[int | None, list[Finding]] = {}
    for each in findings:
        if each.code in ("capture-drop", "capture-sampled"):
            holes.setdefault(each.flow, []).append(each)
        if each.code in _BLIND_SPOTS or (each.severity == ERROR and each.code != "storage-error"):
            blind.add(each.flow)
        if each.code in _FABRIC_CAUSES and each.severity != NOTE:
            causes.setdefault(each.flow, each.code)
            if each.code in _UNSPLIT and each.stalled_ns >= unsplit.get(each.flow, each).stalled_ns:
                unsplit[each.flow] = each
    kept = []
    for each in findings:
        where = each.details.get("where") if each.code in ("storage-slow", "storage-error") else None
        cause = causes.get(each.flow) or causes.get(None)
        near = holes.get(each.flow, []) + holes.get(None, [])
        if where == "unfinished" and (
            blind & {each.flow, None}
            or any(hole.flow is None or _span(hole)[1] > _span(each)[0] for hole in near)
            or (cause and each.severity != ERROR)
        ):
            continue
        stalls = (unsplit[flow] for flow in (each.flow, None) if where == "target" and flow in unsplit)
        # One stall holds up all the commands that are open, so it is set against their mean.
        if stall := next((one for one in stalls if 2 * one.stalled_ns * each.count >= each.stalled_ns), None):
            kept.append(as_consequence(_unattributed(each, _STALLED), stall.code))
        elif cause and where == "fabric":
            kept.append(as_consequence(each, cause))
        elif where not in (None, "unfinished") and _may_be_misjoined(each, near):
            kept.append(_unproven(each))
        else:
            kept.append(each)
    return kept
