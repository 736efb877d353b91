"""ibscope serve"""

from typing import TYPE_CHECKING

import click

from ibscope.cli import common, peering
from ibscope.cli.sending import drafted, duration_option
from ibscope.report.documents import document
from ibscope.traffic.scenario.schema import LIVE_CARRIERS

if TYPE_CHECKING:
    from ibscope.traffic.peer.host import Call


@click.command()
@click.argument("name", metavar="[SCENARIO]", required=False)
@click.option("-i", "--interface", "port_name", metavar="PORT", required=True, help="The port to listen on.")
@click.option(
    "--address",
    "addresses",
    metavar="ADDRESS",
    multiple=True,
    help="Only this one; the port need not have it.",
)
@click.option(
    "--program", "names", metavar="NAME", multiple=True, help=f"Be the server of {peering.PROGRAM_HELP}."
)
@click.option(
    "--port",
    "number",
    type=click.IntRange(1, 0xFFFF),
    metavar="N",
    help="The RDMA-CM or TCP port; by default the program's.",
)
@click.option("--carrier", "carriers", type=click.Choice(LIVE_CARRIERS), multiple=True, help="Only this one.")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A scenario key, such as receives=4."
)
@click.option("--fault", "faults", metavar="FAULT", multiple=True, help="Add one, such as 'rnr message=3'.")
@click.option("-c", "--count", type=click.IntRange(1), metavar="N", help="Stop after so many connections.")
@duration_option
@common.as_json
def serve(
    name: str | None,
    port_name: str,
    addresses: tuple[str, ...],
    names: tuple[str, ...],
    number: int | None,
    carriers: tuple[str, ...],
    settings: tuple[str, ...],
    faults: tuple[str, ...],
    count: int | None,
    duration: int | None,
    as_json: bool,
) -> None:
    """Be a software RDMA server on RoCE and iWARP, until Ctrl-C.

    It prints a line for each connection that ends. SCENARIO gives it faults and settings.

    \b
    Examples:
      ibscope serve -i eth1
      ibscope serve -i eth1 --program ib_write_bw --fault 'drop every=1000'
    """
    from ibscope.report.conversations import as_line
    from ibscope.terminal import printable
    from ibscope.traffic.peer import results
    from ibscope.traffic.peer.server import run_server

    ended, is_output_open = 0, True

    def report(call: "Call") -> None:
        nonlocal ended, is_output_open
        ended, result = ended + 1, results.of_call(call)
        outcome = "; ".join([as_line(result), *result["problems"]])
        words = f"{call.peer} ({call.program.name}, {call.carrier}): {outcome}"
        is_output_open &= common.emit([document(result) if as_json else printable(words), "\n"])

    first = next((each for each in LIVE_CARRIERS if each in carriers), None)
    run_server(
        drafted(name, {"carrier": first}, settings, faults),
        port_name=port_name,
        addresses=addresses,
        names=names,
        number=number,
        carriers=carriers,
        duration_ns=duration,
        notice=common.notice,
        on_listening=common.notice,
        on_ended=report,
        is_done=lambda: not is_output_open or (count is not None and ended >= count),
        watch_interrupts=peering.counting_interrupts(),
    )
