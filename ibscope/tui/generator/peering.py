"""Serves, connects or impairs with the form's scenario, in the background."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ibscope import lab, units
from ibscope.errors import IbscopeError
from ibscope.report import conversations, impairment
from ibscope.traffic.peer.roles import programs
from ibscope.traffic.peer.station import parse_address
from ibscope.tui.generator.sending import chosen_port, in_our_words

if TYPE_CHECKING:
    from ibscope.tui.app import Shell

_PATIENCE_SECONDS = 3
_Report = tuple[str, bool]  # A message, and whether it is about a problem.


class Peering:
    """Work that outlives the view that began it, and has the bar of a sending."""

    def __init__(self, doing: str, running: lab.Running[Any], describe: Callable[[Any], _Report]) -> None:
        self._doing, self._running, self._describe = doing, running, describe

    @property
    def is_done(self) -> bool:
        return self._running.is_done

    def words(self) -> str:
        return f"{self._doing}; x stops · {self._running.progress}"

    def report(self) -> _Report:
        try:
            words, is_problem = self._describe(self._running.result)
        except IbscopeError as error:
            words, is_problem = str(error), True
        return in_our_words("; ".join([words, *self._running.notices])), is_problem

    def stop(self) -> None:
        self._running.cancel()

    def close(self) -> None:
        self.stop()
        with contextlib.suppress(IbscopeError, TimeoutError):
            self._running.wait(_PATIENCE_SECONDS)


async def _begin(
    shell: "Shell",
    question: str,
    doing: str,
    start: Callable[[], lab.Running[Any]],
    describe: Callable[[Any], _Report],
) -> None:
    await shell.ask.key(question, ["This puts real traffic on the network."], {"y": "begin"})
    try:  # Escape must not abandon this step, or the work would go on with nothing to stop it.
        running = await shell.jobs.call("opening the port", start, is_refresh=True)
    except IbscopeError as error:
        raise IbscopeError(in_our_words(str(error))) from None
    shell.sending = Peering(doing, running, describe)
    if running.notices:
        shell.say("; ".join(running.notices))


async def _chosen_program(shell: "Shell", question: str) -> str:
    names = sorted(programs(), key=lambda name: name != "ibscope")
    return names[
        await shell.ask.choice(question, [f"{name:16} {programs()[name].meaning}" for name in names])
    ]


def _of_conversation(done: lab.Conversation) -> _Report:
    return "; ".join([*done.problems[:1], conversations.as_line(asdict(done))]), bool(done.problems)


def _of_server(ended: list[lab.Conversation]) -> _Report:
    words = f"Served {units.several(len(ended), 'connection')}"
    if not ended:
        return words, False
    shown = next((each for each in ended if each.problems), ended[-1])
    last, is_problem = _of_conversation(shown)
    return f"{words}; {shown.peer}: {last}", is_problem


def _of_bridge(forwarded: lab.Forwarded) -> _Report:
    losses = list(impairment.losses(result := asdict(forwarded)))
    return "; ".join([*impairment.as_text(result).splitlines(), *losses]), bool(losses)


async def connect(shell: "Shell", scenario: Mapping[str, Any]) -> None:
    port = await chosen_port(shell, "Connect from which port?")
    given = str(next((each["dst"] for each in scenario.get("flow", ()) if "dst" in each), ""))
    address = str(await shell.ask.text("The server's address", parse_address, given))
    program = await _chosen_program(shell, "What does that server run?")
    await _begin(
        shell,
        f"Connect to {address} from {port}?",
        f"Talking to {address}",
        lambda: lab.connect(scenario, port, address, program=program),
        _of_conversation,
    )


async def serve(shell: "Shell", scenario: Mapping[str, Any]) -> None:
    port = await chosen_port(shell, "Serve on which port?")
    program = await _chosen_program(shell, "Be the server of which program?")
    await _begin(
        shell,
        f"Serve {program} on {port}?",
        f"Serving on {port}",
        lambda: lab.serve(scenario, port, program=program),
        _of_server,
    )


async def impair(shell: "Shell", scenario: Mapping[str, Any]) -> None:
    one = await chosen_port(shell, "Forward between which ports? The first")
    other = await chosen_port(shell, f"Forward between {one} and", other_than=one)
    await _begin(
        shell,
        f"Forward between {one} and {other}, with {units.several(len(scenario.get('fault', ())), 'fault')}?",
        f"Forwarding between {one} and {other}",
        lambda: lab.impair(scenario, [one, other]),
        _of_bridge,
    )
