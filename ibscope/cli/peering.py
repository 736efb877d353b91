"""Holds what the commands that talk to a live peer share, and prints the result of `generate --connect`."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ibscope.cli import common
from ibscope.errors import IbscopeError
from ibscope.report.documents import document

if TYPE_CHECKING:
    from ibscope.cli.sending import Sending
    from ibscope.traffic.peer.host import Call
    from ibscope.traffic.scenario.drafts import Draft
    from ibscope.traffic.scenario.schema import Scenario

PROGRAM_HELP = "ibscope, rping, ibv_rc_pingpong, ib_write_bw, ib_read_bw, ib_send_bw, ib_atomic_bw or manual"


@contextlib.contextmanager
def counting_interrupts() -> Iterator[Callable[[], int]]:
    """Yield a function that returns how many times Ctrl-C or SIGTERM has arrived."""
    seen: list[int] = []
    with contextlib.ExitStack() as cleanup:
        for number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, number, signal.signal(number, lambda each, _: seen.append(each)))
        yield seen.__len__


def connect(
    draft: "Draft", scenario: "Scenario", target: str, name: str, sending: "Sending", as_json: bool
) -> None:
    """Run `generate --connect`, print its totals, and exit with 1 if there was a problem."""
    from ibscope.report.conversations import as_line
    from ibscope.traffic.peer import client, results
    from ibscope.traffic.peer.preparation import mention_idle_faults
    from ibscope.traffic.peer.roles import program_named
    from ibscope.traffic.peer.sessions import CLIENT
    from ibscope.traffic.peer.station import parse_address

    pace, program, server = sending.pace(), program_named(name), parse_address(target)
    if pace.pps or sending.multiplier or sending.side or len(sending.interfaces) > 1:
        raise IbscopeError("--connect takes one -i, and its pace from --rate; the peer sends its own side")
    scenario = client.checked(draft, scenario, program, server, pace)

    def totals(calls: "list[Call]") -> str:
        return as_line(results.summed(calls))

    with common.running_total(totals) as show:
        done = client.converse(
            draft,
            scenario,
            program,
            server,
            pace,
            port_name=sending.interfaces[0],
            notice=common.notice,
            watch_interrupts=counting_interrupts(),
            on_progress=show,
        )
    if done.is_abandoned:
        raise KeyboardInterrupt
    result = results.summed(done.calls)
    common.emit([document(result) if as_json else as_line(result), "\n"])
    if problems := result["problems"]:
        common.notice(problems[0] + f" (and {len(problems) - 1} more)" * (len(problems) > 1))
        may_mismatch = result["verified"] is not False and not scenario.faults
        if may_mismatch and (command := program.server_command(done.first_flow)):
            common.notice(f"the server to match is: {command}")
        sys.exit(1)
    mention_idle_faults(scenario, done.host, CLIENT, common.notice)
