"""Latency by command, split between the fabric and the target."""

from functools import cache, partial
from typing import Any

import numpy as np

from ibscope import units
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.protocols.storage.parties import parties
from ibscope.analysis.protocols.storage.totals import Totals, frames_of, protocol_of
from ibscope.analysis.reports import Report, Row, Table

_PARTS = ("latency_ns", "fabric_ns", "target_ns")
_SHARES = ("p50", "p90", "p99", "max")
_UNTIMED = {
    "without_completion": "The capture has the command, but no completion after it",
    "without_command": "The capture has the completion, but no command before it",
}


def storage_report(
    case: RuleContext, totals: Totals, unmatched: tuple[int, int], is_itemised: bool
) -> Report | None:
    """`unmatched` counts the commands and the completions that the timelines had to drop."""
    still_open = sum(tally.count for tally in totals.tallies.totals("open").values())
    untimed = dict(zip(_UNTIMED, (unmatched[0] + still_open, unmatched[1]), strict=True))
    who = cache(partial(parties, case))
    groups: dict[tuple[str, ...], list[int]] = {}
    flows: dict[tuple[str, ...], set[int]] = {}
    for (owner, operation), series in totals.series.items():
        groups.setdefault(key := (who(owner).target, *_naming(operation).values()), []).append(series)
        flows.setdefault(key, set()).add(who(owner).flow)
    group_of = np.zeros(len(totals.series), np.int64)
    for number, members in enumerate(groups.values()):
        group_of[members] = number
    percentiles = [each.percentiles(group_of) for each in totals.latencies] if groups else []
    summary: list[dict[str, Any]] = []
    for number, (key, members) in enumerate(groups.items()):
        count, size, errors = totals.sums[members].sum(axis=0).tolist()
        summary.append(
            dict(zip(("target", "protocol", "command"), key, strict=True))
            | {"count": count, "errors": errors, "bytes": size}
            | {
                part: dict(zip(_SHARES, each[number], strict=True))
                for part, each in zip(_PARTS, percentiles, strict=True)
            }
            | {"flows": sorted(flows[key])}
        )
    summary.sort(key=lambda each: (each["target"], -each["count"], each["protocol"], each["command"]))
    listed = [_command(each, who(each.owner).flow) for each in totals.listed]
    if not (summary or listed or any(untimed.values())):
        return None
    title = "Every storage command" if is_itemised else "The slowest storage commands"
    return Report(
        "storage",
        {"commands": summary, "each" if is_itemised else "slowest": listed, "untimed": untimed},
        [_summary_table(summary), _untimed_table(untimed), _commands_table(title, listed)],
    )


def _untimed_table(untimed: dict[str, int]) -> Table:
    rows = [Row((f"{count:,}", _UNTIMED[why])) for why, count in untimed.items() if count]
    return Table("Storage commands that could not be timed", ("Count", "Reason"), rows, (0,))


def _naming(operation: int) -> dict[str, Any]:
    protocol, code = protocol_of(operation)
    return {"protocol": protocol.name, "command": protocol.operation_name(code)}


def _command(command: Any, flow: int) -> dict[str, Any]:
    protocol, code = protocol_of(command.operation)
    times = command.total, command.fabric, command.total - command.fabric
    return {
        "frame": command.start,
        "flow": flow,
        **_naming(command.operation),
        "bytes": command.size,
        "status": (
            (protocol.status_name(code, command.status) if command.status else "ok") if command.end else None
        ),
        **{part: time if command.end else None for part, time in zip(_PARTS, times, strict=True)},
        "transfer_frames": [command.first, command.last] if command.first else None,
        "completion_frame": command.end or None,
        "frames": frames_of(command),
    }


def _summary_table(summary: list[dict[str, Any]]) -> Table:
    headings = (
        "Target",
        "Command",
        "Count",
        "Errors",
        "Bytes",
        "p50",
        "p99",
        "Max",
        "Fabric p50",
        "p99",
        "Target p50",
        "p99",
    )
    rows = [
        Row(
            (
                each["target"],
                f"{each['protocol']} {each['command']}",
                f"{each['count']:,}",
                f"{each['errors']:,}",
                units.size(each["bytes"]),
                *(units.duration(each["latency_ns"][share]) for share in ("p50", "p99", "max")),
                *(units.duration(each[part][share]) for part in _PARTS[1:] for share in ("p50", "p99")),
            )
        )
        for each in summary
    ]
    return Table("Storage latency, as the capture point saw it", headings, rows, range(2, len(headings)))


def _commands_table(title: str, listed: list[dict[str, Any]]) -> Table:
    headings = (
        "Frame",
        "Flow",
        "Command",
        "Bytes",
        "Latency",
        "Fabric",
        "Target",
        "Transfers",
        "Completion",
        "Status",
    )
    rows = [
        Row(
            (
                str(each["frame"]),
                str(each["flow"]),
                f"{each['protocol']} {each['command']}",
                units.size(each["bytes"]),
                *("-" if each[part] is None else units.duration(each[part]) for part in _PARTS),
                "–".join(map(str, dict.fromkeys(each["transfer_frames"] or "-"))),
                str(each["completion_frame"] or "-"),
                each["status"] or "not completed",
            ),
            each["frames"],
        )
        for each in listed
    ]
    return Table(title, headings, rows, (0, 1, *range(3, 9)))
