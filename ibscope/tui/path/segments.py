"""The table of segments, made to fit a screen."""

from collections.abc import Sequence

from ibscope.analysis.reports import Row, Table
from ibscope.report.topics import table_lines

_SHORTEST_NAME = 10


def _shared(names: Sequence[str]) -> int:
    """Return the length of the prefix that all the names share."""
    columns = list(zip(*names, strict=False))
    return next((at for at, column in enumerate(columns) if len(set(column)) > 1), len(columns))


def abbreviated(names: Sequence[str], most: int) -> list[str]:
    """Shorten each name to `most` characters, keeping the part in which they differ if that fits."""
    if max(map(len, names)) <= most:
        return list(names)
    shared = _shared(names)
    end = max(map(len, names)) - _shared([name[::-1] for name in names])
    start = max(min(shared, end - most + 2), 0)
    cut = ["…" * bool(start) + name[start:] for name in names]
    cut = [name if len(name) <= most else name[: most - 1] + "…" for name in cut]
    if len(set(cut)) == len(cut):
        return cut
    return [f"{number}:…{name[len(str(number)) + 2 - most :]}" for number, name in enumerate(names, 1)]


def fitted(table: Table, names: Sequence[str], ends: Sequence[tuple[int, int]], width: int) -> list[str]:
    """Return the table's lines within `width`. Point names shrink first; then the last columns go."""

    def lines(most: int, columns: int) -> list[str]:
        short = abbreviated(names, most)
        rows = [
            Row((f"{short[first]} → {short[second]}", *row.cells[1:columns]))
            for row, (first, second) in zip(table.rows, ends, strict=True)
        ]
        narrow = Table(table.title, table.headings[:columns], rows, range(1, columns))
        return [line.rstrip() for line in table_lines(narrow)]

    for columns in range(len(table.headings), 1, -1):
        if (spare := width - max(map(len, lines(_SHORTEST_NAME, columns)))) >= 0:
            return lines(_SHORTEST_NAME + spare // 2, columns)
    return lines(_SHORTEST_NAME, 2)
