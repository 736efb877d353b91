"""A graph of character cells, with a column for a cursor."""

from collections.abc import Sequence
from itertools import groupby

from textual import events
from textual.binding import Binding

from ibscope.tui.widgets.canvas import Canvas, Span

MARGIN = 11
BLOCKS = " ▁▂▃▄▅▆▇█"


def block(share: float, row: int, rows: int) -> str:
    """Return a bar's character in a row, counted from the bottom. Any share above zero is visible."""
    eighths = max(round(8 * share * rows), share > 0)
    return BLOCKS[max(min(eighths - 8 * row, 8), 0)]


class Plot(Canvas, can_focus=True):
    BINDINGS = [
        Binding("left,h", "step(-1)", "Left", show=False, id="left"),
        Binding("right,l", "step(1)", "Right", show=False, id="right"),
        Binding("pageup", "step(-10)", "Page up", show=False, id="page_up"),
        Binding("pagedown,space", "step(10)", "Page down", show=False, id="page_down"),
        Binding("home,g", "step(-1000)", "First", show=False, id="first"),
        Binding("end,G", "step(1000)", "Last", show=False, id="last"),
    ]

    def __init__(self, heading: str) -> None:
        super().__init__(heading)
        self.cursor = 0
        self.drawn = 0  # how many bins the data has
        self.note = ""  # A text that is shown in place of data.

    @property
    def bins(self) -> int:
        return max(self.size.width - MARGIN - 2, 1)

    @property
    def rows(self) -> int:
        return max(self.page - 1 - self.can_focus, 1)

    def cell(self, column: int, row: int) -> Span:
        raise NotImplementedError

    def row_label(self, row: int) -> str:
        """Return the text beside a row on the vertical axis. Rows count from the bottom."""
        raise NotImplementedError

    def edge_label(self, column: float) -> str:
        raise NotImplementedError

    def readout(self) -> str:
        """Describe what is under the cursor."""
        raise NotImplementedError

    def frame(self) -> int:
        """Return the number of the frame under the cursor, or 0."""
        return 0

    def set_drawn(self, bins: int, note: str = "") -> None:
        self.drawn, self.note, self.cursor = bins, note, max(min(self.cursor, bins - 1), 0)
        self.refresh()

    def spans(self, line: int) -> Sequence[Span]:
        if not self.drawn:
            return [(f" {self.note}", "muted")] * (line == 0)
        if line == self.rows:
            return self._axis()
        if line > self.rows:
            return [(f" {self.readout()}", "strong")] * self.can_focus
        row = self.rows - 1 - line
        cells = [self.cell(column, row) for column in range(self.drawn)]
        if self.can_focus:
            cells[self.cursor] = ("│" if cells[self.cursor][0] == " " else cells[self.cursor][0], "key")
        runs = [("".join(text for text, _ in run), ink) for ink, run in groupby(cells, lambda cell: cell[1])]
        return [(f"{self.row_label(row):>{MARGIN - 1}}│", "muted"), *runs]

    def _axis(self) -> Sequence[Span]:
        ticks = max(self.drawn // 22, 1)
        text, last = "", self.edge_label(self.drawn)
        for column in (self.drawn * tick // ticks for tick in range(ticks)):
            text = text.ljust(column, "─") + f"┬{self.edge_label(column)} "
        text = text.ljust(self.drawn - len(last) - 2, "─") + f" {last}┬"
        return [(f"{'└':>{MARGIN}}{text}", "muted")]

    def action_step(self, columns: int) -> None:
        self.cursor = max(min(self.cursor + columns, self.drawn - 1), 0)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        self.action_step(event.x - MARGIN - self.cursor)
        if event.chain == 2:
            self.app.simulate_key("enter")
