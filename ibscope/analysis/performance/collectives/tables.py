"""A collective's steps as a report, whether or not a host holds them up."""

from collections.abc import Sequence

from ibscope.analysis.host_rings import named
from ibscope.analysis.performance.collectives.results import Member, Steps
from ibscope.analysis.reports import Report, Row, Table
from ibscope.units import duration, rate, several, size


def overview(steps: Steps) -> str:
    hosts, times = several(len(steps.hosts), "host"), steps.duration_ns
    shape = f"{steps.shape.capitalize()} of {hosts}" if steps.is_whole else f"{hosts} of a ring"
    timed = f"; the first {steps.timed:,} are timed" * (steps.timed < steps.count)
    return (
        f"{shape}: {several(steps.count, 'step')} of {size(steps.bytes)}, each {duration(times.p50)}"
        f" (at worst {duration(times.max)}){timed}"
    )


def _shown(steps: Steps, most: int | None) -> list[Member]:
    """Choose the hosts of a short table: the accused, and then the slowest and the latest in turn."""
    orders = (
        sorted(steps.hosts, key=lambda host: host.rate_bps or float("inf")),
        sorted(steps.hosts, key=lambda host: -(host.lag_ns or 0)),
    )
    ranked = [
        *(host for host in steps.hosts if host.accused),
        *(h for pair in zip(*orders, strict=True) for h in pair),
    ]
    chosen = set(list(dict.fromkeys(host.address for host in ranked))[:most])
    return [host for host in steps.hosts if host.address in chosen]


def table(steps: Steps, most: int | None = None) -> Table:
    hosts = _shown(steps, most)
    columns = {
        "Host": [named(host.address) for host in hosts],
        "Name": [host.name or "" for host in hosts],
        "Rank": ["" if host.rank is None else str(host.rank) for host in hosts],
        "Sends to": [", ".join(map(named, host.sends_to)) or "-" for host in hosts],
        "Lag": ["-" if host.lag_ns is None else duration(host.lag_ns) for host in hosts],
        "Rate": [rate(host.rate_bps) if host.rate_bps else "-" for host in hosts],
        "Finding": [host.accused or "" for host in hosts],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    some = f". Its {len(hosts)} slowest hosts" * (len(hosts) < len(steps.hosts))
    return Table(
        overview(steps) + some,
        list(columns),
        [Row(cells) for cells in zip(*columns.values(), strict=True)],
        [at for at, heading in enumerate(columns) if heading in ("Rank", "Lag", "Rate")],
    )


def report(collectives: Sequence[Steps]) -> Report:
    """The first collective's keys are the report's, and `others` has the rest."""
    first, *others = collectives
    data = {name: getattr(first, name) for name in first.__slots__} | {"others": others}
    return Report("steps", data, [table(each) for each in collectives])
