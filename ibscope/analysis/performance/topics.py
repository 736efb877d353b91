"""The reports `time`, `congestion` and `bursts`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from ibscope.analysis.performance.measurements import Budget
from ibscope.analysis.performance.summary import Performance
from ibscope.analysis.reports import Report, Row, Table
from ibscope.units import duration, rate, size

_PART_HEADINGS = ("Span", "Sending", "Resending", "Paused", "Rate-limited", "Waiting", "Idle")


def _table(title: str, headings: Sequence[str], names: int, rows: Iterable[Sequence[object]]) -> Table:
    """The first `names` columns are text, and the others are numbers."""
    cells = [Row([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row]) for row in rows]
    return Table(title, headings, cells, range(names, len(headings)))


def _shown(value: int | None, unit: Callable[[float], str]) -> str:
    return "-" if value is None else unit(value)


def _shares(budget: Budget) -> list[str]:
    return [
        duration(budget.span_ns),
        *(f"{part / max(budget.span_ns, 1):.0%}" for part in budget.parts.values()),
    ]


def _data(performance: Performance, **lists: Sequence[Any]) -> dict[str, Any]:
    return {
        "link_speed_bps": performance.link_speed_bps,
        "link_speed_assumed": performance.link_speed_assumed,
        **{key: list(map(asdict, values)) for key, values in lists.items()},
    }


def _speed(performance: Performance) -> str:
    return rate(performance.link_speed_bps) + " (assumed; set --link-speed)" * performance.link_speed_assumed


def senders_table(performance: Performance, senders: Sequence[Budget]) -> Table:
    rows = ((each.address, *_shares(each)) for each in senders)
    return _table(f"Each sender's time, at {_speed(performance)}", ("Sender", *_PART_HEADINGS), 1, rows)


def time(performance: Performance) -> Report:
    flows = ((str(each.flow), each.address, each.receiver, *_shares(each)) for each in performance.flows)
    return Report(
        "time",
        _data(performance, senders=performance.senders, flows=performance.flows),
        [
            senders_table(performance, performance.senders),
            _table("Each flow's time", ("Flow", "Sender", "Receiver", *_PART_HEADINGS), 3, flows),
        ],
    )


def congestion(performance: Performance) -> Report:
    incasts = (
        (
            each.receiver,
            len(each.senders),
            duration(each.start_ns),
            duration(each.full_ns),
            each.marks,
            each.cnps,
        )
        for each in performance.incasts
    )
    reactions = (
        (
            *(str(each.flow), each.address, each.receiver, each.marks, each.cnps, _shown(each.cuts, str)),
            *(_shown(wait, duration) for wait in (each.mark_to_cnp_ns, each.cnp_to_cut_ns, each.recovery_ns)),
            _shown(each.lowest_bps, rate),
            duration(each.rate_limited_ns),
        )
        for each in performance.rate_control
    )
    paused = (
        (
            *(str(each.flow), each.address, each.receiver, each.paused_by, "yes" if each.is_victim else "-"),
            duration(each.paused_ns),
            f"{each.paused_ns / each.span_ns:.0%}",
            _shown(each.round_trip_ns, duration),
        )
        for each in performance.paused
    )
    flow, delays = ("Flow", "Sender", "Receiver"), ("Mark to CNP", "CNP to cut", "Recovery")
    return Report(
        "congestion",
        _data(
            performance,
            incasts=performance.incasts,
            rate_control=performance.rate_control,
            paused=performance.paused,
        ),
        [
            _table(
                f"Links that several senders fill, at {_speed(performance)}",
                ("Receiver", "Senders", "From", "Full for", "Marks", "CNPs"),
                1,
                incasts,
            ),
            _table(
                "Marks, CNPs and rate cuts",
                (*flow, "Marks", "CNPs", "Cuts", *delays, "Lowest", "Cost"),
                3,
                reactions,
            ),
            _table(
                "Paused flows", (*flow, "Paused by", "Victim", "Paused", "Of span", "Round trip"), 5, paused
            ),
        ],
    )


def bursts(performance: Performance) -> Report:
    peaks = (
        (
            each.address,
            each.direction,
            *map(rate, (each.mean_bps, each.peak_1ms_bps, each.peak_100us_bps, each.peak_10us_bps)),
            duration(each.peak_at_ns),
        )
        for each in performance.peaks
    )
    ports = (
        (each.address, each.receiver, str(port.port), port.qps, size(port.bytes), f"{port.bytes / total:.0%}")
        for each in performance.balance
        for total in [sum(port.bytes for port in each.ports)]
        for port in each.ports
    )
    return Report(
        "bursts",
        _data(performance, peaks=performance.peaks, balance=performance.balance),
        [
            _table("Peak rates", ("Host", "Traffic", "Mean", "1 ms", "100 µs", "10 µs", "At"), 2, peaks),
            _table(
                "Payload by UDP source port",
                ("Sender", "Receiver", "Port", "QPs", "Bytes", "Share"),
                2,
                ports,
            ),
        ],
    )


TOPICS: dict[str, Callable[[Performance], Report]] = {
    "time": time,
    "congestion": congestion,
    "bursts": bursts,
}
