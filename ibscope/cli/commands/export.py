"""ibscope export"""

import click

from ibscope.cli import common
from ibscope.errors import IbscopeError


@click.command(epilog=common.FILE_HELP)
@common.file_argument
@common.read_file
@click.option(
    "-w",
    "--write",
    "output",
    metavar="OUT",
    default="-",
    help="A .parquet or .csv file. By default CSV is printed.",
)
@common.force
@click.option(
    "--table",
    type=click.Choice(["packets", "messages", "flows", "findings"]),
    default="packets",
    help="What a row is. By default a packet.",
)
@common.display_filter
@click.option(
    "-e",
    "--field",
    "names",
    metavar="FIELD",
    multiple=True,
    help="A column of packets, instead of the usual ones.",
)
@click.option("--link-speed", metavar="SPEED", help="For findings, as in diagnose.")
@common.decode_as
def export(
    file: str | None,
    read_file: str | None,
    output: str,
    force: bool,
    table: str,
    display_filter: str | None,
    names: tuple[str, ...],
    link_speed: str | None,
    decode_as: tuple[str, ...],
) -> None:
    """Write packets, messages, flows or findings as Parquet or CSV.

    Example: ibscope export job.pcap --table messages -w messages.parquet
    """
    from ibscope.analysis.passes import Passes, compile_filter
    from ibscope.report import export as tables
    from ibscope.report.export_files import csv_bytes, writer_for
    from ibscope.units import parse_rate

    location = common.the_file(file, read_file)
    for option, given, allowed in (
        ("-e", names, ["packets"]),
        ("-Y", display_filter, ["packets", "messages", "flows"]),
        ("--link-speed", link_speed, ["findings"]),
    ):
        if given and table not in allowed:
            raise IbscopeError(f"{option} goes with --table {' or '.join(allowed)}")
    if output == "-":
        common.refuse_given("without -w", among=["force"])
    write = None if output == "-" else writer_for(output, [location], force)
    passes, chosen = Passes(location, decode_as), compile_filter(display_filter)
    with common.showing_progress(passes, wanted=write is not None):
        if table == "packets":
            rows = tables.packets(passes, chosen, names)
        elif table == "messages":
            rows = tables.messages(passes, chosen)
        elif table == "flows":
            rows = tables.flows(passes, chosen)
        else:
            rows = tables.findings(passes, None if link_speed is None else parse_rate(link_speed))
        if write:
            write(rows)
        else:
            common.emit(csv_bytes(rows))
    if passes.damage:
        raise passes.damage
