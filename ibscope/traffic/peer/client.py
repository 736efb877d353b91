"""Runs a scenario as the client of a real server, for `generate --connect`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from ibscope import limits
from ibscope.errors import IbscopeError
from ibscope.ports import netlink
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.peer import station
from ibscope.traffic.peer.host import Call, Host
from ibscope.traffic.peer.preparation import Notice, is_from_command_line, is_given, mention_faults
from ibscope.traffic.peer.roles import BY_TCP, Program
from ibscope.traffic.peer.sessions import CLIENT
from ibscope.traffic.peer.wire import rival
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.scenario.schema import Flow, Scenario
from ibscope.traffic.sending.pace import Pace
from ibscope.traffic.sending.port import Port

_PROGRESS_NS = 500_000_000
_TOO_SOON = "it was stopped before it had connected"


class Conversation(NamedTuple):
    calls: list[Call]
    host: Host
    first_flow: Flow  # as it was planned for the port
    is_abandoned: bool = False  # It was interrupted before any connection was made.


def checked(
    draft: Draft, scenario: Scenario, program: Program, server: station.Address, pace: Pace
) -> Scenario:
    """Return the scenario at the pace's rate. Raise IbscopeError if a live client cannot run it."""
    if is_from_command_line(draft, "dst") and scenario.flows[0].dst != server:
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
    return scenario


def converse(
    draft: Draft,
    scenario: Scenario,
    program: Program,
    server: station.Address,
    pace: Pace,
    *,
    port_name: str,
    notice: Notice,
    watch_interrupts: AbstractContextManager[Callable[[], int]],
    on_progress: Callable[[list[Call]], None],
) -> Conversation:
    """Run a checked scenario to its end. One interrupt lets open messages finish; a second does not."""
    flows = scenario.flows
    calls: list[Call] = []
    with Port(port_name) as port:
        given = station.parse_address(str(flows[0].src)) if is_given(draft, "src") else None
        # A scenario's example address gives way to the port's own; --src borrows any.
        owned = [each for each in netlink.addresses(port.index) if each.version == server.version]
        is_example = given not in owned and not is_from_command_line(draft, "src")
        client = station.source_for(port, server, None if is_example and owned else given)
        uses_roce = any(flow.carrier != "iwarp" for flow in flows)
        if uses_roce and (warning := rival(port.name)):
            notice(warning)
        mention_faults(scenario, CLIENT, notice)
        with station.station(port, [client], uses_roce, flows[0].vlan) as own:
            host, loop = own.host, own.loop
            host.on_open = calls.append
            connections = own.planned(scenario, client, server, CLIENT)
            for each in connections[:1] if program.shares_bootstrap else connections:
                number = each.flow.port if is_given(draft, "port") else program.port
                own.dial(program, each, number, connections[1:])
            end, shown, is_stopping = loop.now() + (pace.duration_ns or NEVER), loop.now(), False
            host.is_stopping = lambda: is_stopping
            on_progress(calls)
            with watch_interrupts as interrupts:
                while not loop.is_idle and interrupts() < 2:
                    if interrupts() and not any(call.session and call.session.is_connected for call in calls):
                        for call in calls:
                            call.role.problem = call.role.problem or _TOO_SOON
                        return Conversation(calls, host, connections[0].flow, is_abandoned=True)
                    loop.turn()
                    is_spent = (
                        pace.packets and sum(call.role.totals.packets for call in calls) >= pace.packets
                    )
                    is_stopping = bool(interrupts() or is_spent or loop.now() >= end)
                    if loop.now() > shown + _PROGRESS_NS:
                        shown = loop.now()
                        on_progress(calls)
    return Conversation(calls, host, connections[0].flow)
