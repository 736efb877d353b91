"""The rules for dcbx-mismatch: a link's ends disagree with each other, or with the traffic."""

from collections.abc import Iterator

from ibscope import limits
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, WARNING, Finding, as_consequence
from ibscope.analysis.protocols.dcbx.links import Link, Traffic
from ibscope.analysis.tracking.tallies import combined
from ibscope.units import several
from ibscope.wire import lldp

CODE = "dcbx-mismatch"
_AGREE = "Give both ends the same settings, or make the host willing (mlnx_qos, dcb or lldptool)."
_MARK = (
    "Set the application's traffic class or service level to the lossless priority (NCCL_IB_TC,"
    " UCX_IB_TRAFFIC_CLASS, cma_roce_tos), or change the ports. If RoCE is meant to be lossy here, nothing is"
    " wrong."
)


def _priorities(bitmap: int) -> str:
    listed = lldp.priorities_in(bitmap)
    noun = "priority" if len(listed) == 1 else "priorities"
    return f"{noun} {', '.join(map(str, listed))}" if listed else "no priority"


def between_ends(link: Link) -> Iterator[Finding]:
    if len(link.ports) < 2:
        return
    (one, ours), (other, theirs) = ((port.name, port.settings) for port in link.ports)

    def disagreement(severity: str, feature: str, summary: str, advice: str = _AGREE) -> Finding:
        # A mirror of two links, one direction of each, would look the same.
        evidence = at_frames(*(port.since for port in link.ports))
        details = {"about": feature, "ports": [one, other]}
        return finding(CODE, severity, None, evidence, summary, advice, confidence=LIKELY, details=details)

    is_fixed = not (ours.pfc_willing or theirs.pfc_willing)
    if is_fixed and ours.pfc is not None and theirs.pfc is not None and ours.pfc != theirs.pfc:
        yield disagreement(
            WARNING,
            "pfc",
            f"{one} has PFC on {_priorities(ours.pfc)}, {other} on {_priorities(theirs.pfc)}, and neither is"
            " willing to change.",
            f"A priority is lossless only if both ends have PFC on it. {_AGREE}",
        )
    is_fixed = not (ours.applications_willing or theirs.applications_willing)
    roce = (*lldp.ROCE_V1, *lldp.ROCE_V2)
    disputed = [
        key for key, each in ours.applications.items() if not each & theirs.applications.get(key, each)
    ]
    if is_fixed and disputed:
        key = min(disputed, key=lambda each: each not in roce)
        yield disagreement(
            WARNING if key in roce else NOTE,
            "applications",
            f"{one} puts {lldp.application_name(*key)} on {_priorities(ours.applications[key])}, {other} on"
            f" {_priorities(theirs.applications[key])}, and neither is willing to change.",
        )
    # Each end schedules only what it sends, so they need not agree.
    is_fixed = not (ours.ets_willing or theirs.ets_willing) and ours.dialect == theirs.dialect
    if is_fixed and ours.ets and theirs.ets and ours.ets != theirs.ets:
        yield disagreement(
            NOTE,
            "ets",
            f"{one} and {other} share out their bandwidth differently (ETS), and neither is willing to"
            " change.",
            "Each end's shares apply only to what it sends, so this may be intended. `ibscope report` has"
            " both.",
        )


def stray_pauses(link: Link) -> Iterator[Finding]:
    for port in link.ports:
        enabled = port.settings.pfc
        if port.settings.pfc_willing:
            is_steady = not any(each.changes for each in link.ports if each is not port)
            enabled = link.lossless if is_steady else None
        if enabled is None:
            continue
        if stray := {priority: each for priority, each in port.pauses.items() if not enabled >> priority & 1}:
            tally = combined(stray.values())
            # Until it advertises again, new settings may be on their way.
            is_confirmed = port.last_frame > min(tally.frames)
            yield finding(
                CODE,
                WARNING,
                None,
                at_frames(port.since, *tally.frames, count=tally.count),
                f"{port.name} paused {_priorities(lldp.bitmap_of(stray))} ({several(tally.count, 'pause')}),"
                f" but advertises PFC on {_priorities(port.settings.pfc or 0)}.",
                "A peer that follows the advertisement ignores these pauses. The port's hardware and its LLDP"
                " agent disagree: check whether firmware and a host agent (lldpad) both manage it.",
                confidence=CERTAIN if is_confirmed else LIKELY,
                details={"about": "pauses", "ports": [port.name]},
            )


def _unclaimed(link: Link, lossless: int) -> int:
    """Return the lossless priorities that are not there for another protocol, such as FCoE."""
    ours = (*lldp.ROCE_V1, *lldp.ROCE_V2, lldp.DEFAULT_APPLICATION)
    named = (key for port in link.ports for key in port.settings.applications)
    return lossless & ~link.priorities([key for key in named if key[0] != lldp.BY_DSCP and key not in ours])


def misplaced(case: RuleContext, traffic: Traffic) -> Iterator[Finding]:
    link, serials, lossless = traffic.link, traffic.serials, traffic.link.lossless
    if not traffic.shown:
        return
    ends = " and ".join(port.name for port in link.ports)
    has_losses = bool(case.tracks["naks"][case.peers[serials]].any())
    if traffic.advertised and not traffic.possible & traffic.advertised:
        is_protected = traffic.shown & ~(lossless or 0) == 0
        severity, fault = NOTE if is_protected else WARNING, f"puts RoCE on {_priorities(traffic.advertised)}"
    elif lossless and not traffic.possible & lossless:
        # Priority 0 is where traffic ends up that nobody has marked.
        is_oversight = traffic.shown == 1 and not traffic.advertised and _unclaimed(link, lossless)
        severity = WARNING if is_oversight or has_losses else NOTE
        fault = f"enables PFC only on {_priorities(lossless)}"
    else:
        return
    first, others = int(serials[0]), len(serials) - 1
    frames = case.directions["first_frame"][serials[: limits.EVIDENCE_FRAMES]]
    yield finding(
        CODE,
        severity,
        case.flow(first),
        at_frames(*(port.since for port in link.ports), *frames, count=len(serials)),
        f"{case.sender(first)} sends RoCE with {traffic.marking}, which is {_priorities(traffic.shown)}, but"
        f" DCBX from {ends} {fault}." + f" The same goes for {several(others, 'other QP')}." * bool(others),
        _MARK,
        confidence=CERTAIN if traffic.is_sure and (traffic.mapped or traffic.dscp is None) else LIKELY,
        details={"about": "traffic", "ports": [port.name for port in link.ports]},
    )


def in_context(findings: list[Finding], flows: set[int | None]) -> list[Finding]:
    """Mark a guessed qos-mismatch on these flows as a consequence of the DCBX mismatch."""
    return [
        (
            as_consequence(each, CODE)
            if each.code == "qos-mismatch" and each.confidence == LIKELY and each.flow in flows
            else each
        )
        for each in findings
    ]
