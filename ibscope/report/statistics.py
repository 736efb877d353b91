"""Picks the table that tshark's `-z` names, and makes the protocol hierarchy and the expert table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ibscope.analysis.passes import Passes, compile_filter
from ibscope.capture.constants import LENGTH, NO_TIME
from ibscope.capture.source import Location
from ibscope.decode import registry
from ibscope.decode.batch import Batch
from ibscope.errors import IbscopeError
from ibscope.report.address_tables import AddressTable
from ibscope.report.io_stat import IoStat
from ibscope.terminal import printable

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Finding
    from ibscope.decode.filters import Filter


class Hierarchy:
    def __init__(self, wanted: str) -> None:
        self._wanted, self._filter = wanted, compile_filter(wanted)
        self._field = registry.field("frame.protocols")
        self.hindsight = self._field.hindsight.union(self._filter.hindsight if self._filter else ())
        self._frames, self._bytes = Counter[str](), Counter[str]()

    def observe(self, batch: Batch) -> None:
        batch = self._filter.apply(batch) if self._filter else batch
        rows, stacks = self._field.column(batch)
        for stack, size in zip(stacks.tolist(), batch.records.table[rows, LENGTH].tolist(), strict=True):
            self._frames[stack] += 1
            self._bytes[stack] += size

    def lines(self) -> Iterator[str]:
        totals: dict[tuple[str, ...], list[int]] = {}
        for stack, frames in self._frames.items():
            path = tuple(name for name in stack.split(":") if name != "ethertype")
            for depth in range(1, len(path) + 1):
                total = totals.setdefault(path[:depth], [len(totals), 0, 0])
                total[1] += frames
                total[2] += self._bytes[stack]
        yield from ("", "=" * 67, "Protocol Hierarchy Statistics", f"Filter: {printable(self._wanted)}", "")
        for path in sorted(totals, key=lambda path: [totals[path[: n + 1]][0] for n in range(len(path))]):
            yield f"{'  ' * (len(path) - 1) + path[-1]:40} frames:{totals[path][1]} bytes:{totals[path][2]}"
        yield "=" * 67


Statistic = IoStat | AddressTable | Hierarchy


class TappedPasses(Passes):
    """Applies tshark's read filter, and shows the tables every packet before any display filter."""

    def __init__(
        self, location: Location, rules: Iterable[str], kept: "Filter | None", taps: list[Statistic]
    ) -> None:
        super().__init__(location, rules)
        self._kept, self._taps = kept, taps

    def unfiltered(self, hindsight: frozenset[str], count: int | None = None) -> Iterator[Batch]:
        hindsight = hindsight.union(*(each.hindsight for each in (*self._taps, self._kept) if each))
        number, previous = 1, NO_TIME
        for batch in super().unfiltered(hindsight, count):
            if self._kept:
                batch = self._kept.apply(batch)
                times, numbers = np.append(previous, batch.times), number + np.arange(len(batch))
                batch = replace(batch, numbers=numbers, previous_times=times[:-1], _cache={})
                number, previous = number + len(batch), times[-1]
            for tap in self._taps if len(batch) else ():
                tap.observe(batch)
            yield batch


def statistic(request: str, time_style: str = "r") -> Statistic:
    name, _, rest = request.partition(",")
    if name in ("conv", "endpoints"):
        return AddressTable(rest, in_pairs=name == "conv")
    kind, _, rest = rest.partition(",")
    if name == "io" and kind in ("stat", "phs"):
        return IoStat(rest, time_style) if kind == "stat" else Hierarchy(rest)
    raise IbscopeError(
        f"-z {request}: there are io,stat, io,phs, conv, endpoints and expert[,error|warn|note];"
        " use `ibscope report` for response times, and -Y 'flow == N' to follow a stream"
    )


EXPERT_LEVELS = {"expert,error": 1, "expert,warn": 2} | dict.fromkeys(
    ("expert", "expert,note", "expert,chat", "expert,comment"), 3
)


def expert_lines(findings: Iterable["Finding"], levels: int) -> Iterator[str]:
    """Lay the findings out as tshark's expert table, with each one's code as its protocol."""
    groups: dict[str, list[Finding]] = {"Errors": [], "Warns": [], "Notes": []}
    for each in findings:
        groups[{"error": "Errors", "warning": "Warns"}.get(each.severity, "Notes")].append(each)
    for title, found in list(groups.items())[:levels]:
        if found:
            yield from ("", f"{title} ({sum(each.count for each in found)})", "=" * 13)
            yield "   Frequency      Group           Protocol  Summary"
            yield from (f"{f.count:12} {'Protocol':>10} {f.code:>18}  {printable(f.summary)}" for f in found)
