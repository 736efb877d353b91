"""ibscope impair"""

from dataclasses import asdict

import click

from ibscope import units
from ibscope.cli import common, peering
from ibscope.cli.sending import drafted, duration_option
from ibscope.errors import IbscopeError
from ibscope.report.documents import document


@click.command()
@click.argument("name", metavar="[SCENARIO]", required=False)
@click.option(
    "-i",
    "--interface",
    "port_names",
    metavar="PORT",
    multiple=True,
    help="One of the two ports; give it twice.",
)
@click.option("--fault", "faults", metavar="FAULT", multiple=True, help="Add one, such as 'drop psn=100'.")
@click.option("-Y", "--display-filter", "only", metavar="FILTER", help="Faults hit only frames that match.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="A scenario key, such as seed=7.")
@click.option("-c", "--count", type=click.IntRange(1), metavar="N", help="Stop after so many frames.")
@duration_option
@common.as_json
def impair(
    name: str | None,
    port_names: tuple[str, ...],
    faults: tuple[str, ...],
    only: str | None,
    settings: tuple[str, ...],
    count: int | None,
    duration: int | None,
    as_json: bool,
) -> None:
    """Forward frames between two ports, with faults, until Ctrl-C.

    It applies the faults of SCENARIO to the RoCE and iWARP traffic of the devices on either side.

    \b
    Examples:
      ibscope impair -i eth1 -i eth2 random-loss
      ibscope impair -i eth1 -i eth2 --fault 'drop psn=100 round=1..2' --duration 60
      ibscope impair -i eth1 -i eth2 --fault 'delay delay=5ms' -Y 'bth.opcode == 17'
    """
    from ibscope.report import impairment
    from ibscope.traffic.impair.bridge import bridge
    from ibscope.traffic.impair.faults import checked_filter, load_faults
    from ibscope.traffic.impair.forwarding import forward
    from ibscope.traffic.impair.middlebox import Middlebox

    for setting in settings:
        if setting.partition("=")[0].strip().lower().partition(".")[0] not in ("seed", "fault"):
            raise IbscopeError(f"--set {setting[:40]}: impair uses only seed, and such as fault.delay")
    seed, chosen = load_faults(
        drafted(name, {}, settings, faults), None if only is None else checked_filter(only)
    )
    box = Middlebox(chosen, seed)
    with peering.counting_interrupts() as interrupts, bridge(port_names, box) as wire:
        common.notice(
            f"forwarding between {' and '.join(port_names)}, with {units.several(len(chosen), 'fault')}"
        )
        with common.running_total(lambda _: f"{wire.received:,} frames, {box.hits.total():,} hit") as show:

            def goes_on() -> bool:
                show(None)
                return not interrupts()

            forwarded, failure = forward(wire, box, chosen, goes_on, duration, count)
    result = asdict(forwarded)
    common.emit([document(result) if as_json else impairment.as_text(result), "\n"])
    for line in impairment.losses(result):
        common.notice(line)
    if failure:
        raise failure
