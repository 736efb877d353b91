"""Reports on a capture's topics, as text and as JSON."""

from collections.abc import Iterator, Sequence

from ibscope.analysis.reports import Report, Table
from ibscope.report.columns import aligned
from ibscope.report.documents import document
from ibscope.terminal import printable


def table_lines(table: Table) -> Iterator[str]:
    """Yield the headings, and then a line for each row."""
    rows = [tuple(table.headings), *(tuple(map(printable, row.cells)) for row in table.rows)]
    return aligned(rows, right=tuple(table.right))


def as_text(reports: Sequence[Report]) -> Iterator[str]:
    for position, table in enumerate(table for report in reports for table in report.tables if table.rows):
        yield "\n" * bool(position) + f"{printable(table.title)}\n"
        yield from table_lines(table)


def as_json(reports: Sequence[Report]) -> Iterator[str]:
    yield document({report.topic: report.data for report in reports}, indent=1) + "\n"
