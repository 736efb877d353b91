"""Measures flows through a device."""

from collections.abc import Iterable, Sequence

from ibscope.errors import IbscopeError
from ibscope.lab.arguments import drafted, paced, span
from ibscope.lab.running import Control, Running
from ibscope.traffic.measure import run as runs
from ibscope.traffic.measure.results import Measurement
from ibscope.traffic.measure.tables import Load
from ibscope.traffic.scenario.library import Source


def measure(
    scenario: Source | None,
    interface: str | Sequence[str],
    *,
    pps: float | None = None,
    rate: int | str | None = None,
    frame_sizes: Iterable[int] = (),
    duration: float | str | None = None,
    search: bool = False,
    tests: str | Iterable[str] = (),
    settle: float | str | None = None,
    listen: bool = False,
) -> Running[Measurement]:
    """Send a scenario's flows on the first port and count them on the second, as `ibscope measure` does."""
    names = [interface] if isinstance(interface, str) else list(interface)
    if pps is not None and rate is not None:
        raise IbscopeError("pps and rate both set the pace; give one")
    paced(pps, None if isinstance(rate, str) else rate, False, None, None)  # It refuses what is out of range.
    sizes, chosen = ",".join(map(str, frame_sizes)), tests if isinstance(tests, str) else ",".join(tests)
    order = runs.Order(
        names,
        runs.parse_load(rate) if isinstance(rate, str) else Load(pps, rate),
        runs.parse_frame_sizes(sizes) if sizes else (),
        span(duration),
        search,
        runs.parse_tests(chosen) if chosen else (),
        span(settle) or runs.SETTLE_NS,
    )
    if listen and (len(names) != 1 or order != runs.Order(names)):
        raise IbscopeError("a listener takes only the scenario and one port; the sender decides the rest")
    draft = drafted(scenario)

    def work(control: Control) -> Measurement:
        run = runs.Run(draft, order, control.notices.append)
        run.stop, control.progress = control.stopping, run.progress
        for _ in run.listening(control.ready.set) if listen else run.steps():
            control.ready.set()
        return run.result

    return Running(work, has_end=not listen)
