"""Runs a software RDMA server on a port, for `ibscope serve`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from ibscope import limits
from ibscope.errors import IbscopeError, PortError
from ibscope.ports import netlink
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.peer import station
from ibscope.traffic.peer.host import Call
from ibscope.traffic.peer.preparation import (
    Notice,
    complete_flows,
    is_given,
    mention_faults,
    mention_idle_faults,
)
from ibscope.traffic.peer.roles import BY_HAND, Program, program_named
from ibscope.traffic.peer.sessions import SERVER
from ibscope.traffic.peer.wire import rival
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.scenario.schema import LIVE_CARRIERS, Flow, Scenario
from ibscope.traffic.sending.port import Port


def run_server(
    draft: Draft,
    *,
    port_name: str,
    addresses: Sequence[str],
    names: Sequence[str],
    number: int | None,
    carriers: Sequence[str],
    duration_ns: int | None,
    notice: Notice,
    on_listening: Notice,
    on_ended: Callable[[Call], None],
    is_done: Callable[[], bool],
    watch_interrupts: AbstractContextManager[Callable[[], int]],
) -> None:
    """Serve the programs in `names` until an interrupt, the duration's end, or `is_done` returns True.

    `number` is the RDMA-CM or TCP port, if it is not the program's own.
    """
    scenario, programs = _loaded(draft), [program_named(each) for each in names or ["ibscope"]]
    flow = scenario.flows[0]
    station.check_scenario(scenario)
    by_hand = [each for each in programs if each.connects == BY_HAND]
    by_port = _by_port(
        [each for each in programs if each not in by_hand],
        number or is_given(draft, "port") * flow.port,
    )
    carriers = carriers or (("iwarp",) if flow.carrier == "iwarp" else LIVE_CARRIERS)
    uses_roce = set(carriers) != {"iwarp"}
    if not uses_roce:
        for program in programs:
            station.usable(program, Flow(carrier="iwarp"))
    if by_hand:
        station.usable(by_hand[0], flow)
        if not is_given(draft, "src"):
            raise IbscopeError("manual needs the client's address, as in --set src=192.0.2.1")

    with Port(port_name, needs_carrier=False) as port, watch_interrupts as interrupts:
        own = [station.parse_address(each) for each in addresses] or netlink.addresses(port.index)
        if not own:
            raise PortError(f"{port.name} has no address; give it one, or borrow one with --address")
        if uses_roce and (warning := rival(port.name)):
            notice(warning)
        mention_faults(scenario, SERVER, notice)
        with station.station(port, own, uses_roce, flow.vlan) as server:
            host, loop = server.host, server.loop
            host.on_over, server.on_turned_away = on_ended, notice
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
            on_listening(f"listening on {port.name} at {', '.join(map(str, own))}: {', '.join(served)}")
            end = loop.now() + (duration_ns or NEVER)
            while not is_done() and not interrupts() and loop.now() < end:
                loop.turn(end)
            server.hang_up()
    mention_idle_faults(scenario, host, SERVER, notice)


def _loaded(draft: Draft) -> Scenario:
    """Load the server's one flow. A fault's `qp` counts the clients, so it may exceed the flow's `qps`."""

    has_qps = is_given(draft, "qps")
    complete_flows(draft, op=["write", "send"], qps=limits.SERVED_CONNECTIONS)
    scenario = load_scenario(draft)
    if len(scenario.flows) > 1:
        raise IbscopeError("serve treats all its clients alike, so give one flow")
    return scenario if has_qps else replace(scenario, flows=(replace(scenario.flows[0], qps=1),))


def _by_port(programs: list[Program], number: int) -> dict[int, Program]:
    by_port: dict[int, Program] = {}
    for program in programs:
        other = by_port.setdefault(number or program.port, program)
        if other is not program:
            raise IbscopeError(
                f"{other.name} and {program.name} would share port {number or program.port}; serve one"
            )
    return by_port
