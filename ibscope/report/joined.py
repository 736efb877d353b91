"""What joining adds to a diagnosis: tables of points, segments and routes, as text and as JSON."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import takewhile

from ibscope import units
from ibscope.analysis.joining.results import Clock, JoinedDiagnosis, Segment
from ibscope.analysis.reports import Row, Table
from ibscope.report import verdict
from ibscope.report.documents import as_object
from ibscope.report.topics import table_lines

_SHOWN_ROUTES = 8
_EVIDENCE = {"ttl": "TTL", "rtt": "RTT", "loss": "loss", "arguments": "arguments"}


def shortener(diagnosis: JoinedDiagnosis) -> Callable[[str], str]:
    """Return a function that removes from any text the folder that all points share."""
    levels = zip(*(each.name.split(os.sep)[:-1] for each in diagnosis.points), strict=False)
    folder = "".join(names[0] + os.sep for names in takewhile(lambda names: len(set(names)) == 1, levels))

    def shorten(text: str) -> str:
        for point in diagnosis.points:
            text = text.replace(point.name, point.name.removeprefix(folder))
        return text

    return shorten


def shortened(diagnosis: JoinedDiagnosis) -> JoinedDiagnosis:
    """Return the diagnosis with the points' short names in its findings."""
    short = shortener(diagnosis)
    findings = [
        replace(
            each,
            summary=short(each.summary),
            point=each.point and short(each.point),
            between=each.between and (short(each.between[0]), short(each.between[1])),
        )
        for each in diagnosis.findings
    ]
    return replace(diagnosis, findings=findings)


def _clock_cells(clock: Clock | None) -> tuple[str, str]:
    if clock is None:
        return "", ""
    offset = ("-" if clock.offset_ns < 0 else "+") + units.duration(abs(clock.offset_ns))
    if abs(clock.offset_ns) >= 10**6:
        offset = f"{clock.offset_ns / 1e9:+,.6f} s"
    error = (
        "with the delay" if clock.offset_error_ns is None else f"± {units.duration(clock.offset_error_ns)}"
    )
    drift = (
        "unknown"
        if clock.drift_ppm is None
        else f"{clock.drift_ppm:+.1f} ± {max(clock.drift_error_ppm or 0, 0.1):.1f} ppm"
    )
    return f"{offset} {error}", drift


def _points(diagnosis: JoinedDiagnosis, short: Callable[[str], str]) -> Table:
    references = {each.clock.against for each in diagnosis.points if each.clock}
    rows = []
    for each in diagnosis.points:
        offset, drift = _clock_cells(each.clock)
        if each.clock is None:
            offset = "the reference" if each.name in references else "no packet in common"
        elif len(references) > 1:
            offset += f" from {short(each.clock.against)}"
        rows.append(
            Row(
                (
                    short(each.name),
                    f"{len(each.files):,}",
                    f"{each.packets:,}",
                    f"{each.missed:,}",
                    offset,
                    drift,
                )
            )
        )
    return Table("Points", ("Point", "Files", "Packets", "Missed", "Clock", "Drift"), rows, (1, 2, 3))


def _segment_cells(segment: Segment) -> Iterator[str]:
    delay = segment.delay_ns
    yield from (f"{count:,}" for count in (segment.matched, segment.lost, segment.uncertain))
    yield from map(units.duration, (delay.p50, delay.p99)) if delay else ("", "")
    counts = segment.delayed, segment.reordered, segment.ce_marked, segment.dscp_rewritten
    yield from (f"{count:,}" for count in counts)
    yield _EVIDENCE[segment.ordered_by]


def tables(diagnosis: JoinedDiagnosis) -> list[Table]:
    """Return the tables of points, segments and routes."""
    short = shortener(diagnosis)
    segments = [Row((short(" → ".join(each.between)), *_segment_cells(each))) for each in diagnosis.segments]
    headings = [
        "Segment",
        "Matched",
        "Lost",
        "Unsure",
        "Delay p50",
        "p99",
        "Delayed",
        "Reordered",
        "CE",
        "DSCP",
    ]
    counts = Counter(each.points for each in diagnosis.routes)
    examples = {each.points: each for each in reversed(diagnosis.routes)}
    routes = [
        Row(
            (
                short(" → ".join(points)),
                f"{count:,}",
                f"{examples[points].flow}: {examples[points].connection}",
            )
        )
        for points, count in counts.most_common(_SHOWN_ROUTES)
    ]
    return [
        _points(diagnosis, short),
        Table("Segments", [*headings, "Order by"], segments, range(1, len(headings))),
        Table("Routes", ("Route", "Flows", "First flow"), routes, (1,)),
    ]


def remarks(diagnosis: JoinedDiagnosis) -> Iterator[str]:
    if diagnosis.ring:
        yield f"The hosts form a ring: {' → '.join([*diagnosis.ring, diagnosis.ring[0]])}."
    if not diagnosis.segments:
        yield "The captures have no packet that can be matched, so each was judged alone."
    if any(each.ordered_by == "arguments" for each in diagnosis.segments):
        yield "Neither TTLs nor round trips gave the order of some points: name the requester's side first."


def title(diagnosis: JoinedDiagnosis) -> str:
    first, *others = diagnosis.points
    if others:
        return units.several(len(diagnosis.points), "capture point")
    return f"{first.name} and {units.several(len(first.files) - 1, 'more file')} of one capture"


def as_text(diagnosis: JoinedDiagnosis, screen: verdict.Screen, everything: bool) -> Iterator[str]:
    if len(diagnosis.points) == 1:
        yield from verdict.as_text(diagnosis, title(diagnosis), screen, everything)
        return
    lines = [line for table in tables(diagnosis) if table.rows for line in ("\n", *table_lines(table))]
    words = [f"{line}\n" for remark in remarks(diagnosis) for line in screen.wrapped(remark, "")]
    lines += ["\n", *words] if words else []
    screen = screen._replace(height=screen.height - len(lines))
    yield from verdict.as_text(shortened(diagnosis), title(diagnosis), screen, everything)
    yield from lines


def as_json(diagnosis: JoinedDiagnosis) -> Iterator[str]:
    more = {name: list(map(asdict, getattr(diagnosis, name))) for name in ("points", "segments")}
    return verdict.as_json(
        diagnosis, more | {"routes": list(map(as_object, diagnosis.routes)), "ring": diagnosis.ring}
    )
