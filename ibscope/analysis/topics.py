"""The reports of `ibscope report` and `Capture.report`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ibscope.analysis.passes import Passes
from ibscope.analysis.performance import hosts as host_totals
from ibscope.analysis.performance import topics as measured
from ibscope.analysis.performance.collectives import tables as steps_tables
from ibscope.analysis.performance.host_names import read_host_names, with_names
from ibscope.analysis.reports import MEASURED, TOPICS, Report
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.decode.filters import Filter


def reports_on(
    passes: Passes,
    topics: Sequence[str],
    filter: "Filter | None",
    link_speed: int | None,
    hosts: str | os.PathLike[str] | None,
    is_itemised: bool = False,
) -> list[Report]:
    """Return the reports on these topics that have anything to say. No topic means all but `hosts`."""
    if unknown := set(topics) - set(TOPICS):
        raise IbscopeError(f"there is no topic {min(unknown)!r}; choose from {', '.join(TOPICS)}")
    if filter and (whole := set(topics) - set(MEASURED)):
        raise IbscopeError(f"-Y applies to {', '.join(MEASURED)}, and not to {min(whole)}")
    names = {} if hosts is None else read_host_names(hosts)
    if filter:
        performance, reports = passes.measured(filter, link_speed), []
    else:
        diagnosis = passes.diagnose(link_speed, is_itemised=is_itemised)
        timed = [with_names(one, names) for one in (diagnosis.steps, *diagnosis.other_steps) if one]
        performance = diagnosis.performance
        reports = [steps_tables.report(timed) if one.topic == "steps" else one for one in diagnosis.reports]
        if "hosts" in topics and (totals := host_totals.host_traffic(passes.flow_table, timed, names)):
            reports.append(host_totals.report(totals))
    reports = [one for one in reports if one.topic in topics or not topics]
    if performance and performance.senders:
        reports += [measured.TOPICS[each](performance) for each in MEASURED if each in topics or not topics]
    return reports
