"""Joins what logs and counters say to a capture's diagnosis, or makes a diagnosis of them alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ibscope import limits
from ibscope.analysis.diagnosis.findings import (
    NOTE,
    SEVERITIES,
    Diagnosis,
    EvidenceSummary,
    Finding,
    as_consequence,
)
from ibscope.analysis.diagnosis.logs import named_flows
from ibscope.analysis.evidence.counters.dumps import judge
from ibscope.analysis.evidence.failures import FALLBACK, Failures
from ibscope.analysis.evidence.inputs import Evidence, mentions_in
from ibscope.analysis.tracking.flows import FlowTable
from ibscope.codes import TITLES
from ibscope.units import several

_Diagnosis = TypeVar("_Diagnosis", bound=Diagnosis)
# Given a finding from a log, this returns the finding in the captures that explains it, and whether the log
# names that finding's connection.
Explain = Callable[[Finding], tuple[str, str, bool] | None]
_NO_CAPTURE = Diagnosis(
    findings=[],
    packets=0,
    rdma_packets=0,
    ipoib_packets=0,
    flows=0,
    duration_ns=0,
    ect=0,
    ce=0,
    cnps=0,
    pauses=[],
    link_speed_bps=None,
    link_speed_assumed=False,
)


def _doubt(evidence: Evidence, has_capture: bool, of_dumps: list[str]) -> str:
    """Return why the verdict cannot be healthy, as the end of a sentence.

    `of_dumps` has that reason, or nothing, for each batch of dumps that was judged by itself.
    """
    if alarming := sum(each.alarming for each in evidence.consulted):
        return f"{several(alarming, 'line')} that may tell of a failure could not be understood"
    if cut := [each.name for each in evidence.consulted if each.damage]:
        return f"{cut[0]} could not be read to its end"
    if has_capture or not all(of_dumps):
        return ""
    if of_dumps[1:]:
        return "a fleet's dumps are not compared, so give two of one host to `ibscope diagnose`"
    if of_dumps:
        return of_dumps[0]
    if evidence.tally.seen:
        return "a log does not show loss or stalls that were recovered from"
    return "no failure is logged, but a log does not show loss or stalls that were recovered from"


def _weighed(
    diagnosis: _Diagnosis, evidence: Evidence, explain: Explain | None, compares: bool
) -> _Diagnosis:
    failures = Failures(evidence.tally)
    logged, remarks = failures.findings(), []
    is_settled = bool(explain)
    for place, finding in enumerate(logged if explain else ()):
        if finding.severity == NOTE or finding.code == FALLBACK or not explain:
            continue
        what = finding.status or f"`{finding.code}`"
        if not (answer := explain(finding)):
            is_settled = False
            remarks.append(f"No finding in the packets explains the logged {what}.")
            continue
        code, where, is_named = answer
        if is_named:
            remarks.append(f"The logged {what} is explained by {code}{where}.")
            logged[place] = as_consequence(finding, code)
        else:
            remarks.append(f"The logged {what} may be due to {code}{where}, but the log names no connection.")
    if evidence.tally.is_full:
        remarks.append(
            f"Failures beyond {limits.LOG_FAILURES:,} different ones are counted without their hosts."
        )
    batches = [evidence.dumps] if compares else [[each] for each in evidence.dumps]
    judged = [judge(dumps) for dumps in batches if dumps]
    findings = [*logged, *(each for found, _ in judged for each in found)]
    capture = None if is_settled else failures.capture()
    summary = EvidenceSummary(
        inputs=evidence.consulted,
        has_capture=bool(explain),
        doubt=_doubt(evidence, bool(explain), [why for _, why in judged]),
        remarks=remarks,
        capture_on=capture[0] if capture else None,
        capture_command=capture[1] if capture else None,
    )
    ranked = sorted(
        [*diagnosis.findings, *findings],
        key=lambda each: (not each.named_in_log or each.severity == NOTE, SEVERITIES.index(each.severity)),
    )
    return replace(diagnosis, findings=ranked, evidence=summary)


def alone(evidence: Evidence, explain: Explain | None = None, compares: bool = True) -> Diagnosis:
    """Diagnose logs and counters. Unless it `compares`, each dump may be of another host."""
    return _weighed(_NO_CAPTURE, evidence, explain, compares)


def beside(diagnosis: _Diagnosis, evidence: Evidence) -> _Diagnosis:
    """Add logs and counters to a diagnosis whose findings know whether the logs name them."""
    names_any = bool(evidence.mentions())

    def explain(logged: Finding) -> tuple[str, str, bool] | None:
        for each in diagnosis.findings:
            # Any failure of a connection flushes it, but a warning is about one that went on.
            is_same = each.status == logged.status if logged.status else each.code == logged.code
            fits = each.status if logged.code == "flushed" else is_same
            if fits and each.severity == "error" and (each.named_in_log or not names_any):
                title = TITLES[each.code]
                where = f" ({title[0].lower()}{title[1:]})" + f" in flow {each.flow}" * bool(each.flow)
                return each.code, where, each.named_in_log
        return None

    return _weighed(diagnosis, evidence, explain, True)


def named(diagnosis: Diagnosis, flows: FlowTable, evidence: Evidence) -> Diagnosis:
    """Mark the findings that the logs name, in a diagnosis that was made without them."""
    if (mentions := mentions_in(evidence)) is None:
        return diagnosis
    ids = named_flows(flows, mentions)
    findings = [replace(each, named_in_log=each.flow in ids) for each in diagnosis.findings]
    return replace(diagnosis, findings=findings, log_flows=sorted(ids))
