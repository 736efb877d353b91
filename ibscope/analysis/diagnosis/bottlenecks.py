"""Incasts and uneven source ports, and the order of cause and effect among the findings on congestion."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ibscope import limits
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import (
    CERTAIN,
    LIKELY,
    NOTE,
    POSSIBLE,
    WARNING,
    Finding,
    as_consequence,
)
from ibscope.analysis.performance.measurements import Incast
from ibscope.units import duration, rate, several

_LOSSES = ("packet-loss", "timeout-retry")
_FEWEST_QUIET_SENDERS, _FEWEST_QUIET_BYTES = 3, 4 << 20  # for an incast that shows no mark, pause or loss
_SATURATED = 0.97  # of the link's speed
_NO_SIGNS = "Nothing is marked or lost here, so PFC upstream or the senders' own pace holds them back."
_FEW_QPS, _MANY_QPS = 4, 8


def with_story(case: RuleContext, found: list[Finding]) -> list[Finding]:
    """Add the incasts, and name the cause of each finding that follows from one or from ignored CNPs.

    Those findings keep their severity, since each has a remedy of its own.
    """
    found = _blame_ignored_cnps(found)
    for incast, serials, frame in () if case.quality.is_sampled else case.performance.converging():
        flows = set(incast.flows)
        losses = [each for each in found if each.code in _LOSSES and each.flow in flows]
        if 2 * len({each.flow for each in losses}) <= len(flows):
            losses = []  # a shared queue drops from most of its flows
        paused = {each.address for each in case.performance.paused if each.flow in flows}
        is_harmed = bool(losses) or len(paused) > 1
        has_signs = is_harmed or sum(_is_signalled(case, each) for each in serials) > 1
        if has_signs or (
            len(incast.senders) >= _FEWEST_QUIET_SENDERS
            and incast.full_bytes >= _FEWEST_QUIET_BYTES
            and not case.performance.sends_as_much(serials[0])
        ):
            effects = losses + [
                each
                for each in found
                if (each.code == "congestion" and each.flow in flows and not each.caused_by)
                or (each.code == "pfc-stall" and not each.caused_by and _is_paused_for(each, incast))
            ]
            is_harmed = is_harmed or any(each.severity != NOTE for each in effects)
            is_fault = is_harmed or _may_hide_a_queue(case, incast, serials)
            root = _incast(case, incast, serials, frame, effects, len(paused), is_fault)
            explained = set(map(id, effects))
            found = [replace(each, caused_by="incast") if id(each) in explained else each for each in found]
            found.append(replace(root, confidence=CERTAIN if has_signs else POSSIBLE))
    return found


def _may_hide_a_queue(case: RuleContext, incast: Incast, serials: Any) -> bool:
    """A queue leaves no room on its link, and would have marked packets that are ECN-capable."""
    is_saturated = 8e9 * incast.full_bytes >= _SATURATED * incast.full_ns * case.performance.link_speed_bps
    return is_saturated and not case.tracks["ect"][serials].any()


def _with_senders_pauses(found: list[Finding]) -> list[Finding]:
    """Pauses show at a sender, and the incast that causes them at the receiver: perhaps in two captures."""
    for incast in [each for each in found if each.code == "incast"]:
        stalls = {
            id(each)
            for each in found
            if each.code == "pfc-stall"
            and not (each.caused_by or each.details["from_receiver"])
            and each.details["sender"] in incast.details["senders"]
            and incast.details["receiver"] in each.details["receivers"]
        }
        if stalls:
            sure = LIKELY if incast.confidence == POSSIBLE else incast.confidence
            summary = incast.summary.replace(_NO_SIGNS, "PFC holds them back.")
            stalled = max(each.stalled_ns for each in found if each is incast or id(each) in stalls)
            root = replace(incast, severity=WARNING, confidence=sure, summary=summary, stalled_ns=stalled)
            found = [
                root if each is incast else replace(each, caused_by="incast") if id(each) in stalls else each
                for each in found
            ]
    return found


def behind_slow_links(found: list[Finding]) -> list[Finding]:
    """A link that is slow, or too slow for an incast, builds a queue, which explains marks and pauses."""
    slow = {each.details["host"] for each in found if each.code == "slow-link"}
    return [
        as_consequence(each, "slow-link")
        if each.code == "congestion" and not slow.isdisjoint((each.connection or "").split())
        else each
        for each in _with_senders_pauses(found)
    ]


def _is_signalled(case: RuleContext, serial: int) -> bool:
    return bool(case.tracks["marked"][serial] or case.tracks["notifications"][case.peers[serial]])


def _is_paused_for(stall: Finding, incast: Incast) -> bool:
    """A receiver that sends the pauses itself is slow, whoever sends to it."""
    return not stall.details["from_receiver"] and not set(stall.details["flows"]).isdisjoint(incast.flows)


def _blame_ignored_cnps(found: list[Finding]) -> list[Finding]:
    deaf = {each.flow for each in found if each.code == "cnp-ignored" and each.stalled_ns}
    return [
        replace(each, caused_by="cnp-ignored")
        if each.code == "pfc-stall" and not each.caused_by and not deaf.isdisjoint(each.details["flows"])
        else each
        for each in found
    ]


def _incast(
    case: RuleContext,
    incast: Incast,
    serials: Any,
    frame: int,
    effects: list[Finding],
    paused: int,
    is_fault: bool,
) -> Finding:
    lost: Counter[int | None] = Counter()
    for each in effects:
        if each.code in _LOSSES:
            lost[each.flow] += each.stalled_ns
    held = []
    for serial in serials.tolist():
        budget = case.performance.flow_budget(serial)
        queued = min(budget.paused_ns + budget.rate_limited_ns, incast.full_ns)
        slowed = max(queued, budget.paused_ns + case.performance.throttled_ns(serial))
        held.append(min(slowed + lost[budget.flow], budget.span_ns - budget.sending_ns))
    tally = at_frames(frame, *(each.frames[0] for each in effects if each.frames), count=len(incast.senders))
    tally.stalled = max(*held, *(each.stalled_ns for each in effects)) if is_fault else 0
    needed, taken = case.performance.needed_and_taken_ns(serials)
    cut = max(map(case.performance.throttled_ns, serials.tolist()))
    story = [
        incast.marks and f"marked {incast.marks:,} of {several(incast.packets, 'packet')}",
        incast.cnps and f"drew {several(incast.cnps, 'CNP')}",
        cut and f"cost a sender up to {duration(cut)} in rate cuts",
        paused and f"paused {several(paused, 'sender')}",
        lost and f"lost packets of {several(len(lost), 'flow')}",
    ]
    told = ", ".join(each for each in story if isinstance(each, str))
    summary = (
        f"{len(incast.senders):,} senders converge on {incast.receiver}, and filled its link of"
        f" {rate(case.performance.link_speed_bps)} for {duration(incast.full_ns)}. "
    ) + (f"The queue {' and '.join(told.rsplit(', ', 1))}." if told else _NO_SIGNS)
    if tally.stalled:
        summary += (
            f" The stall is the worst-hit flow's; the link itself needs {duration(needed)} for their data,"
            f" which took {duration(taken)}."
        )
    if lost:
        remedy = "It overflows: enable PFC for this priority, or lower the ECN thresholds."
    elif is_fault and not incast.marks and not incast.cnps:
        remedy = "If it sends PFC, enable ECN, since pauses also stop the senders' other flows."
    elif 4 * incast.marks > 3 * incast.packets:
        remedy = "Its queue never drains, so the senders may ignore CNPs: check roce_rp, or capture at one."
    else:
        remedy = "To go faster, stagger the senders or spread the data over more receivers."
    advice = f"The bottleneck is the switch port toward {incast.receiver}. {remedy}"
    details = {"receiver": incast.receiver, "senders": list(incast.senders), "flows": list(incast.flows)}
    return finding("incast", WARNING if is_fault else NOTE, None, tally, summary, advice, details=details)


def imbalances(case: RuleContext, low_entropy: set[int | None]) -> Iterator[Finding]:
    """`low_entropy` has the flows whose pair of hosts was reported for using too few ports."""
    for balance, serials in case.performance.routes(sharing=_FEW_QPS):
        busiest, *others = balance.ports
        share = busiest.bytes / sum(each.bytes for each in balance.ports)
        if not others or busiest.qps < _FEW_QPS or share < 0.5 or busiest.bytes < 2 * others[0].bytes:
            continue
        sharing = serials[case.tracks["port"][serials] == busiest.port]
        firsts, lasts = case.directions["first_frame"][sharing], case.tracks["last_frame"][sharing]
        opened_by_then = np.searchsorted(np.sort(firsts), np.sort(lasts), "right")
        if (opened_by_then - np.arange(len(lasts))).max() < 2:  # QPs that take turns do not compete
            continue
        is_one_qp = 2 * case.tracks["payload"][sharing].max() > busiest.bytes  # no hash can split that
        if is_one_qp or not low_entropy.isdisjoint(map(case.flow, serials)):
            continue
        yield finding(
            "ecmp-imbalance",
            WARNING if len(serials) >= _MANY_QPS else NOTE,
            case.flow(sharing[0]),
            at_frames(*case.directions["first_frame"][sharing[: limits.EVIDENCE_FRAMES]], count=busiest.qps),
            f"{busiest.qps:,} of {len(serials):,} QPs from {balance.address} to {balance.receiver} share UDP"
            f" source port {busiest.port}, so ECMP puts {share:.0%} of their bytes on one path.",
            "Give each QP its own flow label or source port, or have the switches hash on the destination QP."
            " With a single path this costs nothing.",
            details={"source_port": busiest.port, "share": round(share, 3), "qps": len(serials)},
        )
