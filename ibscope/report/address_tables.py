"""tshark's `-z conv` and `-z endpoints`: the frames and bytes of each pair of addresses, or of each one."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from ibscope.analysis.passes import compile_filter
from ibscope.capture.constants import LENGTH, NO_TIME
from ibscope.decode import constants as slot
from ibscope.decode import gather, registry, text
from ibscope.decode.batch import Batch
from ibscope.errors import IbscopeError
from ibscope.terminal import printable

_TITLES = {"eth": "Ethernet", "ip": "IPv4", "ipv6": "IPv6", "tcp": "TCP", "udp": "UDP"}
_End = tuple[str, int | None]  # an address and a port
_Columns = list[np.ndarray]
_MOST_PENDING = 32  # batches whose sums wait to be merged
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _codes(values: np.ndarray) -> np.ndarray:
    """Return a number below 2**32 for each value, which is equal where the values are."""
    if values.dtype == np.uint64 and not values.max() >> np.uint64(32):
        return values
    return np.unique(values, return_inverse=True)[1].astype(np.uint64)


def _grouped(ends: _Columns, figures: _Columns, *, roughly: bool = False) -> tuple[_Columns, _Columns]:
    """Merge the rows whose ends are equal. The figures are those of `AddressTable._directions`.

    With `roughly` it sorts by a 16-bit hash, which is much faster, and leaves rows apart where that collides.
    """
    keys = reduce(lambda high, low: _codes(high) << np.uint64(32) | _codes(low), ends)
    if roughly:
        order = np.argsort((keys * _HASH_MULTIPLIER >> np.uint64(48)).astype(np.uint16), kind="stable")
    else:
        order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    merges = zip((np.minimum, np.add, np.add, np.minimum, np.maximum), figures, strict=True)
    return [each[order[starts]] for each in ends], [how.reduceat(each[order], starts) for how, each in merges]


def _size(count: int) -> str:
    units = ((10**12, "TB"), (10**9, "GB"), (10**6, "MB"), (1000, "kB"))
    return next((f"{count // unit} {name}" for unit, name in units if count >= 10 * unit), f"{count} bytes")


class AddressTable:
    def __init__(self, arguments: str, in_pairs: bool) -> None:
        self._type, _, self._wanted = arguments.partition(",")
        if self._type not in _TITLES:
            raise IbscopeError(f"-z takes the types {', '.join(_TITLES)}; `ibscope flows` lists queue pairs")
        self._in_pairs = in_pairs
        self._has_ports = self._type in ("tcp", "udp")
        self._filter = compile_filter(self._wanted)
        self.hindsight = self._filter.hindsight if self._filter else frozenset[str]()
        # Each direction has its first frame's number, its frames and bytes, and its first and last times.
        self._directions: dict[tuple[_End, _End], tuple[int, int, int, int, int]] = {}
        self._pending: dict[str, list[tuple[_Columns, _Columns]]] = {}

    def observe(self, batch: Batch) -> None:
        batch = self._filter.apply(batch) if self._filter else batch
        if not self._has_ports:
            source, target = (registry.field(f"{self._type}.{end}") for end in ("src", "dst"))
            for a, b in zip(source.places, target.places, strict=True):
                found = gather.find(batch.spans, a.kind, max(a.needed_bytes, b.needed_bytes))
                ends = [source.values_at(batch, a, found), target.values_at(batch, b, found)]
                self._count(batch, self._type, gather.cells(batch.spans, found, slot.ROW), ends)
            return
        for network, size in (("ip", slot.IPV4), ("ipv6", slot.IPV6)):
            part = batch.take(np.flatnonzero(batch.facts[:, slot.ADDRESS] == size))
            names = f"{network}.src", f"{network}.dst", f"{self._type}.srcport", f"{self._type}.dstport"
            columns = [registry.field(name).column(part).one_per_frame(last=True) for name in names]
            rows = np.flatnonzero(np.bincount(np.concatenate([each.rows for each in columns])) == len(names))
            self._count(
                part, network, rows, [each.values[np.searchsorted(each.rows, rows)] for each in columns]
            )

    def _count(self, batch: Batch, network: str, rows: np.ndarray, ends: _Columns) -> None:
        if not len(rows):
            return
        times = batch.times[rows]
        times = np.where(times == NO_TIME, 0, times - batch.records.place.origin_ns)
        figures = [
            batch.numbers[rows],
            np.ones_like(times),
            batch.records.table[:, LENGTH][rows],
            times,
            times,
        ]
        self._pending.setdefault(network, []).append(_grouped(ends, figures, roughly=True))
        if len(self._pending[network]) == _MOST_PENDING:
            self._merge(network)

    def _merge(self, network: str) -> None:
        halves = zip(*self._pending.pop(network), strict=True)
        values, figures = _grouped(*([np.concatenate(c) for c in zip(*half, strict=True)] for half in halves))
        ends: list[list[Any]] = [each.tolist() for each in values]
        ports = ends[2:] or [[None] * len(ends[0])] * 2
        name = text.formatter(registry.field(f"{network}.src"))
        sources, targets = (zip(map(name, ends[n]), ports[n], strict=True) for n in (0, 1))
        for a, b, first, frames, size, start, stop in zip(
            sources, targets, *(each.tolist() for each in figures), strict=True
        ):
            old = self._directions.get((a, b), (first, 0, 0, start, stop))
            self._directions[a, b] = (
                old[0],
                old[1] + frames,
                old[2] + size,
                min(old[3], start),
                max(old[4], stop),
            )

    def lines(self) -> Iterator[str]:
        for network in list(self._pending):
            self._merge(network)
        yield "=" * 80
        yield f"{_TITLES[self._type]} {'Conversations' if self._in_pairs else 'Endpoints'}"
        yield f"Filter:{printable(self._wanted) or '<No Filter>'}"
        directions = sorted(self._directions, key=self._directions.__getitem__)
        yield from self._conversations(directions) if self._in_pairs else self._endpoints(directions)
        yield "=" * 80

    def _conversations(self, directions: list[tuple[_End, _End]]) -> Iterator[str]:
        width = 26 if self._has_ports else 20
        margin = " " * (2 * width + 7)
        yield f"{margin}|       <-      | |       ->      | |     Total     |    Relative    |   Duration   |"
        yield f"{margin}| Frames  Bytes | | Frames  Bytes | | Frames  Bytes |      Start     |              |"
        rows: dict[tuple[_End, _End], tuple[int, str]] = {}
        for a, b in directions:
            if (b, a) not in rows:
                _, frames, size, start, stop = self._directions[a, b]
                back = (a != b and self._directions.get((b, a))) or (0, 0, 0, start, stop)
                start, stop = min(start, back[3]), max(stop, back[4])
                names = (f"{host}:{port}" if self._has_ports else host for host, port in (a, b))
                amounts = (back[1:3], (frames, size), (frames + back[1], size + back[2]))
                line = " <-> ".join(name.ljust(width) for name in names)
                line += "".join(f"  {count:6} {_size(octets):9}" for count, octets in amounts)
                rows[a, b] = frames + back[1], f"{line}  {start / 1e9:14.9f}   {(stop - start) / 1e9:12.4f}"
        yield from (line for _, line in sorted(rows.values(), key=lambda row: -row[0]))

    def _endpoints(self, directions: list[tuple[_End, _End]]) -> Iterator[str]:
        headings = "|  Packets  | |  Bytes  | | Tx Packets | | Tx Bytes | | Rx Packets | | Rx Bytes |"
        yield " " * 23 + "|  Port  |" * self._has_ports + headings
        totals: dict[_End, list[int]] = {}
        for pair in directions:
            for end, at in zip(pair, (0, 2), strict=True):
                total = totals.setdefault(end, [0, 0, 0, 0])
                total[at] += self._directions[pair][1]
                total[at + 1] += self._directions[pair][2]
        for (host, port), (tx, sent, rx, got) in sorted(totals.items(), key=lambda row: -sum(row[1][::2])):
            name = f"{host:20}      " + (f"{port:5}     " if self._has_ports else "")
            both = f"{tx + rx:6}     {sent + got:9}"
            yield f"{name}{both}     {tx:6}       {sent:9}      {rx:6}       {got:9}   "
