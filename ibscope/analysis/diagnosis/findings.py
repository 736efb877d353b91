"""What a diagnosis consists of."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ibscope import limits
from ibscope.analysis.diagnosis.verdict import headline, verdict
from ibscope.analysis.performance.collectives.results import Steps
from ibscope.analysis.reports import Report

if TYPE_CHECKING:
    from ibscope.analysis.performance.summary import Performance

SEVERITIES = ERROR, WARNING, NOTE = "error", "warning", "note"
CERTAIN, LIKELY, POSSIBLE = "certain", "likely", "possible"

# What an application's failed work completion says.
INVALID_REQUEST = "IBV_WC_REM_INV_REQ_ERR (9)"
REMOTE_ACCESS = "IBV_WC_REM_ACCESS_ERR (10)"
REMOTE_OPERATION = "IBV_WC_REM_OP_ERR (11)"
RETRY_EXCEEDED = "IBV_WC_RETRY_EXC_ERR (12)"
RNR_RETRY_EXCEEDED = "IBV_WC_RNR_RETRY_EXC_ERR (13)"
FLUSHED = "IBV_WC_WR_FLUSH_ERR (5)"


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One code on one flow, or on the whole capture if `flow` is None. See docs/reference/findings.md."""

    code: str
    severity: str
    flow: int | None
    count: int
    frames: tuple[int, ...]
    summary: str
    advice: str
    confidence: str = CERTAIN
    connection: str | None = None
    status: str | None = None
    stalled_ns: int = 0
    repeated_bytes: int = 0
    caused_by: str | None = None
    named_in_log: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)
    point: str | None = None  # of several, the one whose frames these are
    between: tuple[str, str] | None = None  # two points, upstream first
    unix_time: int | None = field(default=None, compare=False)  # of its first frame, in whole seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Paused:
    """What one port asked of its neighbour on one priority, or on all if `priority` is None."""

    source: str
    priority: int | None
    frames: int
    paused_ns: int
    longest_ns: int
    sends_as: str | None = None  # the one address that its RDMA packets come from


@dataclass(frozen=True, slots=True)
class Unjudged:
    """Packets that the capture does not show well enough to judge.

    A rule appends one to `RuleContext.unjudged`, and an earlier stage to `Survey.unjudged`. Those with
    equal reasons are added up. Enough packets that may hide a fault make the verdict inconclusive.
    """

    reason: str  # a whole sentence with no count in it, such as "Their opcodes are unknown."
    packets: int
    advice: str = ""  # how to capture them better
    may_hide_fault: bool = True  # a loss, a refusal or silence could not have been seen among them
    rules_out_healthy: bool = False  # however few they are


@dataclass(frozen=True, slots=True)
class Consulted:
    """A log or a dump of counters, and how many of its lines were understood."""

    name: str
    kind: str  # log or counters
    formats: list[str]
    understood: int
    unread: int
    alarming: int = 0  # of the unread lines, those that may tell of a failure of RDMA
    first_alarming: int = 0  # a line number
    damage: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class EvidenceSummary:
    """What logs and counters add to a diagnosis, besides their findings."""

    inputs: list[Consulted]
    has_capture: bool
    doubt: str  # why the verdict cannot be healthy, if it cannot
    remarks: list[str]  # such as which finding explains a logged status
    capture_on: str | None
    capture_command: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    """`findings` are worst first. `ect`, `ce` and `cnps` count packets."""

    findings: list[Finding]
    packets: int
    rdma_packets: int
    ipoib_packets: int
    flows: int
    duration_ns: int
    ect: int
    ce: int
    cnps: int
    pauses: list[Paused]
    link_speed_bps: int | None
    link_speed_assumed: bool
    log_flows: list[int] | None = None
    reports: list[Report] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    performance: "Performance | None" = field(default=None, compare=False, repr=False)  # of the first capture
    steps: Steps | None = None  # of a collective with a culprit, or else of the largest
    other_steps: list[Steps] = field(default_factory=list)
    evidence: EvidenceSummary | None = None

    @property
    def verdict(self) -> str:
        """`healthy`, `faulty` or `inconclusive`."""
        return verdict(self)

    @property
    def headline(self) -> str:
        """One sentence: the root cause, where and when it was, and what it cost."""
        return headline(self)


def rank(finding: Finding) -> tuple[Any, ...]:
    severity = SEVERITIES.index(finding.severity)
    return (
        not finding.named_in_log,
        severity,
        -finding.stalled_ns,
        finding.caused_by is not None,
        -finding.count,
        finding.frames[:1],
        finding.code,
    )


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One for each code and flow. The worst speaks, and the next is added to its summary.

    Two directions or ports can stall at the same time, so the longest stall stands for them all.
    """
    groups: dict[tuple[str, int | None], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.flow), []).append(finding)
    return [merged_finding(group, max(each.stalled_ns for each in group)) for group in groups.values()]


def merged_finding(group: list[Finding], stalled_ns: int) -> Finding:
    if len(group) == 1:
        return group[0]
    group = sorted(group, key=lambda each: (not each.count, rank(each)))
    details = dict(group[0].details)
    if any("toward" in each.details for each in group):
        details["toward"] = list(
            dict.fromkeys(end for each in group for end in each.details.get("toward", ()))
        )
    summaries = list(dict.fromkeys(finding.summary for finding in group))
    frames = list(dict.fromkeys(frame for finding in group for frame in finding.frames))
    return replace(
        group[0],
        count=sum(finding.count for finding in group),
        frames=tuple(sorted(frames[: limits.EVIDENCE_FRAMES])),
        summary=" ".join(summaries[:2]) + (f" And {len(summaries) - 2:,} more." if summaries[2:] else ""),
        stalled_ns=stalled_ns,
        details=details,
        repeated_bytes=sum(finding.repeated_bytes for finding in group),
    )


def as_consequence(finding: Finding, cause: str) -> Finding:
    """One cause gives one error or warning. What else it left on the wire stays as a note, for scripts."""
    return replace(finding, severity=NOTE, caused_by=cause)
