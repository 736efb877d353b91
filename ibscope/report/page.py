"""A diagnosis as one HTML page that loads nothing and runs nothing."""

import os
from collections.abc import Sequence

from ibscope import limits, units
from ibscope.analysis.diagnosis.findings import NOTE, Diagnosis
from ibscope.analysis.performance import topics
from ibscope.analysis.performance.collectives import tables as steps_tables
from ibscope.analysis.performance.measurements import most_held_back
from ibscope.analysis.reports import Table
from ibscope.report import logs, svg, verdict
from ibscope.report.pictures import Pictures
from ibscope.report.templating import render
from ibscope.report.verdict import Group

_MOST_FLOWS = 50


def _section(group: Group, pictures: Pictures) -> dict[str, object]:
    """Return what the template shows for the findings of one code."""
    worst = group.worst
    picture = pictures.of.get((worst.code, worst.flow))
    points = picture.series() if picture else []
    return {
        "title": (worst.severity, group.title, worst.code),
        "summary": worst.summary,
        "facts": {
            "Connection": worst.flow and f"Flow {worst.flow}, {worst.connection}",
            "Cost": group.cost,
            "Advice" if worst.severity == NOTE else "Check": worst.advice,
            "Evidence": verdict.evidence(worst, limits.EVIDENCE_FRAMES),
        },
        "psn_plot": len(points) > 2 and svg.psns(points, pictures.origin),
        "psn_legend": svg.legend(points),
        "ladder": picture and picture.rungs and svg.ladder(picture, pictures.origin),
        "flow_count": len(group.findings),
        "flows": [
            (
                each.flow or "",
                each.connection or "",
                f"{each.count:,}",
                Group([each]).cost,
                each.frames[0] if each.frames else "",
            )
            for each in group.findings[:_MOST_FLOWS]
        ],
    }


def _performance(diagnosis: Diagnosis) -> list[Table]:
    """Return the tables of the steps and of the senders' budgets."""
    collectives = (diagnosis.steps, *diagnosis.other_steps)
    tables = [steps_tables.table(each, _MOST_FLOWS) for each in collectives if each]
    if performance := diagnosis.performance:
        senders = most_held_back(performance.senders)
        table = topics.senders_table(performance, senders[:_MOST_FLOWS])
        some = f": the {_MOST_FLOWS} of {len(senders):,} most held back" * (len(senders) > _MOST_FLOWS)
        tables.append(table._replace(title=table.title + some))
    return tables


def page(diagnosis: Diagnosis, path: str, pictures: Pictures, tables: Sequence[Table] = ()) -> str:
    groups = verdict.grouped(diagnosis.findings)
    pauses = [
        (
            f"{each.source} ({each.sends_as})" if each.sends_as else each.source,
            "all" if each.priority is None else each.priority,
            f"{each.frames:,}",
            units.duration(each.paused_ns),
        )
        for each in (diagnosis.pauses if diagnosis.link_speed_bps else ())
    ]
    return render(
        "diagnosis.html",
        name=os.path.basename(path),
        headline=diagnosis.headline,
        unjudged=list(verdict.unjudged(diagnosis)),
        overview=" ".join(verdict.overview(diagnosis)),
        sections=[_section(group, pictures) for group in groups],
        tables=[*tables, *_performance(diagnosis)],
        next_capture=logs.next_capture(diagnosis.evidence),
        throughput=diagnosis.duration_ns and pictures.buckets.any() and svg.throughput(pictures),
        has_evidence=bool(pictures.evidence_times),
        pauses=pauses,
        link_speed=diagnosis.link_speed_bps and units.rate(diagnosis.link_speed_bps),
        is_speed_assumed=diagnosis.link_speed_assumed,
    )
