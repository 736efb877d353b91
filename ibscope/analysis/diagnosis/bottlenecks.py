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
        has_signs = bool(losses) or len(paused) > 1 or sum(_is_signalled(case, each) for each in serials) > 1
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
            root = _incast(case, incast, serials, frame, effects, len(paused))
            explained = set(map(id, effects))
            found = [replace(each, caused_by="incast") if id(each) in explained else each for each in found]
            # Without marks, pauses or loss in sight, the senders may only have been sharing the link in
            # peace.
            found.append(replace(root, confidence=CERTAIN if has_signs else POSSIBLE))
    return found


def behind_slow_links(found: list[Finding]) -> list[Finding]:
    """A slow link builds a queue, so it explains the congestion of the connections that cross it."""
    slow = {each.details["host"] for each in found if each.code == "slow-link"}
    return [
        as_consequence(each, "slow-link")
        if each.code == "congestion" and not slow.isdisjoint((each.connection or "").split())
        else each
        for each in found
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
    case: RuleContext, incast: Incast, serials: Any, frame: int, effects: list[Finding], paused: int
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
    tally.stalled = max(*held, *(each.stalled_ns for each in effects))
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
    ) + (
        f"The queue {' and '.join(told.rsplit(', ', 1))}."
        if told
        else "Nothing is marked or lost here, so PFC upstream or the senders' own windows hold them back."
    )
    if lost:
        remedy = "It overflows: enable PFC for this priority, or lower the ECN thresholds."
    elif not incast.marks and not incast.cnps:
        remedy = "If it sends PFC, enable ECN, since pauses also stop the senders' other flows."
    elif 4 * incast.marks > 3 * incast.packets:
        remedy = "Its queue never drains, so the senders may ignore CNPs: check roce_rp, or capture at one."
    else:
        remedy = "To go faster, stagger the senders or spread the data over more receivers."
    advice = f"The bottleneck is the switch port toward {incast.receiver}. {remedy}"
    details = {"receiver": incast.receiver, "senders": list(incast.senders), "flows": list(incast.flows)}
    return finding("incast", WARNING, None, tally, summary, advice, details=details)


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
