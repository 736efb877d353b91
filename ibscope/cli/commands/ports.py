"""ibscope ports"""

import time
from itertools import count, islice

import click

from ibscope.cli import common
from ibscope.cli.sending import DURATION
from ibscope.errors import PortError


@click.command()
@common.as_json
@click.option("--watch", is_flag=True, help="Show each adapter's rates and rising errors until Ctrl-C.")
@click.option("--interval", type=DURATION, metavar="S", help="Between two readings; a second unless given.")
@click.option(
    "-c", "--count", "readings", type=click.IntRange(1), metavar="N", help="Stop after N intervals."
)
def ports(as_json: bool, watch: bool, interval: int | None, readings: int | None) -> None:
    """List this host's RDMA ports and interfaces, and how to capture on each.

    It tells what ibstat, ibdev2netdev and show_gids do, and needs no privilege.

    Example: ibscope ports --json
    """
    from ibscope.ports.sysfs import discover
    from ibscope.report import ports as report

    if not watch:
        common.refuse_given("without --watch", among=["interval", "readings"])
        common.emit((report.as_json if as_json else report.as_table)(discover()))
        return
    from ibscope.analysis.evidence.counters.live import Monitor

    if not discover().rdma:
        raise PortError("this host has no RDMA device whose counters could be watched")
    monitor, show = Monitor(), report.activity_json if as_json else report.activity_lines
    for _ in islice(count(), readings):
        time.sleep(interval / 1e9 if interval else 1)
        if not common.emit(show(monitor.sample())):
            return
