"""tshark's `-z conv` and `-z endpoints`: the frames and bytes of each pair of addresses, or of each one."""

from collections.abc import Iterator

from ibscope.analysis.passes import compile_filter
from ibscope.decode import kinds, text
from ibscope.decode.batch import Batch
from ibscope.decode.grouping import Directions, Traffic, packets_with
from ibscope.errors import IbscopeError
from ibscope.terminal import printable

_TYPES = {
    "eth": ("Ethernet", kinds.ETHERNET),
    "ip": ("IPv4", kinds.IPV4),
    "ipv6": ("IPv6", kinds.IPV6),
    "tcp": ("TCP", kinds.TCP),
    "udp": ("UDP", kinds.UDP),
}
_End = tuple[str, int]  # an address, and a port or 0
# For each sender and receiver, in the order of their first frames: frames, bytes, and first and last times.
_Sums = dict[tuple[_End, _End], tuple[int, ...]]


def _size(count: int) -> str:
    units = ((10**12, "TB"), (10**9, "GB"), (10**6, "MB"), (1000, "kB"))
    return next((f"{count // unit} {name}" for unit, name in units if count >= 10 * unit), f"{count} bytes")


class AddressTable:
    def __init__(self, arguments: str, in_pairs: bool) -> None:
        name, _, self._wanted = arguments.partition(",")
        if name not in _TYPES:
            raise IbscopeError(f"-z takes the types {', '.join(_TYPES)}; `ibscope flows` lists queue pairs")
        self._title, self._kind = _TYPES[name]
        self._in_pairs = in_pairs
        self._has_ports = self._kind in (kinds.TCP, kinds.UDP)
        self._filter = compile_filter(self._wanted)
        self.hindsight = self._filter.hindsight if self._filter else frozenset[str]()
        self._directions, self._traffic = Directions(), Traffic()

    def observe(self, batch: Batch) -> None:
        rows, starts, sizes, ports = packets_with(batch.data, batch.spans, self._kind)
        if self._filter:
            kept = self._filter.mask(batch)[rows]
            rows, starts, sizes, ports = rows[kept], starts[kept], sizes[kept], ports[kept]
        numbers, records = self._directions.number(batch.data, starts, sizes, ports), batch.records
        self._traffic.add(numbers, rows, batch.numbers, records.table, records.place.origin_ns)

    def _sums(self) -> _Sums:
        sums: _Sums = {}
        columns = (each.tolist() for each in self._traffic.totals(self._directions.count)[1:])
        for number, (ports, *figures) in enumerate(
            zip(self._directions.labels.tolist(), *columns, strict=True)
        ):
            source, target = map(text.address, self._directions.addresses(number))
            if self._kind == kinds.ETHERNET:  # Its header has the destination first.
                source, target = target, source
            sums[(source, ports >> 16), (target, ports & 0xFFFF)] = tuple(figures)
        return sums

    def lines(self) -> Iterator[str]:
        yield "=" * 80
        yield f"{self._title} {'Conversations' if self._in_pairs else 'Endpoints'}"
        yield f"Filter:{printable(self._wanted) or '<No Filter>'}"
        yield from (self._conversations if self._in_pairs else self._endpoints)(self._sums())
        yield "=" * 80

    def _conversations(self, sums: _Sums) -> Iterator[str]:
        width = 26 if self._has_ports else 20
        margin = " " * (2 * width + 7)
        yield f"{margin}|       <-      | |       ->      | |     Total     |    Relative    |   Duration   |"
        yield f"{margin}| Frames  Bytes | | Frames  Bytes | | Frames  Bytes |      Start     |              |"
        rows: dict[tuple[_End, _End], tuple[int, str]] = {}
        for (a, b), (frames, size, start, stop) in sums.items():
            if (b, a) not in rows:
                back = (a != b and sums.get((b, a))) or (0, 0, start, stop)
                start, stop = min(start, back[2]), max(stop, back[3])
                names = (f"{host}:{port}" if self._has_ports else host for host, port in (a, b))
                amounts = (back[:2], (frames, size), (frames + back[0], size + back[1]))
                line = " <-> ".join(name.ljust(width) for name in names)
                line += "".join(f"  {count:6} {_size(octets):9}" for count, octets in amounts)
                rows[a, b] = frames + back[0], f"{line}  {start / 1e9:14.9f}   {(stop - start) / 1e9:12.4f}"
        yield from (line for _, line in sorted(rows.values(), key=lambda row: -row[0]))

    def _endpoints(self, sums: _Sums) -> Iterator[str]:
        headings = "|  Packets  | |  Bytes  | | Tx Packets | | Tx Bytes | | Rx Packets | | Rx Bytes |"
        yield " " * 23 + "|  Port  |" * self._has_ports + headings
        totals: dict[_End, list[int]] = {}
        for pair, (frames, size, _, _) in sums.items():
            for end, at in zip(pair, (0, 2), strict=True):
                total = totals.setdefault(end, [0, 0, 0, 0])
                total[at] += frames
                total[at + 1] += size
        for (host, port), (tx, sent, rx, got) in sorted(totals.items(), key=lambda row: -sum(row[1][::2])):
            name = f"{host:20}      " + (f"{port:5}     " if self._has_ports else "")
            both = f"{tx + rx:6}     {sent + got:9}"
            yield f"{name}{both}     {tx:6}       {sent:9}      {rx:6}       {got:9}   "
