"""The distribution of message latency."""

import math

from ibscope import units
from ibscope.analysis.session.series import Distribution
from ibscope.report.axes import instant
from ibscope.tui.graphs.plot import Plot, block
from ibscope.tui.widgets.canvas import Span


class Latency(Plot):
    """A latency histogram. Both scales are logarithmic, since the few slow messages matter most."""

    def __init__(self) -> None:
        super().__init__("Latency")
        self.data: Distribution | None = None

    def show(self, data: Distribution | None) -> None:
        self.data, self.heading = data, "Messages by latency"
        if data:
            shares = zip(("p50", "p90", "p99", "max"), map(units.elapsed, data.percentiles), strict=True)
            self.heading += ": " + ", ".join(map(" ".join, shares))
            self._top = math.log1p(data.counts.max()) or 1
        self.set_drawn(
            len(data.counts) if data else 0, "The capture has no message together with its answer."
        )

    def cell(self, column: int, row: int) -> Span:
        assert self.data
        return block(math.log1p(self.data.counts[column]) / self._top, row, self.rows), "note"

    def row_label(self, row: int) -> str:
        """Return a whole count, beside the row in which a bar of that count ends."""
        for height in range(self.rows, 0, -4):
            count = round(math.expm1(self._top * height / self.rows))
            cells = [block(math.log1p(count) / self._top, each, self.rows) for each in (row, row + 1)]
            if cells[0] != " " == cells[1]:
                return f"{count:,}"
        return ""

    def edge_label(self, column: float) -> str:
        assert self.data
        edges = self.data.edges
        edge, growth = edges[int(column)], edges[1] / edges[0] - 1
        # Three digits do not tell edges apart that are within a hundredth of each other.
        return instant(edge, edge, edge * growth) if 0 < growth < 0.01 else units.duration(edge)

    def readout(self) -> str:
        assert self.data
        at, flow = self.cursor, self.data.flows[self.cursor]
        count = units.several(int(self.data.counts[at]), "message")
        return f"{self.edge_label(at)} to {self.edge_label(at + 1)}: {count}" + (
            f", most in flow {flow}" if flow else ""
        )
