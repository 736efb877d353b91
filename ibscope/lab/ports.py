"""Sends, captures and impairs on this host's ports."""

import contextlib
import os
import threading
from collections.abc import Sequence
from typing import Literal

from ibscope import plugins, units
from ibscope.analysis.session.live_filter import live_filter
from ibscope.capture import kinds
from ibscope.capture.destination import destination
from ibscope.capture.live import stream
from ibscope.capture.live.opening import open_live
from ibscope.capture.live.recording import Recorded, record
from ibscope.capture.series import Series
from ibscope.errors import IbscopeError, PortError
from ibscope.lab.arguments import drafted, paced, span
from ibscope.lab.running import Control, Running
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.generate.transmission import for_ports
from ibscope.traffic.impair.bridge import bridge
from ibscope.traffic.impair.faults import checked_filter, load_faults
from ibscope.traffic.impair.forwarding import Forwarded, forward
from ibscope.traffic.impair.middlebox import Middlebox
from ibscope.traffic.scenario.library import Source
from ibscope.traffic.sending import sender
from ibscope.traffic.sending.port import Port
from ibscope.traffic.sending.sent import Sent

_SIDES = {"a": 0, "b": 1, "both": None}


def send(
    scenario: Source,
    interface: str | Sequence[str],
    *,
    side: Literal["a", "b", "both"] = "both",
    pps: float | None = None,
    rate: int | str | None = None,
    topspeed: bool = False,
    limit: int | None = None,
    duration: float | str | None = None,
) -> Running[Sent]:
    """Send a scenario, as `generate -i` does. With two ports, each side has its own."""
    names = [interface] if isinstance(interface, str) else list(interface)
    if len(names) not in (1, 2):
        raise IbscopeError("name one port, or one for each side")
    if side not in _SIDES:
        raise IbscopeError(f"the side is a, b or both, not {side!r}")
    pace = paced(pps, rate, topspeed, limit, duration)
    loaded = load_scenario(drafted(scenario, pace))

    def work(control: Control) -> Sent:
        with contextlib.ExitStack() as cleanup:
            opened = {name: cleanup.enter_context(Port(name)) for name in dict.fromkeys(names)}
            ports = None if side == "b" else opened[names[0]], None if side == "a" else opened[names[-1]]
            generator = for_ports(loaded, ports, control.notices.append)
            control.notices += loaded.remarks
            control.ready.set()
            sent = sender.send(generator.captured(_SIDES[side]), ports, pace, control.stopping)
        if sent.error:
            raise sent.error
        return sent

    return Running(work, has_end=pace.is_limited or not loaded.is_endless)


def capture(
    interface: str,
    path: str | os.PathLike[str],
    *,
    filter: str | None = None,
    count: int | None = None,
    duration: float | str | None = None,
    snaplen: int = stream.SNAPLEN,
    direction: Literal["in", "out", "inout"] = "inout",
    force: bool = False,
) -> Running[Recorded]:
    """Record a port's packets in a file, as `ibscope capture` does."""
    if direction not in ("in", "out", "inout"):
        raise IbscopeError(f"the direction is in, out or inout, not {direction!r}")
    if snaplen < 1 or (count is not None and count < 1):
        raise IbscopeError("snaplen and count must be above 0")
    plugins.load()
    options = stream.Options(min(snaplen, stream.SNAPLEN), span(duration), direction=direction)
    select, wanted = live_filter(filter, ()), destination(path, kinds.CAPTURE, (), force, "force=True")

    def work(control: Control) -> Recorded:
        with open_live(interface, options) as live, Series(wanted) as output:

            def stop_when_asked() -> None:
                control.stopping.wait()
                live.stop()

            threading.Thread(target=stop_when_asked, daemon=True).start()
            live.on_notice = control.notices.append
            control.ready.set()
            try:
                recorded = record(live, output, count, select)
            finally:
                control.stopping.set()
        if live.failure:
            raise PortError(live.failure)
        return recorded

    return Running(work)


def impair(
    scenario: Source,
    interfaces: Sequence[str],
    *,
    filter: str | None = None,
    duration: float | str | None = None,
) -> Running[Forwarded]:
    """Forward frames between two ports with the scenario's faults, as `ibscope impair` does."""
    seed, faults = load_faults(drafted(scenario), None if filter is None else checked_filter(filter))
    names, duration_ns = [interfaces] if isinstance(interfaces, str) else interfaces, span(duration)

    def work(control: Control) -> Forwarded:
        with bridge(names, box := Middlebox(faults, seed)) as wire:

            def goes_on() -> bool:
                counts[:] = wire.received, box.hits.total()
                return not control.stopping.is_set()

            counts = [0, 0]
            control.progress = lambda: f"{units.several(counts[0], 'frame')}, {counts[1]:,} hit"
            control.ready.set()
            forwarded, failure = forward(wire, box, faults, goes_on, duration_ns)
        if failure:
            raise failure
        return forwarded

    return Running(work)
