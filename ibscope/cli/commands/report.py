"""ibscope report"""

import click

from ibscope.analysis.reports import MEASURED, TOPICS
from ibscope.cli import common


@click.command(epilog=common.FILE_HELP)
@common.file_argument
@common.read_file
@click.option(
    "-t", "--topic", "topics", multiple=True, metavar="NAME", help=f"Only this one: {', '.join(TOPICS)}."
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
    from ibscope.analysis.topics import reports_on
    from ibscope.report import topics as output
    from ibscope.units import parse_rate

    shown = set(topics or TOPICS) & set(MEASURED if display_filter else TOPICS)
    for name, users in (("each", ("storage", "subnet")), ("hosts", ("steps", "hosts"))):
        if shown and shown.isdisjoint(users):
            common.refuse_given(f"without the topic {' or '.join(users)}", among=[name])
    passes = Passes(common.the_file(file, read_file), decode_as)
    speed, filter = None if link_speed is None else parse_rate(link_speed), compile_filter(display_filter)
    with common.showing_progress(passes):
        reports = reports_on(passes, topics, filter, speed, hosts, each)
    if as_json:
        common.emit(output.as_json(reports))
    elif any(table.rows for one in reports for table in one.tables):
        common.emit(output.as_text(reports))
    elif not passes.damage:
        wanted = " or ".join(topics) or "any topic"
        common.notice(f"{passes.name}: nothing on {wanted} (packets read: {passes.frames_read:,})")
    if passes.damage:
        raise passes.damage
