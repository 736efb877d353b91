"""What `serve` and `generate --connect` share, and the run of the latter."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ibscope.cli import common
from ibscope.errors import IbscopeError
from ibscope.report.documents import document

if TYPE_CHECKING:
    from ibscope.cli.sending import Sending
    from ibscope.traffic.peer.host import Call, Host
    from ibscope.traffic.peer.roles import Program
    from ibscope.traffic.scenario.drafts import Draft
    from ibscope.traffic.scenario.schema import Flow, Scenario

PROGRAM_HELP = "ibscope, rping, ibv_rc_pingpong, ib_write_bw, ib_read_bw, ib_send_bw, ib_atomic_bw or manual"
CARRIERS = ("rocev2", "rocev1", "iwarp")
_SHOW_NS = 500_000_000


@contextlib.contextmanager
def counting_interrupts() -> Iterator[Callable[[], int]]:
    """Gives how often Ctrl-C or SIGTERM has come."""
    seen: list[int] = []
    with contextlib.ExitStack() as cleanup:
        for number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, number, signal.signal(number, lambda each, _: seen.append(each)))
        yield seen.__len__


def mention_faults(scenario: "Scenario", side: int) -> None:
    from ibscope.traffic.peer.station import foreign_faults

    for kind in dict.fromkeys(foreign_faults(scenario, side)):
        common.notice(f"{kind} happens in the {('server', 'client')[side]}, so it takes effect only there")


def mention_idle_faults(scenario: "Scenario", host: "Host", side: int) -> None:
    from ibscope.traffic.peer.station import foreign_faults

    for index, fault in enumerate(scenario.faults):
        if not host.hits[index] and fault.kind not in foreign_faults(scenario, side):
            common.notice(f"fault {index + 1} ({fault.kind}) hit no packet")


def is_given(draft: "Draft", key: str) -> bool:
    return any(key in flow for flow in draft.rows("flow"))


def complete(draft: "Draft", **defaults: object) -> None:
    """The program decides how to connect, so faults on the set-up need no cm = true."""
    from ibscope.traffic.scenario.schema import STREAMS

    for flow in draft.rows("flow"):
        if isinstance(flow, dict) and flow.get("op") not in STREAMS and not flow.get("protocol"):
            is_iwarp = str(flow.get("carrier")).lower() == "iwarp"
            flow |= defaults | ({} if is_iwarp else {"cm": True}) | flow


def suit(draft: "Draft", name: str) -> None:
    """Fills in what a stock server without options expects. A scenario's op gives way to the program's."""
    from ibscope.traffic.peer.roles import program_named
    from ibscope.traffic.scenario.schema import STREAMS

    program = program_named(name)
    for index, flow in enumerate(draft.rows("flow")):
        if isinstance(flow, dict) and program.ops:
            if flow.get("op") not in (*program.ops, *STREAMS) and not _is_typed(draft, "op", index):
                flow["op"] = program.ops[0]
            flow |= {**program.defaults, **flow}
    complete(draft)


def _is_typed(draft: "Draft", key: str, index: int = 0) -> bool:
    return draft.origin(("flow", index, key)) in (f"--{key}", "--set")


def connect(
    draft: "Draft", scenario: "Scenario", target: str, name: str, sending: "Sending", as_json: bool
) -> None:
    from ibscope import limits
    from ibscope.ports import netlink
    from ibscope.report.conversations import as_line
    from ibscope.traffic.peer import results, station
    from ibscope.traffic.peer.roles import BY_TCP, program_named
    from ibscope.traffic.peer.sessions import CLIENT
    from ibscope.traffic.peer.wire import rival
    from ibscope.traffic.sending.port import Port

    pace, program, server = sending.pace(), program_named(name), station.parse_address(target)
    if pace.pps or sending.multiplier or sending.side or len(sending.interfaces) > 1:
        raise IbscopeError("--connect takes one -i, and its pace from --rate; the peer sends its own side")
    if _is_typed(draft, "dst") and scenario.flows[0].dst != server:
        raise IbscopeError("--connect names the server; leave out dst")
    flows = tuple(replace(flow, rate=pace.bits_per_second or flow.rate) for flow in scenario.flows)
    scenario = replace(scenario, flows=flows)
    station.check_scenario(scenario)
    for flow in flows:
        station.usable(program, flow)
        if flow.carrier == "iwarp" and flow.vlan:
            raise IbscopeError("the kernel's TCP carries iWARP here; for a VLAN, give -i its own interface")
        if program.ops and not set(flow.op) <= set(program.ops):
            raise IbscopeError(f"{program.name} chooses its own operations; leave out --op")
    if program.connects == BY_TCP and len(flows) > 1:
        raise IbscopeError(f"the server of {program.name} takes one client, so give one flow")
    if sum(flow.qps for flow in flows) > limits.SERVED_CONNECTIONS:
        raise IbscopeError(f"a live peer makes at most {limits.SERVED_CONNECTIONS} connections; lower qps")
    calls: list[Call] = []
    with Port(sending.interfaces[0]) as port:
        given = station.parse_address(str(flows[0].src)) if is_given(draft, "src") else None
        # A scenario's example address gives way to the port's own; --src borrows any.
        owned = [each for each in netlink.addresses(port.index) if each.version == server.version]
        is_example = given not in owned and not _is_typed(draft, "src")
        client = station.source_for(port, server, None if is_example and owned else given)
        uses_roce = any(flow.carrier != "iwarp" for flow in flows)
        if uses_roce and (warning := rival(port.name)):
            common.notice(warning)
        mention_faults(scenario, CLIENT)
        with station.station(port, [client], uses_roce, flows[0].vlan) as own:
            host, loop = own.host, own.loop
            host.on_open = calls.append
            connections = own.planned(scenario, client, server, CLIENT)
            for each in connections[:1] if program.shares_bootstrap else connections:
                number = each.flow.port if is_given(draft, "port") else program.port
                own.dial(program, each, number, connections[1:])
            end, shown, is_stopping = loop.now() + (pace.duration_ns or 1 << 62), loop.now(), False
            host.is_stopping = lambda: is_stopping
            with (
                counting_interrupts() as interrupts,
                common.running_total(lambda _: as_line(results.summed(calls))) as show,
            ):
                while not loop.is_idle and interrupts() < 2:
                    if interrupts() and not any(call.session and call.session.is_connected for call in calls):
                        raise KeyboardInterrupt  # no message is under way
                    loop.turn()
                    is_spent = (
                        pace.packets and sum(call.role.totals.packets for call in calls) >= pace.packets
                    )
                    is_stopping = bool(interrupts() or is_spent or loop.now() >= end)
                    if loop.now() > shown + _SHOW_NS:
                        shown = loop.now()
                        show(None)
    result = results.summed(calls)
    common.emit([document(result) if as_json else as_line(result), "\n"])
    if problems := result["problems"]:
        common.notice(problems[0] + f" (and {len(problems) - 1} more)" * (len(problems) > 1))
        if result["verified"] is not False and not scenario.faults:
            _mention_command(program, connections[0].flow)
        sys.exit(1)
    mention_idle_faults(scenario, host, CLIENT)


def _mention_command(program: "Program", flow: "Flow") -> None:
    if command := program.server_command(flow):
        common.notice(f"the server to match is: {command}")
