"""A diagnosis as one HTML page that loads nothing and runs nothing."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import ibscope
from ibscope import limits, units
from ibscope.analysis.diagnosis.findings import NOTE, Diagnosis
from ibscope.analysis.reports import Table
from ibscope.report import svg, verdict
from ibscope.report.pictures import Pictures
from ibscope.report.svg import safe
from ibscope.report.verdict import Group

_MOST_ROWS = 50


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"<tr>{''.join(f'<td>{safe(cell)}</td>' for cell in row)}</tr>" for row in rows]
    return f"<table><tr>{''.join(f'<th>{heading}</th>' for heading in headings)}</tr>{''.join(lines)}</table>"


def _heading(group: Group) -> str:
    worst = group.worst
    return (
        f'<span class="badge {worst.severity}">{worst.severity}</span> {safe(group.title)}'
        f" <code>{worst.code}</code>"
    )


def _section(number: int, group: Group, pictures: Pictures) -> Iterator[str]:
    worst = group.worst
    yield f'<section id="finding-{number}"><h2>{_heading(group)}</h2><p>{safe(worst.summary)}</p><dl>'
    for term, words in (
        ("Connection", worst.flow and f"Flow {worst.flow}, {worst.connection}"),
        ("Cost", group.cost),
        ("Advice" if worst.severity == NOTE else "Check", worst.advice),
        ("Evidence", verdict.evidence(worst, limits.EVIDENCE_FRAMES)),
    ):
        yield f"<dt>{term}</dt><dd>{safe(words)}</dd>" if words else ""
    yield "</dl>"
    if picture := pictures.of.get((worst.code, worst.flow)):
        if len(points := picture.series()) > 2:
            yield (
                "<figure><figcaption>PSN over time"
                f" {svg.legend(points)}</figcaption>{svg.psns(points, pictures.origin)}</figure>"
            )
        if picture.rungs:
            yield (
                "<figure><figcaption>The packets around the first"
                f" evidence</figcaption>{svg.ladder(picture, pictures.origin)}</figure>"
            )
    if len(group.findings) > 1:
        rows = (
            (
                each.flow or "",
                each.connection or "",
                f"{each.count:,}",
                Group([each]).cost,
                each.frames[0] if each.frames else "",
            )
            for each in group.findings[:_MOST_ROWS]
        )
        which = f"The worst {_MOST_ROWS} of" if group.findings[_MOST_ROWS:] else "All"
        yield f"<details><summary>{which} {len(group.findings):,} flows</summary>"
        yield table(("Flow", "Connection", "Count", "Cost", "First frame"), rows) + "</details>"
    yield "</section>"


def _body(diagnosis: Diagnosis, name: str, pictures: Pictures, tables: Sequence[Table]) -> Iterator[str]:
    groups = verdict.grouped(diagnosis.findings)
    yield f"<header><p>{safe(name)}</p><h1>{verdict.headline(groups)}</h1>"
    yield f"<p>{safe(' '.join(verdict.overview(diagnosis)))}</p></header><ul>"
    yield from (
        f'<li><a href="#finding-{number}">{_heading(group)}</a></li>'
        for number, group in enumerate(groups, 1)
    )
    yield "</ul>"
    for title, headings, listed, _ in (each for each in tables if each.rows):
        yield f"<section><h2>{title}</h2>"
        yield table(headings, (row.cells for row in listed)) + "</section>"
    if diagnosis.duration_ns and pictures.buckets.any():
        marks = ' <span class="key nak">evidence</span>' if pictures.evidence_times else ""
        yield (
            "<figure><figcaption>RDMA throughput, both"
            f" directions{marks}</figcaption>{svg.throughput(pictures)}</figure>"
        )
    for number, group in enumerate(groups, 1):
        yield from _section(number, group, pictures)
    if diagnosis.pauses and diagnosis.link_speed_bps:
        assumed = " (assumed)" if diagnosis.link_speed_assumed else ""
        rows = (
            (
                each.source,
                "all" if each.priority is None else each.priority,
                f"{each.frames:,}",
                units.duration(each.paused_ns),
            )
            for each in diagnosis.pauses
        )
        yield f"<section><h2>Paused time at {units.rate(diagnosis.link_speed_bps)}{assumed}</h2>"
        yield table(("Asked by", "Priority", "Frames", "Paused"), rows) + "</section>"
    yield f"<footer>ibscope {ibscope.__version__}</footer>"


def page(diagnosis: Diagnosis, path: str, pictures: Pictures, tables: Sequence[Table] = ()) -> str:
    name = os.path.basename(path)
    return document(name, _body(diagnosis, name, pictures, tables))


def document(name: str, parts: Iterable[str]) -> str:
    body = "\n".join(parts)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>ibscope: {safe(name)}</title>
<style>{Path(__file__).with_name("page.css").read_text()}</style>
{body}
</html>
"""
