"""The graphs over time."""

import numpy as np

from ibscope import units
from ibscope.analysis.session import series
from ibscope.analysis.session.series import Points, Timeline, Window
from ibscope.report.axes import instant
from ibscope.tui.graphs.plot import Plot, block
from ibscope.tui.widgets.canvas import Span


class _OverTime(Plot):
    window = Window(0, 1)
    origin = 0

    def edge_label(self, column: float) -> str:
        """Return a column's time, with the digits that tell it from the next column's."""
        end, step = self.window.stop - self.origin, (self.window.stop - self.window.start) / self.drawn
        return instant(self.window.edge(column, self.drawn) - self.origin, end, max(step, 1))


class Binned(_OverTime):
    """Traffic summed in bins. The cursor starts on the peak, and stays on a burst while zooming in."""

    def __init__(self, legend: str) -> None:
        super().__init__(legend)
        self._legend = legend
        self._sought: Window | None = None  # the times among which the cursor next goes to the peak

    def show(self, timeline: Timeline, origin: int) -> None:
        is_first, rates, window = not self.drawn, timeline.throughput, timeline.window
        self._data, self.window, self.origin = timeline, window, origin
        if sought := window if is_first else self._sought:
            first, last = window.bins(np.array(sought), len(rates)).clip(0).tolist()
            self.cursor, self._sought = first + int(rates[first : last + 1].argmax()), None
        width = units.duration((window.stop - window.start) / len(rates))
        self.heading = f"Peak {units.rate(rates.max())} in bins of {width}  {self._legend}"
        self.set_drawn(len(rates))

    def aim(self, factor: float) -> None:
        """Prepare to zoom in. If that would show no packet, the cursor goes to the nearest one first."""
        if not self.drawn or not len(busy := np.flatnonzero(self._data.frames)):
            return
        nearest = int(busy[np.abs(busy - self.cursor).argmin()])
        if abs(nearest - self.cursor) + 1 > self.drawn * factor / 2:
            self.cursor = nearest
        if self._data.throughput[self.cursor]:
            self._sought = Window(*(self.window.edge(self.cursor + at, self.drawn) for at in (0, 1)))


class Throughput(Binned):
    def __init__(self, legend: str = "█ goodput  ░ the rest of the throughput") -> None:
        super().__init__(legend)
        self.marks: dict[int, Span] = {}  # by column, for a row above the bars

    @property
    def _height(self) -> int:
        return max(self.rows - bool(self.marks), 1)

    def show(self, timeline: Timeline, origin: int) -> None:
        self._top = float(timeline.throughput.max()) or 1
        super().show(timeline, origin)

    def cell(self, column: int, row: int) -> Span:
        if row == self._height:
            return self.marks.get(column, (" ", ""))
        good, whole = (
            block(each[column] / self._top, row, self._height)
            for each in (self._data.goodput, self._data.throughput)
        )
        if good in " ▁▂▃▄" and whole in "▅▆▇█":
            return "░", "warning"
        return (good, "setup") if good != " " else (whole, "warning") if row == 0 else (" ", "")

    def row_label(self, row: int) -> str:
        if row == self._height:
            return "Findings"
        if not self._data.throughput.any():
            return "" if row else units.rate(0)
        return units.rate(self._top * (row + 1) / self._height) if (self._height - 1 - row) % 4 == 0 else ""

    def readout(self) -> str:
        at, data = self.cursor, self._data
        return (
            f"{self.edge_label(at)}: throughput {units.rate(data.throughput[at])}, goodput"
            f" {units.rate(data.goodput[at])}"
        )

    def frame(self) -> int:
        return int(self._data.frames[self.cursor])


class Signals(Binned):
    """A timeline with a lane for each kind of signal, each to its own scale."""

    _INKS = {"CE": "warning", "CNP": "accent", "Pause": "note", "NAK": "error", "Repeat": "repeat"}

    def __init__(self) -> None:
        super().__init__("Below it, the packets of each kind")

    def show(self, timeline: Timeline, origin: int) -> None:
        lanes = {"Throughput": timeline.throughput, **timeline.signals}
        self._lanes = [(name, values, float(values.max())) for name, values in reversed(lanes.items())]
        super().show(timeline, origin)

    def _place(self, row: int) -> tuple[int, int, int]:
        """Return a row's lane, its row there, and the lane's height."""
        lane = row * len(self._lanes) // self.rows
        bottom, top = (-(-each * self.rows // len(self._lanes)) for each in (lane, lane + 1))
        return lane, row - bottom, top - bottom

    def cell(self, column: int, row: int) -> Span:
        lane, level, height = self._place(row)
        name, values, most = self._lanes[lane]
        text = block(values[column] / (most or 1), level, max(height - 1, 1))
        return ("·", "muted") if text == " " and not level else (text, self._INKS.get(name, "setup"))

    def row_label(self, row: int) -> str:
        lane, level, _ = self._place(row)
        name, _, most = self._lanes[lane]
        top = units.rate(most) if name == "Throughput" else f"≤ {most:,.0f}"
        return name if level == 0 else top if level == 1 and most else ""

    def readout(self) -> str:
        at = self.cursor
        counts = ", ".join(f"{name} {counts[at]:,}" for name, counts in self._data.signals.items())
        return f"{self.edge_label(at)}: {units.rate(self._data.throughput[at])}; {counts}"

    def frame(self) -> int:
        firsts = [int(frames[self.cursor]) for frames in self._data.signal_frames.values()]
        return min(filter(None, firsts), default=int(self._data.frames[self.cursor]))


class Sequence(_OverTime):
    _LOOKS: dict[int, Span] = {
        0: (" ", ""),
        series.ACK: ("·", "muted"),
        series.REQUEST: ("•", "setup"),
        series.REPEAT: ("R", "repeat"),
        series.NAK: ("N", "error"),
    }

    def __init__(self) -> None:
        super().__init__("PSN against time")

    def show(self, points: Points, window: Window, origin: int, title: str) -> None:
        self.window, self.origin, self.heading = window, origin, f"{title}: • sent  · ACK  R repeat  N NAK"
        self._points = points = Points(*(column[window.holds(points.times)] for column in points))
        if not len(points.times):
            return self.set_drawn(
                0, "This end has no packet in this span; - zooms out, and b takes the other end."
            )
        self._range = Window(
            int(points.psns.min()), max(int(points.psns.max()) + 1, int(points.psns.min()) + self.rows)
        )
        self._columns = window.bins(points.times, self.bins)
        self._grid = np.zeros((self.bins, self.rows), np.int64)
        np.maximum.at(self._grid, (self._columns, self._range.bins(points.psns, self.rows)), points.kinds)
        self.set_drawn(self.bins)

    def cell(self, column: int, row: int) -> Span:
        return self._LOOKS[int(self._grid[column, row]) if row < self._grid.shape[1] else 0]

    def row_label(self, row: int) -> str:
        """Label every fourth row with its lowest PSN, as a relative number."""
        start, stop = self._range
        return f"+{start - (start - stop) * row // self.rows:,}" if row % 4 == 0 else ""

    def readout(self) -> str:
        here = self._columns == self.cursor
        if not here.any():
            return f"{self.edge_label(self.cursor)}: no packet"
        psns, counts = (
            self._points.psns[here],
            np.bincount(self._points.kinds[here], minlength=len(self._LOOKS)),
        )
        amounts = (
            units.several(len(psns), "packet"),
            units.several(counts[series.REPEAT], "repeat"),
            units.several(counts[series.NAK], "NAK"),
        )
        return f"{self.edge_label(self.cursor)}: +{psns.min():,} to +{psns.max():,}; {', '.join(amounts)}"

    def frame(self) -> int:
        here = self._columns == self.cursor
        return int(self._points.frames[here][self._points.kinds[here].argmax()]) if here.any() else 0
