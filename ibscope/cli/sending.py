"""What the commands that send share: options, ports, the run and its totals."""

import contextlib
import functools
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from ibscope import units
from ibscope.cli import common
from ibscope.errors import IbscopeError
from ibscope.report.documents import document
from ibscope.traffic.sending.pace import Pace, Pause

if TYPE_CHECKING:
    from ibscope.capture.frames import Frames
    from ibscope.traffic.scenario.drafts import Draft
    from ibscope.traffic.sending.port import Port
    from ibscope.traffic.sending.sent import Sent

_SIDES = {"a": "a", "b": "b", "both": "both", "requester": "a", "responder": "b"}
_QUIET_NS = 500_000_000
_SWITCH_SECONDS = 0.0002


class Parsed(click.ParamType[Any]):
    """An option's type that is parsed by a function, which raises IbscopeError for a bad value."""

    name = "value"

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except IbscopeError as error:
            raise IbscopeError(f"{param.opts[-1]}: {error}" if param else str(error)) from None


def _parse_number(text: str) -> float:
    match = re.fullmatch(
        r"((?:\d+\.?\d*|\.\d+)(?:e-?\d\d?)?) ?([kmg]?)(?:x|pps)?", text.strip().lower(), re.ASCII
    )
    if not match or not float(match[1]):
        raise IbscopeError(f"{text[:40]!r} is not a number above 0, such as 0.5, 2000 or 100k")
    return float(match[1]) * float(1000 ** " kmg".index(match[2] or " "))


def _parse_span(text: str) -> int:
    if not (span := units.parse_duration(text)):
        raise IbscopeError("it must be above 0")
    return span


NUMBER, DURATION = Parsed(_parse_number), Parsed(_parse_span)


@dataclass(frozen=True)
class Sending:
    """The values of the options that `generate` and `replay` share."""

    interfaces: tuple[str, ...]
    side: str | None
    pps: float | None
    rate: int | None
    mbps: float | None
    multiplier: float | None
    topspeed: bool
    limit: int | None
    duration: int | None  # nanoseconds
    forever: bool

    @property
    def only_side(self) -> int | None:
        """The side that --side chooses, 0 for a and 1 for b, or None for both."""
        return {"a": 0, "b": 1}.get(_SIDES[self.side or "both"])

    def pace(self, longest_gap_ns: int | None = None) -> Pace:
        given = [
            f"--{name}" for name in ("pps", "rate", "mbps", "multiplier", "topspeed") if getattr(self, name)
        ]
        if len(given) > 1:
            raise IbscopeError(f"{given[0]} and {given[1]} both set the pace; give one")
        rate = round(self.mbps * 1e6) if self.mbps else self.rate
        return Pace(
            self.pps, rate, self.multiplier or 1, self.topspeed, longest_gap_ns, self.limit, self.duration
        )

    @contextlib.contextmanager
    def ports(self, default_side: str = "both") -> "Iterator[tuple[Port | None, Port | None]]":
        """Open the port of each side that sends. `default_side` is what a single -i sends without --side."""
        from ibscope.traffic.sending.port import Port

        names = self.interfaces
        if not names:
            raise IbscopeError("name the port to send on, with -i PORT")
        if len(names) > 2:
            raise IbscopeError("give -i once, or twice for a port for each side")
        side = _SIDES[self.side or (default_side if len(names) == 1 else "both")]
        with contextlib.ExitStack() as cleanup:
            opened = {name: cleanup.enter_context(Port(name)) for name in dict.fromkeys(names)}
            yield None if side == "b" else opened[names[0]], None if side == "a" else opened[names[-1]]


duration_option = click.option(
    "--duration", type=DURATION, metavar="TIME", help="Stop after so many seconds, or such as 500ms."
)
_OPTIONS = (
    click.option(
        "-i",
        "--interface",
        "interfaces",
        metavar="PORT",
        multiple=True,
        help="The port to send on. Give it twice for side a on the first and side b on the second.",
    ),
    click.option(
        "--side",
        type=click.Choice(list(_SIDES), case_sensitive=False),
        metavar="a|b|both",
        help="Whose packets to send: a, who speaks first (the requester), b (the responder), or both.",
    ),
    click.option("-p", "--pps", type=NUMBER, metavar="N", help="Send N packets a second, such as 100k."),
    click.option(
        "--rate", type=Parsed(units.parse_bit_rate), metavar="RATE", help="Send at a bit rate, such as 10G."
    ),
    click.option("-M", "--mbps", type=NUMBER, metavar="N", help="The same as --rate, in Mb/s."),
    click.option(
        "-x", "--multiplier", type=NUMBER, metavar="X", help="Send X times as fast as the packets' times."
    ),
    click.option("-t", "--topspeed", is_flag=True, help="Send as fast as the port takes them."),
    click.option("-L", "--limit", type=click.IntRange(1), metavar="N", help="Stop after sending N packets."),
    duration_option,
    click.option("--forever", is_flag=True, help="Repeat until Ctrl-C, --limit or --duration."),
)


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options to a command, which gets them as one argument: `sending`, a Sending."""

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        shared = Sending(**{field.name: given.pop(field.name) for field in fields(Sending)})
        command(sending=shared, **given)

    decorated: Callable[..., None] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def run(batches: "Iterable[Frames | Pause]", ports: "Sequence[Port | None]", pace: Pace) -> "Sent":
    """Sends until the end, Ctrl-C or SIGTERM, with running totals on a terminal."""
    from ibscope.report import sent as wording
    from ibscope.traffic.sending.sender import send

    def show(sent: "Sent") -> None:
        if sent.duration_ns > _QUIET_NS:
            print(f"\r{wording.totals(sent)}\x1b[K", end="", file=sys.stderr, flush=True)

    stop = threading.Event()
    with contextlib.ExitStack() as cleanup:
        for number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        # Between batches the sending thread needs the GIL, and would wait 5 ms for it.
        cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        if sys.stderr.isatty():
            cleanup.callback(print, "\r\x1b[K", end="", file=sys.stderr, flush=True)
        return send(batches, ports, pace, stop, show if sys.stderr.isatty() else None)


def report(sent: "Sent", as_json: bool, more: Mapping[str, Any] | None = None) -> None:
    """Prints the totals, with `more` keys in JSON. Then raises the error that ended the run, if one did."""
    from ibscope.report import sent as wording

    if as_json:
        common.emit([document({**wording.as_object(sent), **(more or {})}), "\n"])
    else:
        common.emit([wording.as_text(sent)])
    if sent.error:
        raise sent.error
    if line := wording.shortfall(sent):
        common.notice(line)


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def drafted(
    name: str | None, keys: Mapping[str, str | None], settings: tuple[str, ...], faults: tuple[str, ...]
) -> "Draft":
    """Return the named scenario, or an empty one, with the command line's keys and faults applied."""
    from ibscope.traffic.scenario import library
    from ibscope.traffic.scenario.drafts import Draft, typed

    draft = Draft({"flow": [{}]}) if name is None else library.find(name)
    for key, value in keys.items():
        if value is not None:
            draft.set(key, typed(value), flag_of(key))
    for words in faults:
        draft.add_fault(words, "--fault")
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise IbscopeError(f"--set: write {setting[:40]!r} as KEY=VALUE, such as cm=true")
        draft.set(key, typed(value.strip()), "--set")
    return draft
