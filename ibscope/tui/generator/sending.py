"""Asks where and how to send, has it confirmed, and sends in the background."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias

from ibscope import units
from ibscope.analysis.session.jobs import Job, Work
from ibscope.capture.frames import Frames
from ibscope.capture.source import Location
from ibscope.capture.spool import Spool
from ibscope.errors import IbscopeError, PortError
from ibscope.ports.sysfs import discover
from ibscope.report import sent as wording
from ibscope.traffic.replay.playback import Options, Replay
from ibscope.traffic.scenario import values
from ibscope.traffic.sending.pace import Pace, Pause
from ibscope.traffic.sending.port import Port
from ibscope.traffic.sending.sender import send
from ibscope.traffic.sending.sent import Sent
from ibscope.tui.view import Declined

if TYPE_CHECKING:
    from ibscope.tui.app import Shell

_SIDES = {"both": "both sides", "a": "only a, the requester", "b": "only b, the responder"}
_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class Order:
    port: str
    side: str = "both"
    pace: Pace = field(default_factory=Pace)
    pace_words: str = ""
    loops: int = 1


Source: TypeAlias = Callable[[Order, Sequence[Port | None], Callable[[str], None]], Iterable[Frames | Pause]]


def in_our_words(advice: str) -> str:
    """Name the form's keys where an error names the command line's flags."""
    return re.sub(
        r"--(dst-mac|src|dst|mtu|carrier)\b", lambda flag: f"the key {flag[1].replace('-', '_')}", advice
    )


def _pace(text: str) -> tuple[Pace, str]:
    if not text or text.lower().startswith("top"):
        return Pace(topspeed=bool(text)), text and "top speed"
    if packets := re.fullmatch(r"(.*?) ?(pps|packets/s)", text.lower()):
        return Pace(pps=values.positive(packets[1])), text
    return Pace(bits_per_second=values.rate(text)), units.rate(values.rate(text))


async def chosen_port(shell: "Shell", question: str, other_than: str = "") -> str:
    if shell.sending:
        raise IbscopeError("something is still being sent; x stops it")
    netdevs = [
        each for each in (await shell.jobs.call("looking", discover)).netdevs if each.name != other_than
    ]
    if not netdevs:
        raise PortError(f"this host has no {'other ' * bool(other_than)}network port")
    options = [
        f"{each.name:16} {each.link_layer:9} {each.state:10} MTU {each.mtu or '?':<6} {each.address or ''}"
        for each in netdevs
    ]
    return netdevs[await shell.ask.choice(question, options)].name


async def confirmed_order(shell: "Shell", what: str, can_loop: bool) -> Order:
    order = Order(await chosen_port(shell, "Send on which port?"))
    while True:
        details = [f"Side: {_SIDES[order.side]}", f"Pace: {order.pace_words or 'as the packets are timed'}"]
        details += [f"Loops: {order.loops:,}"] * can_loop + ["This puts real traffic on that port's network."]
        keys = {"y": f"send on {order.port}", "s": "side", "p": "pace"} | ({"l": "loops"} if can_loop else {})
        key = await shell.ask.key(f"Send {what} on {order.port}?", details, keys)
        if key == "y":
            return order
        if key == "s":
            order = replace(order, side=[*_SIDES, "both"][list(_SIDES).index(order.side) + 1])
            continue
        with contextlib.suppress(Declined):
            if key == "l":
                order = replace(order, loops=await shell.ask.text("Loops", values.positive, str(order.loops)))
            else:
                hint = "Such as 10G, 1000pps or top; or nothing for the times that the packets have."
                pace, words = await shell.ask.text("Pace", _pace, hint=hint)
                order = replace(order, pace=pace, pace_words=words)


class Sending:
    """Traffic that is being sent in the background. It outlives the view that began it."""

    def __init__(self, order: Order, source: Source) -> None:
        self._order = order
        self._stop = threading.Event()
        self._sent = Sent(order.pace)
        self._notices: list[str] = []
        self._job: Job[None] = Job(self._send(source))

    def _send(self, source: Source) -> Work[None]:
        yield None
        with Port(self._order.port) as port:
            ports = [None if self._order.side == other else port for other in "ba"]
            batches = source(self._order, ports, self._notices.append)
            if not self._stop.is_set():
                self._note(send(batches, ports, self._order.pace, self._stop, self._note))

    def _note(self, sent: Sent) -> None:
        self._sent = sent

    @property
    def is_done(self) -> bool:
        return self._job.is_done

    def words(self) -> str:
        return f"Sending on {self._order.port}; x stops · {wording.totals(self._sent)}"

    def report(self) -> tuple[str, bool]:
        """Return a message on how the sending ended, and whether that is a problem."""
        sent, error = self._sent, self._job.error or self._sent.error
        totals = [f"{self._order.port}: {'. '.join(wording.as_text(sent).splitlines())}"] * bool(
            sent.packets or not error
        )
        words = "; ".join(filter(None, (*totals, str(error or ""), wording.shortfall(sent), *self._notices)))
        return in_our_words(words), bool(error)

    def stop(self) -> None:
        self._stop.set()

    def close(self) -> None:
        self.stop()
        self._job.wait(_PATIENCE_SECONDS)


async def replay(shell: "Shell", what: str, capture: Location | Spool, decode_as: Sequence[str]) -> None:
    def source(
        order: Order, ports: Sequence[Port | None], notice: Callable[[str], None]
    ) -> Iterable[Frames | Pause]:
        location = capture.rewound() if isinstance(capture, Spool) else capture
        playback = Replay(location, Options(decode_as=decode_as, loops=order.loops))
        yield from playback.batches(ports)
        for line in (*playback.notices(Sent(order.pace, packets=1)), *filter(None, [playback.damage])):
            notice(str(line))

    shell.sending = Sending(await confirmed_order(shell, what, can_loop=True), source)
