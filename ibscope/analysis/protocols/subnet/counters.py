"""Follows each port's error counters from one reading to the next."""

from collections import Counter
from dataclasses import dataclass, field

from ibscope.analysis.tracking.subnet.datagrams import Address, Datagram, named
from ibscope.analysis.tracking.tallies import Tally
from ibscope.decode.packing import Fields
from ibscope.wire import mad

MOST_PORTS = 1 << 16

_EXTENDED = "PERF_COUNTERS_EXTENDED"
_COUNTERS = named("PERF_COUNTERS", _EXTENDED)


@dataclass(slots=True)
class Series:
    """One port's readings of one attribute."""

    first_time: int
    serial: int
    last_time: int = 0
    frame: int = 0
    readings: int = 0
    has_errors: bool = False  # for PortCountersExtended, where they are optional
    errors: dict[str, int] = field(default_factory=dict)  # as last read, those that are not zero
    traffic: dict[str, int] = field(default_factory=dict)
    rises: Counter[str] = field(default_factory=Counter)
    evidence: Tally = field(default_factory=Tally)


@dataclass(slots=True)
class Port:
    basic: Series | None = None
    extended: Series | None = None

    @property
    def series(self) -> list[Series]:
        return [each for each in (self.basic, self.extended) if each]

    @property
    def rises(self) -> Counter[str]:
        """How much each counter rose; the larger figure where both attributes count it."""
        most: Counter[str] = Counter()
        for each in self.series:
            most |= each.rises
        return most

    @property
    def span_ns(self) -> int:
        return max(each.last_time - each.first_time for each in self.series)

    @property
    def saturated(self) -> list[str]:
        """The counters that have stopped at their highest value, with no wider one to go by."""
        errors = self.basic.errors if self.basic else {}
        wider = self.extended.errors if self.extended else {}
        return [
            name
            for name in errors
            if errors[name] == (1 << mad.ERROR_COUNTERS[name]) - 1 and name not in wider
        ]


class Counters:
    def __init__(self) -> None:
        self.ports: dict[tuple[Address, int], Port] = {}
        self._wide: set[Address] = set()  # those whose extended counters include the errors

    def observe(self, answer: Datagram, serial: int) -> None:
        """Take an answer of the performance class that reports no failure."""
        agent = answer.first("MAD_CLASS_PORT_INFO")
        if agent and agent["capabilitymask2"] & mad.HAS_WIDE_ERROR_COUNTERS and len(self._wide) < MOST_PORTS:
            self._wide.add(answer.source)
        for kind, fields in answer.each(_COUNTERS):
            key = answer.source, fields["portselect"]
            if key not in self.ports and len(self.ports) == MOST_PORTS:
                return
            port = self.ports.get(key) or self.ports.setdefault(key, Port())
            has_errors = kind != _EXTENDED or answer.source in self._wide
            if kind != _EXTENDED:
                series = port.basic = port.basic or Series(answer.time, serial)
            elif port.extended and (port.extended.has_errors or not has_errors):
                series = port.extended
            else:  # Any readings so far are nothing to compare the errors with.
                series = port.extended = Series(answer.time, serial, has_errors=has_errors)
            _read(series, answer, fields, has_errors)


def _read(series: Series, answer: Datagram, fields: Fields, has_errors: bool) -> None:
    errors = {name: count for name in mad.ERROR_COUNTERS if has_errors and (count := fields[name.lower()])}
    # One that fell was cleared, at an unknown time.
    if series.readings and errors != series.errors and (rises := Counter(errors) - Counter(series.errors)):
        series.rises += rises
        series.evidence.add([series.frame, answer.frame])
    series.errors, series.frame, series.last_time = errors, answer.frame, answer.time
    series.traffic = {name: fields[name.lower()] for name in mad.TRAFFIC_COUNTERS}
    series.traffic["PortXmitWait"] = fields["portxmitwait"] if has_errors else 0
    series.readings += 1


def port_name(number: int) -> str:
    return "all ports" if number == mad.ALL_PORTS else f"port {number}"
