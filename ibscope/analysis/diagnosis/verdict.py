"""The answer in one word and in one sentence."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ibscope import units
from ibscope.analysis.host_rings import named
from ibscope.analysis.performance.collectives.results import CODES as COLLECTIVE_CODES
from ibscope.codes import TITLES

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Diagnosis, Finding, Unjudged

HEALTHY, FAULTY, INCONCLUSIVE = "healthy", "faulty", "inconclusive"
_MATERIAL_SHARE = 0.1  # of the RDMA packets

# Values of `details.cause` that say more than the title of their finding's code.
_CAUSES = {
    "not_logged": "The first error is not in the log, but work was flushed or abandoned",
    "initial_psn": "The ends disagree on the starting PSN",
    "path_mtu": "The ends disagree on the path MTU",
    "go_back_0": "Packets were lost, and the sender starts each message anew",
}


def _faults(diagnosis: Diagnosis) -> list[Finding]:
    """The errors and warnings that are about the traffic, and not about the capture."""
    return [
        each
        for each in diagnosis.findings
        if each.severity != "note" and not each.code.startswith("capture-")
    ]


def _hiding(diagnosis: Diagnosis) -> list[Unjudged]:
    return [each for each in diagnosis.unjudged if each.may_hide_fault]


def _flaws(diagnosis: Diagnosis) -> list[Finding]:
    """The warnings about the capture itself."""
    return [
        each for each in diagnosis.findings if each.severity != "note" and each.code.startswith("capture-")
    ]


def summed(unjudged: Iterable[Unjudged]) -> list[Unjudged]:
    """One for each reason. Those that may hide a fault come first, and then the largest."""
    by_reason: dict[tuple[str, bool], Unjudged] = {}
    for each in unjudged:
        known = by_reason.get(key := (each.reason, each.may_hide_fault))
        by_reason[key] = replace(known, packets=known.packets + each.packets) if known else each
    return sorted(by_reason.values(), key=lambda each: (not each.may_hide_fault, -each.packets))


def is_blind(diagnosis: Diagnosis) -> bool:
    """Whether loss, a refusal or silence could not have been seen in a material part of the capture."""
    hiding = _hiding(diagnosis)
    is_much = sum(each.packets for each in hiding) >= _MATERIAL_SHARE * diagnosis.rdma_packets
    return is_much or any(each.rules_out_healthy for each in hiding)


def verdict(diagnosis: Diagnosis) -> str:
    if _faults(diagnosis):
        return FAULTY
    if (evidence := diagnosis.evidence) and (evidence.doubt or not evidence.has_capture):
        return INCONCLUSIVE if evidence.doubt else HEALTHY
    return INCONCLUSIVE if _flaws(diagnosis) or is_blind(diagnosis) else HEALTHY


def cost(findings: Sequence[Finding]) -> str:
    """What the findings cost, in words. Flows stall at the same time, so stalls are not added up."""
    stalled = max(finding.stalled_ns for finding in findings)
    repeated = sum(finding.repeated_bytes for finding in findings)
    at_worst, in_all = (" at worst", " in all") if findings[1:] else ("", "")
    parts = [f"{units.duration(stalled)} stalled{at_worst}"] * bool(stalled)
    return ", ".join(parts + [f"{units.size(repeated)} sent again{in_all}"] * bool(repeated))


def _place(findings: Sequence[Finding]) -> str:
    """Where some findings of one kind lie. A side is named only if they all agree on it."""
    worst = findings[0]
    others = f" and {units.several(len(findings) - 1, 'more flow')}" if findings[1:] else ""
    flows = f" on {worst.connection}{others}" if worst.connection else ""
    if worst.details.get("peer_in_common"):
        return f" toward {worst.connection}"
    if worst.between:
        return " between {} and {}".format(*worst.between) + "," * bool(flows) + flows
    if worst.code == "incast":
        return f" at the switch port toward {worst.details['receiver']}"
    sides = {end for each in findings for end in each.details.get("toward", ())}
    if len(sides) == 1 and all(each.details.get("toward") for each in findings):
        tap = worst.point or "the capture point"
        return f" between {tap} and {sides.pop()}" + "," * bool(flows) + flows
    if worst.code in COLLECTIVE_CODES:
        return f" at {named(worst.details['host'])}"
    if port := worst.details.get("source"):
        host = worst.details.get("sends_as")
        return f" from {port}" + (f" (which sends as {host})" if host else "") + flows
    return flows


def _time_of_day(findings: Sequence[Finding]) -> str:
    seconds = [each.unix_time for each in findings if each.unix_time and each.point == findings[0].point]
    if not seconds:
        return ""
    minutes, second = divmod(min(seconds) % 86_400, 60)
    return f", first at {minutes // 60:02}:{minutes % 60:02}:{second:02} UTC"


def _fault_headline(faults: Sequence[Finding]) -> str:
    worst = faults[0]
    title = _CAUSES.get(str(worst.details.get("cause")), TITLES[worst.code])
    alike = [
        each
        for each in faults
        if (each.code, each.severity, each.between, each.named_in_log)
        == (worst.code, worst.severity, worst.between, worst.named_in_log)
    ]
    doubt = "" if worst.confidence == "certain" else f" ({worst.confidence})"
    status = f"work fails with {worst.status}" if worst.status and worst.severity == "error" else ""
    costs = "; ".join(filter(None, [cost(alike), status]))
    return f"{title}{doubt}{_place(alike)}{_time_of_day(alike)}{': ' * bool(costs)}{costs}."


def headline(diagnosis: Diagnosis) -> str:
    """One sentence: the root cause, where and when it was, and what it cost; or why none can be named."""
    if faults := _faults(diagnosis):
        return _fault_headline(faults)
    if (evidence := diagnosis.evidence) and (evidence.doubt or not evidence.has_capture):
        return f"Inconclusive: {evidence.doubt}." if evidence.doubt else "No fault found."
    hiding, flaws = _hiding(diagnosis), _flaws(diagnosis)
    if hiding and is_blind(diagnosis) and not flaws:
        worst = max(hiding, key=lambda each: each.packets)
        return (
            f"Inconclusive, as {min(worst.packets, diagnosis.packets):,} of"
            f" {units.several(diagnosis.packets, 'packet')} could not be judged: {_continued(worst.reason)}"
        )
    if flaws or not diagnosis.rdma_packets:
        return f"Inconclusive: {_continued(TITLES[flaws[0].code if flaws else 'capture-no-rdma'])}."
    if packets := sum(each.packets for each in hiding):
        return f"No fault found, though {units.several(packets, 'packet')} could not be judged."
    return "No fault found."


def _continued(sentence: str) -> str:
    """The sentence as the end of another. A first word such as UC keeps its capitals."""
    return sentence[0].lower() + sentence[1:] if not sentence[1].isupper() else sentence
