"""Says what was wrong with a capture's order and times, and withholds what that leaves in doubt."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ibscope import limits
from ibscope.analysis.calibration import repair
from ibscope.analysis.calibration.repair import Calibration, Defect
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, POSSIBLE, Diagnosis, Finding, Unjudged
from ibscope.analysis.reports import Report, Row, Table
from ibscope.units import duration, several

_ONE_CLOCK = "Capture both directions on one port, with one clock."
# Each repair's code, summary and advice
_REPAIRS = {
    repair.FILE_ORDER: (
        "capture-order",
        "The file has {packets} behind later ones, by up to {size}. They were analysed in the order of their"
        " times.",
        "A sniffer with several queues writes them in batches, and `mergecap -a` appends files. `reordercap`"
        " sorts a file for other tools.",
    ),
    repair.CLOCK_STEP: (
        "capture-clock",
        "The sniffer's clock steps back by about {size}. The {packets} from there on were moved to follow"
        " directly, so a wait across the step was longer than it seems.",
        "Let NTP or PTP settle before you capture.",
    ),
    repair.JITTER: (
        "capture-clock",
        "The sniffer's clock stamps {packets} up to {size} too early, though the sequence numbers show that"
        " the file's order is right. Each was given the time of the packet before it.",
        "Use the adapter's time stamps (tcpdump -j adapter_unsynced) where microseconds matter.",
    ),
    repair.SKEW: (
        "capture-clock",
        "Packets are stamped before those that caused them, so the two directions' clocks disagree. The"
        " {packets} of the early side were delayed by up to {size}. Latencies are uncertain by as much.",
        _ONE_CLOCK,
    ),
}
_UNREPAIRED = {
    repair.TANGLED: (
        "The capture's clock or order is wrong in a way that could not be repaired.",
        _ONE_CLOCK,
    ),
    repair.TOO_LARGE: (
        "The capture's clock or order is wrong, and only a finished capture of limited size is repaired.",
        f"Sort it with `reordercap`, or cut it to {limits.REORDERED_PACKETS:,} packets. Save a pipe's capture"
        " to a file first.",
    ),
    repair.HIDDEN_WAIT: (
        "The capture's clock stepped, so the wait across the step is unknown.",
        "Let NTP or PTP settle before you capture.",
    ),
    repair.HOSTS_APART: (
        "The capture's clocks disagree, so the times of different hosts cannot be compared.",
        _ONE_CLOCK,
    ),
    repair.UNTIMED: (
        "The capture has no times, so waits, timeouts and silence cannot be seen.",
        "Use the capture file itself, or a dump with times (tcpdump -tt -xx).",
    ),
}
# What one packet shows by itself stands, whatever the order.
_NEED_NO_ORDER = (
    "capture-", "nak-", "bad-", "malformed", "cm-rejected", "mpa-", "iwarp-terminate", "global-pause",
    "low-entropy", "ecmp-imbalance", "mad-error", "port-errors", "congestion", "qos-mismatch",
)  # fmt: skip
_NEED_TIMES = (
    "timeout-retry", "needless-retry", "reordering", "credit-stall", "cnp-ignored", "pause-ignored", "pfc-",
    "storage-slow", "incast",
)  # fmt: skip
_FRAME_IN_WORDS = re.compile(r"(?<=\b[Ff]rame )\d+")
_FRAME_HEADINGS = {"Frame", "Since frame", "Answer", "Transfers", "Completion"}


def unjudged(calibration: Calibration) -> Iterator[Unjudged]:
    for defect in calibration.defects:
        if defect.kind in _UNREPAIRED:
            reason, advice = _UNREPAIRED[defect.kind]
            yield Unjudged(reason, defect.packets, advice)


def _note(defect: Defect) -> Finding:
    code, summary, advice = _REPAIRS[defect.kind]
    return Finding(
        code=code,
        severity=NOTE,
        flow=None,
        count=defect.packets,
        frames=(defect.frame,),
        summary=summary.format(packets=several(defect.packets, "packet"), size=duration(defect.size_ns)),
        advice=advice,
        confidence=CERTAIN if defect.kind == repair.FILE_ORDER else LIKELY,
    )


def notes(calibration: Calibration) -> list[Finding]:
    """Return a note for each repair. Like the rules' findings, it cites a place on the wire."""
    repairs = (each for each in calibration.defects if each.kind in _REPAIRS)
    return [_note(each._replace(frame=calibration.place(each.frame))) for each in repairs]


def with_doubts(
    found: list[Finding], calibration: Calibration, packets: int, has_naks: bool
) -> list[Finding]:
    """Turn into notes the alarms that an unrepaired defect could have raised."""
    kinds = calibration.material(packets)

    # Only the order tells a loss from the retry that a damaged packet causes.
    is_loss_sure = has_naks and not any(
        each.code.startswith("bad-") and each.severity != NOTE for each in found
    )

    def is_doubtful(finding: Finding) -> bool:
        if kinds & {repair.TANGLED, repair.TOO_LARGE}:
            return not finding.code.startswith(_NEED_NO_ORDER)
        if repair.HOSTS_APART in kinds and finding.code in ("straggler", "slow-link"):
            return True
        needs_times = finding.code.startswith(_NEED_TIMES) or (
            finding.code == "packet-loss" and not is_loss_sure
        )
        return needs_times and bool(kinds & {repair.UNTIMED, repair.HIDDEN_WAIT})

    doubt = "The capture's times cannot be trusted, so this may be false: "
    return [
        replace(each, severity=NOTE, confidence=POSSIBLE, status=None, summary=doubt + each.summary)
        if each.severity != NOTE and is_doubtful(each)
        else each
        for each in found
    ]


def with_file_numbers(diagnosis: Diagnosis, calibration: Calibration) -> Diagnosis:
    """Replace each packet's place on the wire with its frame number in the file."""
    if calibration.rows is None:
        return diagnosis

    def digits(match: re.Match[str]) -> str:
        return str(calibration.frame(int(match[0])))

    def data(value: Any, is_frame: bool = False) -> Any:
        if isinstance(value, Mapping):
            return {key: data(each, str(key).endswith(("frame", "frames"))) for key, each in value.items()}
        if isinstance(value, list) or type(value) is tuple:
            return type(value)(data(each, is_frame) for each in value)
        return calibration.frame(value) if is_frame and value else value

    def row(shown: Row, table: Table) -> Row:
        cells = (
            re.sub(r"\d+", digits, cell) if heading in _FRAME_HEADINGS else cell
            for heading, cell in zip(table.headings, shown.cells, strict=False)
        )
        return Row(list(cells), [calibration.frame(each) for each in shown.frames])

    findings = [
        replace(
            each,
            frames=tuple(sorted(map(calibration.frame, each.frames))),
            summary=_FRAME_IN_WORDS.sub(digits, each.summary),
            details=data(each.details),
        )
        for each in diagnosis.findings
    ]
    reports = [
        Report(
            report.topic,
            data(report.data),
            [table._replace(rows=[row(each, table) for each in table.rows]) for table in report.tables],
        )
        for report in diagnosis.reports
    ]
    return replace(diagnosis, findings=findings, reports=reports)
