"""ibscope serve"""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from ibscope.cli import common, peering
from ibscope.cli.sending import DURATION
from ibscope.errors import IbscopeError, PortError
from ibscope.report.documents import document

if TYPE_CHECKING:
    from ibscope.traffic.peer.host import Call
    from ibscope.traffic.peer.roles import Program
    from ibscope.traffic.scenario.drafts import Draft
    from ibscope.traffic.scenario.schema import Scenario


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
@click.option(
    "--carrier", "carriers", type=click.Choice(peering.CARRIERS), multiple=True, help="Only this one."
)
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A scenario key, such as receives=4."
)
@click.option("--fault", "faults", metavar="FAULT", multiple=True, help="Add one, such as 'rnr message=3'.")
@click.option("-c", "--count", type=click.IntRange(1), metavar="N", help="Stop after so many connections.")
@click.option(
    "--duration", type=DURATION, metavar="TIME", help="Stop after so many seconds, or such as 500ms."
)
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
    from ibscope.cli.commands.generate import drafted
    from ibscope.ports import netlink
    from ibscope.report.conversations import as_line
    from ibscope.terminal import printable
    from ibscope.traffic.peer import results, station
    from ibscope.traffic.peer.roles import BY_HAND, program_named
    from ibscope.traffic.peer.sessions import SERVER
    from ibscope.traffic.peer.wire import rival
    from ibscope.traffic.sending.port import Port

    first = next((each for each in peering.CARRIERS if each in carriers), None)
    draft = drafted(name, {"carrier": first}, settings, faults)
    scenario, programs = _loaded(draft), [program_named(each) for each in names or ["ibscope"]]
    flow, ended, is_read = scenario.flows[0], 0, True
    station.check_scenario(scenario)
    by_hand = [each for each in programs if each.connects == BY_HAND]
    by_port = _by_port(
        [each for each in programs if each not in by_hand],
        number or peering.is_given(draft, "port") * flow.port,
    )
    carriers = carriers or (("iwarp",) if flow.carrier == "iwarp" else peering.CARRIERS)
    uses_roce = set(carriers) != {"iwarp"}
    if not uses_roce:
        for program in programs:
            station.usable(program, type(flow)(carrier="iwarp"))
    if by_hand:
        station.usable(by_hand[0], flow)
        if not peering.is_given(draft, "src"):
            raise IbscopeError("manual needs the client's address, as in --set src=192.0.2.1")

    def report(call: "Call") -> None:
        nonlocal ended, is_read
        ended, result = ended + 1, results.of_call(call)
        words = (
            f"{call.peer} ({call.program.name}, {call.carrier}):"
            f" {'; '.join([as_line(result), *result['problems']])}"
        )
        is_read &= common.emit([document(result) if as_json else printable(words), "\n"])

    with Port(port_name) as port, peering.counting_interrupts() as interrupts:
        own = [station.parse_address(each) for each in addresses] or netlink.addresses(port.index)
        if not own:
            raise PortError(f"{port.name} has no address; give it one, or borrow one with --address")
        if uses_roce and (warning := rival(port.name)):
            common.notice(warning)
        peering.mention_faults(scenario, SERVER)
        with station.station(port, own, uses_roce, flow.vlan) as server:
            host, loop = server.host, server.loop
            host.on_over, server.on_turned_away = report, common.notice
            server.listen(scenario, by_port, carriers)
            for program in by_hand:
                client = station.parse_address(str(flow.src))
                with station.advising(dst_mac="--set src_mac=MAC", src="--address", mtu="--set mtu=N"):
                    address = station.source_for(
                        port, client, next((each for each in own if each.version == client.version), None)
                    )
                    for connection in server.planned(scenario, client, address, SERVER):
                        host.stand_by(program, connection, loop.now())
            served = [
                *(f"{each.name} on port {at}" for at, each in by_port.items()),
                *(each.name for each in by_hand),
            ]
            common.notice(f"listening on {port.name} at {', '.join(map(str, own))}: {', '.join(served)}")
            end = loop.now() + (duration or 1 << 62)
            while is_read and not interrupts() and loop.now() < end and ended < (count or ended + 1):
                loop.turn(end)
            server.hang_up()
    peering.mention_idle_faults(scenario, host, SERVER)


def _loaded(draft: "Draft") -> "Scenario":
    """A fault's `qp` counts the clients, so it may be more than the flow's `qps`."""
    from ibscope import limits
    from ibscope.traffic.generate.registry import load_scenario

    has_qps = peering.is_given(draft, "qps")
    peering.complete(draft, op=["write", "send"], qps=limits.SERVED_CONNECTIONS)
    scenario = load_scenario(draft)
    if len(scenario.flows) > 1:
        raise IbscopeError("serve treats all its clients alike, so give one flow")
    return scenario if has_qps else replace(scenario, flows=(replace(scenario.flows[0], qps=1),))


def _by_port(programs: list["Program"], number: int) -> dict[int, "Program"]:
    by_port: dict[int, Program] = {}
    for program in programs:
        other = by_port.setdefault(number or program.port, program)
        if other is not program:
            raise IbscopeError(
                f"{other.name} and {program.name} would share port {number or program.port}; serve one"
            )
    return by_port
