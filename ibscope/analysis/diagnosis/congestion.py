"""ECN and CNPs, traffic classes, and the spread of source ports."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ibscope.analysis.diagnosis import bottlenecks
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, WARNING, Finding, as_consequence
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.flows import dscp_of, pcp_of
from ibscope.analysis.tracking.tables import distinct
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.units import duration, rate, several
from ibscope.wire import names
from ibscope.wire import numbers as n

_FEWEST_UNANSWERED_MARKS = 3
_CNP_DELAY_NS = 10_000
_MANY_SIGNALS = 10
_FEWEST_OWN_MARKS = 8
_DRAINING_CNPS = 32  # a sender that obeys so many has drained any queue
_CALM_INTERVALS = 8  # between CNPs; chance leaves no lull so long
_LARGEST_CONTROL_WRITE = 512  # NCCL announces at most 8 buffers of 64 bytes in one
_FEW_QPS, _MANY_QPS = 4, 8
_QOS_ADVICE = (
    "Set the same traffic class on both ends (NCCL_IB_TC, UCX_IB_TRAFFIC_CLASS, cma_roce_tos; those take the"
    " TOS, which is 4 × DSCP), and check that no switch rewrites it."
)
_REACTION_ADVICE = (
    "Enable the reaction point for this priority on the sending NIC (roce_rp), and check that the CNPs"
    " reach it (rp_cnp_handled, rp_cnp_ignored)."
)
_ONE_PRIORITY_ADVICE = "This matters only if a NIC or switch maps the two DSCPs to different priorities."


def findings(case: RuleContext, is_sampled: bool) -> Iterator[Finding]:
    marks, signals = case.tallies.totals(state.MARKED), case.tallies.totals(state.NOTIFIED)
    slowed, not_slowed = case.tallies.totals(state.SLOWED), case.tallies.totals(state.NOT_SLOWED)
    # A CNP travels against the traffic that it is about.
    cnps = {int(case.peers[serial]) or -serial: tally for serial, tally in signals.items()}
    for serial in dict.fromkeys([*marks, *cnps]):
        # Pauses, or a full link before the capture point, lower a rate whatever the sender does about CNPs.
        is_held = serial > 0 and (_is_paused(case, serial) or case.performance.is_behind_full_link(serial))
        cut = None if is_held and not case.performance.rate_control_of(serial).cuts else slowed.get(serial)
        found = _congestion(case, serial, marks.get(serial, Tally()), cnps.get(serial, Tally()), cut)
        fault = None
        if serial in marks and _marks_itself(case, serial):
            fault = _self_marked(case, serial, marks[serial])
        elif is_held and serial in cnps:
            fault = None if is_sampled else _ignored_between_pauses(case, serial, cnps[serial])
        elif serial in not_slowed and serial not in slowed and not is_sampled:
            fault = _ignored(case, serial, not_slowed[serial], marks.get(serial, Tally()))
        elif serial in marks and not is_sampled and case.tracks["payload"][serial]:  # ACKs draw no CNP
            fault = _unanswered(case, serial, marks[serial])
        found = replace(found, stalled_ns=0) if fault or is_sampled else found
        yield from (fault, as_consequence(found, fault.code)) if fault else (found,)
    yield from _classes(case)
    crowded = list(_entropy(case))
    yield from crowded
    yield from bottlenecks.imbalances(case, {each.flow for each in crowded})


def _is_paused(case: RuleContext, serial: int) -> bool:
    budget = case.performance.flow_budget(serial)
    return 10 * budget.paused_ns > budget.span_ns


def _congestion(case: RuleContext, serial: int, marks: Tally, cnps: Tally, slowed: Tally | None) -> Finding:
    """A negative serial is the direction of CNPs whose sender could not be found."""
    sender = case.sender(serial) if serial > 0 else case.receiver(-serial)
    receiver = case.receiver(serial) if serial > 0 else case.sender(-serial)
    parts = []
    if marks.count:
        parts.append(
            f"{marks.count:,} of {several(int(case.tracks['seen'][serial]), 'packet')} from {sender} had a"
            " congestion mark"
        )
    if cnps.count:
        parts.append(f"{several(cnps.count, 'CNP')} told {'it' if parts else sender} to slow down")
    summary = ", and ".join(parts) + "."
    if slowed:
        summary += f" Its rate fell from {rate(slowed.first.length)} to {rate(slowed.first.extra)}."
    elif cnps.count and not marks.count and serial > 0:
        summary += " No packet is marked at the capture point, so the marking is beyond it."
    if may_mark_itself := marks.count >= _FEWEST_OWN_MARKS and _is_all_marked(case, serial):
        summary += " A traffic class with both ECN bits set would also mark every packet."
    both = combined([marks, cnps])
    both.stalled = case.performance.throttled_ns(serial) if serial > 0 else 0
    return finding(
        "congestion",
        WARNING if slowed or both.count >= _MANY_SIGNALS else NOTE,
        case.flow(abs(serial)),
        both,
        summary,
        ("Congestion control is at work. If that costs too much, find" if slowed else "Find")
        + f" the port toward {receiver} whose ECN counter rises: several senders may converge there"
        " (an incast), or ECMP may have put flows on one link.",
        confidence=LIKELY if may_mark_itself else CERTAIN,
        details={"ce": marks.count, "cnps": cnps.count},
    )


def _is_all_marked(case: RuleContext, serial: int) -> bool:
    """CNPs have a class of their own, and so do not count."""
    track = case.tracks[serial]
    is_roce = case.directions["carrier"][serial] >= n.ROCE_V1
    return bool(is_roce and track["marked"] >= max(track["seen"] - track["notifications"], 1))


def _marks_itself(case: RuleContext, serial: int) -> bool:
    """A full queue can mark every packet too, but not from a connection's start, nor in both directions."""
    peer = int(case.peers[serial])
    return (
        _is_all_marked(case, serial)
        and case.tracks["marked"][serial] + case.tracks["marked"][peer] >= _FEWEST_OWN_MARKS
        and (case.directions["connection"][serial] or (peer > 0 and _is_all_marked(case, peer)))
    )


def _self_marked(case: RuleContext, serial: int, marks: Tally) -> Finding:
    tos = 4 * dscp_of(int(case.tracks["marking"][serial]))
    return finding(
        "ecn-self-marked",
        WARNING,
        case.flow(serial),
        marks,
        f"Every packet from {case.sender(serial)} has a congestion mark, from the first on, as if its traffic"
        f" class were {tos + 3}, which sets both ECN bits.",
        f"The traffic class is the whole TOS byte, and not a DSCP or a priority: use {tos + 2}, or 4 × DSCP +"
        " 2. If it is right already, look for a switch whose ECN threshold is zero.",
        confidence=LIKELY,
    )


def _unanswered(case: RuleContext, serial: int, marks: Tally) -> Finding | None:
    back = case.back(serial)
    if (
        back.cnps
        or case.performance.receiver_notifies(serial)
        or marks.count < _FEWEST_UNANSWERED_MARKS
        or back.last_time - marks.first.key < _CNP_DELAY_NS
        or back.last_frame < sorted(marks.frames)[_FEWEST_UNANSWERED_MARKS - 1]
    ):
        return None
    return finding(
        "ecn-without-cnp",
        WARNING,
        case.flow(serial),
        marks,
        f"{several(marks.count, 'packet')} to {case.receiver(serial)} had a congestion mark. It sends other"
        f" packets back, but no CNP, so {case.sender(serial)} is never told to slow down.",
        "Enable the notification point for this priority on the receiving NIC (roce_np). CNPs usually travel"
        " on another priority, so check that the mirror includes it.",
        confidence=LIKELY,
    )


def _queue_hides_cuts(case: RuleContext, serial: int, burst: Any, marks: Tally) -> bool:
    """Marks come from a queue before the capture point, which drains at one rate whatever the sender does.

    A sender that ignores CNPs keeps that queue full, so that most of its packets are marked.
    """
    first, last = int(case.directions["first_frame"][serial]), int(case.tracks["last_frame"][serial])
    frames = burst.frame_2 - burst.frame_1
    packets = int(case.tracks["seen"][serial]) * frames / max(last - first, 1)
    was_calm = (burst.frame_1 - first) * burst.count >= _CALM_INTERVALS * frames
    return 0 < 2 * marks.count < packets and not (burst.count >= _DRAINING_CNPS and was_calm)


def _ignored(case: RuleContext, serial: int, tally: Tally, marks: Tally) -> Finding | None:
    is_recovering = 10 * tally.first.extra > 11 * tally.first.length  # so it was not free before
    if (
        is_recovering
        or case.performance.rate_control_of(serial).cuts != 0
        or _queue_hides_cuts(case, serial, tally.first, marks)
    ):
        return None
    return finding(
        "cnp-ignored",
        WARNING,
        case.flow(serial),
        tally,
        f"{case.sender(serial)} sent at {rate(tally.first.length)} before"
        f" {several(tally.first.count, 'CNP')}, and at {rate(tally.first.extra)} after.",
        _REACTION_ADVICE,
        confidence=LIKELY,
        details={"before_bps": tally.first.length, "after_bps": tally.first.extra},
    )


def _ignored_between_pauses(case: RuleContext, serial: int, cnps: Tally) -> Finding | None:
    """A sender that only pauses slow down, and that fills its link whenever they let it."""
    control, budget = case.performance.rate_control_of(serial), case.performance.flow_budget(serial)
    if not _is_paused(case, serial) or control.cuts != 0 or cnps.count < _MANY_SIGNALS:
        return None
    host = next(each for each in case.performance.senders if each.address == control.address)
    speed, before = case.performance.link_speed_bps, control.before_bps
    was_free = 5 * (before or 0) >= 4 * speed or 10 * host.idle_ns < host.sending_ns
    # A capture that begins among the CNPs has no earlier rate, and only line rate shows that none was cut.
    if not was_free or 10 * (control if before else host).rate_limited_ns > budget.sending_ns:
        return None
    busy = budget.sending_ns + budget.resending_ns
    after = speed * busy // max(busy + budget.rate_limited_ns, 1)
    rates = (
        f"{rate(before)} before {several(cnps.count, 'CNP')}, and at {rate(after)} between pauses after them"
        if before
        else f"{rate(after)} between pauses, through {several(cnps.count, 'CNP')}"
    )
    tally = cnps.copy()
    tally.stalled = host.paused_ns
    return finding(
        "cnp-ignored",
        WARNING,
        case.flow(serial),
        tally,
        f"{control.address} sent to {control.receiver} at {rates}. Only the pauses slowed it, for"
        f" {duration(host.paused_ns)}.",
        _REACTION_ADVICE,
        confidence=LIKELY,
        details={"before_bps": before or after, "after_bps": after},
    )


def describe_marking(marking: int, is_ecn_capable: bool) -> str:
    dscp, pcp = dscp_of(marking), pcp_of(marking)
    ecn = 2 * is_ecn_capable
    return f"DSCP {dscp} (TOS {4 * dscp + ecn}, {'ECT' if ecn else names.ECN[0]})" + (
        "" if pcp is None else f" and PCP {pcp}"
    )


def _is_one_priority(marking: int, other: int) -> bool:
    """By the usual map, in which a DSCP's top three bits are its priority, and by PCP where both have one."""
    pcps = {pcp_of(marking), pcp_of(other)} - {None}
    return dscp_of(marking) >> 3 == dscp_of(other) >> 3 and len(pcps) <= 1


def _is_control_class(case: RuleContext, control: int, data: int) -> bool:
    """Whether one end sends only ACKs and small WRITEs, above the other's own class, and nothing is lost."""
    ours, theirs = case.tracks[control], case.tracks[data]
    return bool(
        dscp_of(int(ours["marking"])) >> 3 > dscp_of(int(theirs["marking"])) >> 3 > 0
        and case.messages(control) == ours["writes"]
        and ours["payload"] <= _LARGEST_CONTROL_WRITE * ours["writes"]
        and ours["payload"] < theirs["payload"]
        and not any(each["repeats"] or each["naks"] for each in (ours, theirs))
    )


def _judge_classes(case: RuleContext, serial: int, peer: int) -> tuple[str, str, str]:
    """The severity, the conclusion and the advice for two directions that differ in class."""
    if _is_one_priority(*case.tracks["marking"][[serial, peer]].tolist()):
        return NOTE, "Both are usually one priority.", _ONE_PRIORITY_ADVICE
    if _is_control_class(case, serial, peer) or _is_control_class(case, peer, serial):
        return (
            NOTE,
            "The higher class carries only ACKs and small WRITEs, and nothing was lost.",
            "NCCL_IB_FIFO_TC does this on purpose. If that is not set, give both ends one traffic class.",
        )
    return WARNING, "One direction is probably outside the lossless class.", _QOS_ADVICE


def _classes(case: RuleContext) -> Iterator[Finding]:
    markings, ect = case.tracks["marking"], case.tracks["ect"]
    theirs = markings[case.peers]
    carriers = case.directions["carrier"]
    is_roce = carriers >= n.ROCE_V1
    theirs[carriers != carriers[case.peers]] = 0  # RoCE v1 has no DSCP to compare with v2's
    # A host's own capture may lack the VLAN tag in one direction.
    differs = ((markings ^ theirs) & 0xFC != 0) | (
        (markings >> 8 != theirs >> 8) & (np.minimum(markings, theirs) >> 8 != 0)
    )
    for serial in np.flatnonzero(
        is_roce & differs & (np.minimum(markings, theirs) != 0) & (case.peers > np.arange(len(theirs)))
    ).tolist():
        peer = case.peers[serial]
        ours, other = (describe_marking(int(markings[each]), bool(ect[each])) for each in (serial, peer))
        severity, conclusion, advice = _judge_classes(case, serial, int(peer))
        yield finding(
            "qos-mismatch",
            severity,
            case.flow(serial),
            at_frames(*case.directions["first_frame"][[serial, peer]]),
            f"{case.sender(serial)} sends with {ours}, but {case.receiver(serial)} with {other}."
            f" {conclusion}",
            advice,
        )
    for serial, tally in case.tallies.totals(state.MARKING_CHANGED).items():
        if is_roce[serial] and case.directions["source_qp"][serial] < 0:  # each datagram may have its own
            old, new = (
                describe_marking(each, bool(ect[serial])) for each in (tally.first.extra, tally.first.key)
            )
            summary = (
                f"{case.sender(serial)} began with {old}, but sent {several(tally.count, 'packet')} with"
                f" {new}."
            )
            yield finding("qos-mismatch", WARNING, case.flow(serial), tally, summary, _QOS_ADVICE)


def outside_paused(case: RuleContext, priorities: set[int], pause_frame: int) -> Iterator[Finding]:
    """Connections that PFC does not protect, given the priorities that pause frames name."""
    markings = case.tracks["marking"]
    priority = np.where(markings >> 8, (markings >> 8) - 1, markings >> 5 & 7)
    is_data = (
        (case.directions["carrier"] >= n.ROCE_V1)
        & (case.tracks["payload"] > 0)
        & (case.directions["source_qp"] < 0)
    )
    named = " and ".join(map(str, sorted(priorities)))
    # The fabric may trust either field. And a priority of its own may be lossless too, and just not paused.
    is_outside = ~np.isin(priority, list(priorities)) & ~np.isin(markings >> 5 & 7, list(priorities))
    is_exposed = ((priority == 0) & (markings & 0xE0 == 0)) | (case.tracks["naks"][case.peers] > 0)
    for serial in np.flatnonzero(is_data & (markings != 0) & is_outside & is_exposed).tolist():
        marking = int(markings[serial])
        summary = (
            f"{case.sender(serial)} sends with {describe_marking(marking, bool(case.tracks['ect'][serial]))},"
            f" which is usually priority {priority[serial]}; PFC pauses only priority {named}."
        )
        yield finding(
            "qos-mismatch",
            WARNING,
            case.flow(serial),
            at_frames(case.directions["first_frame"][serial], pause_frame),
            summary,
            _QOS_ADVICE,
            confidence=LIKELY,
        )


def _entropy(case: RuleContext) -> Iterator[Finding]:
    directions = case.directions
    serials = np.flatnonzero(
        (directions["carrier"] >= n.ROCE_V2_IPV4)
        & (case.tracks["payload"] > 0)
        & (directions["source_qp"] < 0)
        & (directions["retired"] == 0)
        & (case.tracks["is_loose"] == 0)  # MRC takes another port for each packet
    )
    routes, members, counts = np.unique(directions["route"][serials], return_inverse=True, return_counts=True)
    ports = np.bincount(distinct(members << 16 | case.tracks["port"][serials]) >> 16, minlength=len(routes))
    order = serials[np.argsort(members, kind="stable")]
    starts = np.cumsum(counts) - counts
    for route in np.flatnonzero(
        (counts >= _FEW_QPS) & ((ports == 1) | ((ports < _MANY_QPS) & (counts >= _MANY_QPS * ports)))
    ).tolist():
        group = order[starts[route] : starts[route] + counts[route]]
        serial, count = int(group[0]), int(counts[route])
        used = ", ".join(map(str, np.unique(case.tracks["port"][group]).tolist()))
        yield finding(
            "low-entropy",
            WARNING if count >= _MANY_QPS else NOTE,
            case.flow(serial),
            at_frames(*directions["first_frame"][group[:_MANY_QPS]], count=count),
            f"{count:,} QPs from {case.sender(serial)} to {case.receiver(serial)} use only UDP source port"
            f" {used}, so ECMP and bonds cannot spread them.",
            "Give each QP its own flow label or source port, or have the switches hash on the destination QP."
            " With a single path this costs nothing.",
            details={"qps": count, "source_ports": int(ports[route])},
        )
