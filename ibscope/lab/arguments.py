"""Reads the arguments that the functions of `ibscope.lab` share."""

from ibscope import plugins, units
from ibscope.errors import IbscopeError
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.sending.pace import Pace


def span(duration: float | str | None) -> int | None:
    """Return the nanoseconds of a number of seconds, or of text such as "500ms"."""
    if duration is None:
        return None
    if (
        nanoseconds := units.parse_duration(duration) if isinstance(duration, str) else round(duration * 1e9)
    ) <= 0:
        raise IbscopeError("the duration must be above 0")
    return nanoseconds


def paced(
    pps: float | None, rate: int | str | None, topspeed: bool, limit: int | None, duration: float | str | None
) -> Pace:
    if limit is not None and limit < 1:
        raise IbscopeError("the limit must be above 0")
    bits = units.parse_bit_rate(rate) if isinstance(rate, str) else rate
    return Pace(pps, bits, topspeed=topspeed, packets=limit, duration_ns=span(duration))


def drafted(scenario: library.Source | None, pace: Pace | None = None) -> Draft:
    """Return the scenario's draft. Under a pace with a limit, flows without a count go on until that."""
    plugins.load()
    draft = library.find({"flow": [{}]} if scenario is None else scenario)
    if pace and pace.is_limited:
        draft.make_endless(even_with_count=False)
    return draft
