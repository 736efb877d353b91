"""Runs the software peer, as a server or as a client."""

from collections.abc import Sequence
from contextlib import nullcontext

from ibscope import units
from ibscope.errors import IbscopeError
from ibscope.lab.arguments import drafted, paced, span
from ibscope.lab.running import Control, Running
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.peer import client, results
from ibscope.traffic.peer.host import Call
from ibscope.traffic.peer.preparation import mention_idle_faults, suit_program
from ibscope.traffic.peer.results import Conversation
from ibscope.traffic.peer.roles import program_named
from ibscope.traffic.peer.server import run_server
from ibscope.traffic.peer.sessions import CLIENT
from ibscope.traffic.peer.station import parse_address
from ibscope.traffic.scenario.library import Source


def serve(
    scenario: Source | None,
    interface: str,
    *,
    program: str | Sequence[str] = "ibscope",
    address: str | None = None,
    count: int | None = None,
    duration: float | str | None = None,
) -> Running[list[Conversation]]:
    """Be a server, as `ibscope serve` is. The result has the totals of each connection."""
    draft, duration_ns = drafted(scenario), span(duration)
    if count is not None and count < 1:
        raise IbscopeError("the count must be above 0")

    def work(control: Control) -> list[Conversation]:
        ended: list[Conversation] = []
        control.progress = lambda: f"{units.several(len(ended), 'connection')} ended"
        run_server(
            draft,
            port_name=interface,
            addresses=[address] if address else [],
            names=[program] if isinstance(program, str) else program,
            number=None,
            carriers=(),
            duration_ns=duration_ns,
            notice=control.notices.append,
            on_listening=lambda _: control.ready.set(),
            on_ended=lambda call: ended.append(Conversation.of(results.of_call(call))),
            is_done=lambda: count is not None and len(ended) >= count,
            watch_interrupts=nullcontext(control.stopping.is_set),
        )
        return ended

    return Running(work)


def connect(
    scenario: Source,
    interface: str,
    address: str,
    *,
    program: str = "ibscope",
    rate: int | str | None = None,
    limit: int | None = None,
    duration: float | str | None = None,
) -> Running[Conversation]:
    """Be the client of the server at `address`, as `generate --connect` is."""
    pace, server = paced(None, rate, False, limit, duration), parse_address(address)
    suit_program(draft := drafted(scenario, pace), program)
    loaded = client.checked(draft, load_scenario(draft), chosen := program_named(program), server, pace)

    def work(control: Control) -> Conversation:
        def on_progress(calls: list[Call]) -> None:
            words = units.several(sum(call.role.totals.messages for call in calls), "message")
            control.progress = lambda: words
            control.ready.set()

        done = client.converse(
            draft,
            loaded,
            chosen,
            server,
            pace,
            port_name=interface,
            notice=control.notices.append,
            watch_interrupts=nullcontext(control.stopping.is_set),
            on_progress=on_progress,
        )
        result = Conversation.of(results.summed(done.calls))
        if not result.problems:
            mention_idle_faults(loaded, done.host, CLIENT, control.notices.append)
        return result

    return Running(work, has_end=pace.is_limited or not loaded.is_endless)
