"""ibscope report"""

import click

from ibscope.cli import common

_MEASURED = ("time", "congestion", "bursts")
_TOPICS = ("steps", "hosts", *_MEASURED, "storage", "subnet", "ipoib", "dcbx", "bootstrap")


@click.command(epilog=common.FILE_HELP)
@common.file_argument
@common.read_file
@click.option(
    "-t", "--topic", "topics", multiple=True, metavar="NAME", help=f"Only this one: {', '.join(_TOPICS)}."
)
@click.option("--each", is_flag=True, help="List every storage command and management request.")
@click.option("--link-speed", metavar="SPEED", help="Such as 100G. By default it is taken from the traffic.")
@common.display_filter
@click.option("--hosts", metavar="FILE", help="Names and ranks: ADDRESS NAME [RANK] on each line.")
@common.as_json
@common.decode_as
def report(
    file: str | None,
    read_file: str | None,
    topics: tuple[str, ...],
    each: bool,
    hosts: str | None,
    link_speed: str | None,
    display_filter: str | None,
    as_json: bool,
    decode_as: tuple[str, ...],
) -> None:
    """Show where the time went, congestion, bursts, storage latency, the subnet and more.

    Example: ibscope report job.pcap -t time --link-speed 400G
    """
    from ibscope.analysis.passes import Passes, compile_filter
    from ibscope.analysis.performance import hosts as host_totals
    from ibscope.analysis.performance.collectives import tables as steps_tables
    from ibscope.analysis.performance.host_names import read_host_names, with_names
    from ibscope.analysis.performance.topics import TOPICS
    from ibscope.errors import IbscopeError
    from ibscope.report import topics as output
    from ibscope.units import parse_rate

    passes = Passes(common.the_file(file, read_file), decode_as)
    if unknown := set(topics) - set(_TOPICS):
        raise IbscopeError(f"there is no topic {min(unknown)!r}; choose from {', '.join(_TOPICS)}")
    speed, filter = None if link_speed is None else parse_rate(link_speed), compile_filter(display_filter)
    if filter and (whole := set(topics) - set(_MEASURED)):
        raise IbscopeError(f"-Y applies to {', '.join(_MEASURED)}, and not to {min(whole)}")
    names = {} if hosts is None else read_host_names(hosts)
    with common.showing_progress(passes):
        if filter:
            performance, reports = passes.measured(filter, speed), []
        else:
            diagnosis = passes.diagnose(speed, is_itemised=each)
            timed = [with_names(one, names) for one in (diagnosis.steps, *diagnosis.other_steps) if one]
            performance = diagnosis.performance
            reports = [
                steps_tables.report(timed) if one.topic == "steps" else one for one in diagnosis.reports
            ]
            if "hosts" in topics and (totals := host_totals.host_traffic(passes.flow_table, timed, names)):
                reports.append(host_totals.report(totals))
    reports = [one for one in reports if one.topic in topics or not topics]
    if performance and performance.senders:
        reports += [TOPICS[topic](performance) for topic in _MEASURED if topic in topics or not topics]
    if as_json:
        common.emit(output.as_json(reports))
    elif any(table.rows for one in reports for table in one.tables):
        common.emit(output.as_text(reports))
    elif not passes.damage:
        common.notice(
            f"{passes.name}: nothing on {' or '.join(topics or _TOPICS)} (packets read:"
            f" {passes.frames_read:,})"
        )
    if passes.damage:
        raise passes.damage
