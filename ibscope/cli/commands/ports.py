"""ibscope ports"""

import click

from ibscope.cli import common


@click.command()
@common.as_json
def ports(as_json: bool) -> None:
    """List this host's RDMA ports and interfaces, and how to capture on each.

    It tells what ibstat, ibdev2netdev and show_gids do, and needs no privilege.

    Example: ibscope ports --json
    """
    from ibscope.ports.sysfs import discover
    from ibscope.report import ports as report

    common.emit((report.as_json if as_json else report.as_table)(discover()))
