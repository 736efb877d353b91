"""A diagnosis as JSON, and as a ranked report that fits a screen."""

import json
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ibscope import units
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, NOTE, WARNING, Diagnosis, Finding
from ibscope.analysis.diagnosis.verdict import FAULTY, HEALTHY, INCONCLUSIVE, cost
from ibscope.analysis.performance.collectives import tables as steps_tables
from ibscope.codes import TITLES
from ibscope.report import logs
from ibscope.report.documents import as_object, long_document
from ibscope.report.topics import table_lines
from ibscope.terminal import printable
from ibscope.units import several

_SHOWN_FRAMES = 6
_SHOWN_HOSTS = 8
_SHOWN_FLOWS = 5
_BOLD, _DIM = "1", "2"
_COLOURS = {ERROR: "1;31", WARNING: "1;33", NOTE: "36"}
_INDENT = " " * 8
_OPENINGS = {HEALTHY: ["No fault found"], INCONCLUSIVE: ["Inconclusive"], FAULTY: []}


class Group(NamedTuple):
    """The findings of one code and severity, worst first."""

    findings: list[Finding]

    @property
    def worst(self) -> Finding:
        return self.findings[0]

    @property
    def title(self) -> str:
        flows = f", in {len(self.findings):,} flows" if len(self.findings) > 1 else ""
        where = " between {} and {}".format(*self.worst.between) if self.worst.between else ""
        if self.worst.point and self.worst.code.startswith("capture-"):
            where = f" at {self.worst.point}"
        named = ", named in the log" if self.worst.named_in_log else ""
        return TITLES[self.worst.code] + printable(where) + flows + named

    @property
    def cost(self) -> str:
        return cost(self.findings)

    @property
    def other_flows(self) -> str:
        return _some([finding.flow for finding in self.findings[1:] if finding.flow], _SHOWN_FLOWS)


def grouped(findings: Iterable[Finding], by_flow: bool = False) -> list[Group]:
    """Group the findings. Without `by_flow`, notes that are consequences are left to their causes."""
    groups: dict[object, Group] = {}
    for finding in findings:
        if by_flow or not finding.caused_by or finding.severity != NOTE:
            key = finding.code, finding.severity, finding.named_in_log, by_flow and finding.flow
            where = finding.between or (finding.code.startswith("capture-") and finding.point)
            # A finding from a log or from counters has no flow, and stands alone.
            is_logged = "log" in finding.details or (finding.connection and not finding.flow)
            groups.setdefault(
                (key, where, (is_logged and finding.summary) or None), Group([])
            ).findings.append(finding)
    return list(groups.values())


def _some(numbers: list[int], most: int) -> str:
    return ", ".join(map(str, numbers[:most])) + (", …" if numbers[most:] else "")


def counts(diagnosis: Diagnosis) -> str:
    """Return a few words for the verdict, with the number of kinds of finding of each severity."""
    kinds = Counter(group.worst.severity for group in grouped(diagnosis.findings))
    found = [several(kinds[severity], severity) for severity in (ERROR, WARNING, NOTE) if kinds[severity]]
    return ", ".join(_OPENINGS[diagnosis.verdict] + found)


def unjudged(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield what could not be judged, and how to capture it better."""
    for each in diagnosis.unjudged:
        yield f"Not judged, {several(each.packets, 'packet')}: {each.reason} {each.advice}".rstrip()


def overview(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield sentences that say what the capture, the logs and the counters hold."""
    evidence = diagnosis.evidence
    if not evidence or diagnosis.packets:
        yield from _capture_overview(diagnosis)
    if evidence:
        yield from logs.overview(evidence)


def _capture_overview(diagnosis: Diagnosis) -> Iterator[str]:
    yield (
        several(diagnosis.packets, "packet")
        + f" in {units.duration(diagnosis.duration_ns)}" * bool(diagnosis.duration_ns)
        + f"; {diagnosis.rdma_packets:,} {'is' if diagnosis.rdma_packets == 1 else 'are'} RDMA,"
        + f" in {several(diagnosis.flows, 'flow')}."
    )
    if diagnosis.ipoib_packets and not diagnosis.flows:
        yield "All of it is IPoIB: an ib0 interface does not show the verbs traffic beside it. ibdump does."
    if diagnosis.ect or diagnosis.cnps or diagnosis.ce:
        yield f"ECN: {diagnosis.ect:,} capable, {diagnosis.ce:,} marked, {several(diagnosis.cnps, 'CNP')}."
    if diagnosis.log_flows is not None:
        faulty = {finding.flow for finding in diagnosis.findings if finding.severity != NOTE}
        healthy = [flow for flow in diagnosis.log_flows if flow not in faulty]
        if not diagnosis.log_flows:
            yield "The log's errors name no connection of this capture."
        elif healthy:
            yield (
                f"The log names {'flows' if healthy[1:] else 'flow'} {_some(healthy, _SHOWN_FLOWS)}, where"
                " this capture shows no fault."
            )


class Screen(NamedTuple):
    width: int
    height: int
    coloured: bool

    def styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.coloured else text

    def wrapped(self, text: str, indent: str = _INDENT) -> list[str]:
        options: dict[str, Any] = {
            "initial_indent": indent,
            "subsequent_indent": indent,
            "break_on_hyphens": False,
        }
        return textwrap.wrap(printable(text), max(self.width, 40), **options)


def _title(group: Group, screen: Screen) -> str:
    worst = group.worst
    severity = screen.styled(f"{worst.severity.upper():7}", _COLOURS[worst.severity])
    return f"{severity} {screen.styled(worst.code, _BOLD)}: {group.title}" + (
        f" ({group.cost})" if group.cost else ""
    )


def _in_full(group: Group, screen: Screen) -> list[str]:
    worst = group.worst
    others = f"; also flows {group.other_flows}" if group.other_flows else ""
    return [
        *(screen.wrapped(f"Flow {worst.flow}, {worst.connection}{others}") if worst.flow else ()),
        *screen.wrapped(worst.summary),
        *screen.wrapped(worst.advice if worst.severity == NOTE else f"Next: {worst.advice}"),
        *(screen.styled(line, _DIM) for line in screen.wrapped(evidence(worst, _SHOWN_FRAMES))),
        "",
    ]


def _steps_lines(diagnosis: Diagnosis, screen: Screen, everything: bool) -> list[str]:
    if not (steps := diagnosis.steps):
        return []
    table = steps_tables.table(steps, None if everything else _SHOWN_HOSTS)
    rows = [line.rstrip() for line in table_lines(table)]
    return [
        *screen.wrapped(table.title, ""),
        *rows,
        *screen.wrapped("" if steps.culprits else steps.summary, ""),
        "",
    ]


def as_text(
    diagnosis: Diagnosis, name: str, screen: Screen, everything: bool, has_headline: bool = True
) -> Iterator[str]:
    """Yield a line for each kind of finding, and the worst in full as far as the screen has room."""
    groups = grouped(diagnosis.findings, by_flow=everything)
    tally = f" {counts(diagnosis)}." if diagnosis.verdict == FAULTY else ""
    lines = [screen.styled(line, _BOLD) for line in screen.wrapped(diagnosis.headline * has_headline, "")]
    lines += screen.wrapped(f"{name}: {' '.join(overview(diagnosis))}{tally}", "")
    lines += [line for each in unjudged(diagnosis) for line in screen.wrapped(each, "")]
    lines.append("")
    steps = _steps_lines(diagnosis, screen, everything)
    room, is_complete = (
        screen.height - len(lines) - len(steps) - len(groups) - 2 - bool(diagnosis.reports),
        True,
    )
    for place, group in enumerate(groups):
        details = _in_full(group, screen) if is_complete else []
        is_complete = is_complete and (everything or not place or len(details) <= room)
        lines += [_title(group, screen), *(details if is_complete else ())]
        room -= len(details)
    lines += [""] * bool(steps and lines[-1]) + steps
    if not is_complete or len(groups) < len(diagnosis.findings):
        lines.append(screen.styled("--all prints every finding in full.", _DIM))
    if topics := [report.topic for report in diagnosis.reports]:
        lines.append(screen.styled(f"`ibscope report` has more on: {', '.join(topics)}.", _DIM))
    if step := logs.next_capture(diagnosis.evidence):
        # The command is not wrapped, so that it can be copied.
        lines += [*[""] * bool(lines[-1]), *screen.wrapped(step[0], ""), f"  {printable(step[1])}"]
    yield "\n".join(lines).rstrip() + "\n"


def evidence(finding: Finding, most_frames: int) -> str:
    parts = [
        finding.frames
        and f"{'Frames' if finding.frames[1:] else 'Frame'} {_some(list(finding.frames), most_frames)}"
        + (f" of {finding.point}" if finding.point else ""),
        finding.status
        and f"the application {'sees' if finding.severity == ERROR else 'may see'} {finding.status}",
        finding.caused_by and f"follows from {finding.caused_by}",
        f"{finding.confidence}{'' if finding.confidence == CERTAIN else ', not proven'}",
    ]
    return " · ".join(part for part in parts if isinstance(part, str) and part)


def paragraphs(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    """Yield a report of logs and counters as plain paragraphs, each with its emphasis."""
    yield " ".join(overview(diagnosis)), ""
    for group in grouped(diagnosis.findings):
        worst = group.worst
        yield from (("", ""), (f"{worst.severity.upper():7} {worst.code}: {group.title}", worst.severity))
        yield worst.summary, ""
        yield worst.advice if worst.severity == NOTE else f"Next: {worst.advice}", "accent"
    if step := logs.next_capture(diagnosis.evidence):
        yield from (("", ""), (step[0], ""), (step[1], "accent"))


def _finding_object(finding: Finding) -> dict[str, Any]:
    found = as_object(finding) or {}
    return {key: value for key, value in found.items() if value or key not in ("point", "between")}


def as_json_lines(findings: Iterable[Finding]) -> Iterator[str]:
    return (json.dumps(_finding_object(finding), default=str) + "\n" for finding in findings)


def as_log(findings: Iterable[Finding], screen: Screen) -> Iterator[str]:
    """Yield each finding in full, under the time of its first packet."""
    for finding in findings:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC ", time.gmtime(finding.unix_time))
        group = Group([finding])
        yield "\n".join([when + _title(group, screen), *_in_full(group, screen), ""])


def as_json(diagnosis: Diagnosis, more: dict[str, Any] | None = None) -> Iterator[str]:
    names = ("packets", "rdma_packets", "ipoib_packets", "flows", "duration_ns")
    capture = {name: getattr(diagnosis, name) for name in names}
    congestion = {
        name: getattr(diagnosis, name)
        for name in ("ect", "ce", "cnps", "link_speed_bps", "link_speed_assumed")
    }
    congestion["pauses"] = list(map(as_object, diagnosis.pauses))
    head = {
        "verdict": diagnosis.verdict,
        "headline": diagnosis.headline,
        "unjudged": diagnosis.unjudged,
        "capture": capture,
        "congestion": congestion,
        "log_flows": diagnosis.log_flows,
        "steps": diagnosis.steps,
        "evidence": diagnosis.evidence,
    }
    return long_document(head | (more or {}), findings=map(_finding_object, diagnosis.findings))
