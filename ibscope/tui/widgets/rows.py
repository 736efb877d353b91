"""Lines with a cursor, and a table of them. Their number costs nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from textual import events
from textual.binding import Binding
from textual.geometry import Region
from textual.strip import Strip

from ibscope.terminal import printable
from ibscope.tui.widgets.canvas import Canvas, Ink, Span


class Rows(Canvas, can_focus=True):
    """A list with a cursor. `moved` is called when the cursor moves, and `chosen` on a double click."""

    BINDINGS = [
        Binding("up,k", "move(-1)", "Up", show=False, id="up"),
        Binding("down,j", "move(1)", "Down", show=False, id="down"),
        Binding("pageup", "turn(-1)", "Page up", show=False, id="page_up"),
        Binding("pagedown,space", "turn(1)", "Page down", show=False, id="page_down"),
        Binding("home,g", "first", "First", show=False, id="first"),
        Binding("end,G", "last", "Last", show=False, id="last"),
        Binding("left,h", "pan(-1)", "Left", show=False, id="left"),
        Binding("right,l", "pan(1)", "Right", show=False, id="right"),
    ]

    def __init__(
        self, heading: str = "", moved: Callable[[], None] = lambda: None, id: str | None = None
    ) -> None:
        super().__init__(heading, id)
        self.count = self.cursor = 0
        self.empty = ""  # what it says when it has no rows
        self.moved = moved
        self._is_centred = False

    def row(self, position: int) -> Span:
        raise NotImplementedError

    def set_count(self, count: int) -> None:
        self.count, self.cursor = count, max(min(self.cursor, count - 1), 0)
        self.set_extent(count, self.virtual_size.width)

    def select(self, position: int, centred: bool = False) -> None:
        self.cursor = max(min(position, self.count - 1), 0)
        self._is_centred = centred
        self.set_extent(self.count, self.virtual_size.width)
        self._reveal_cursor()
        self.moved()

    def _reveal_cursor(self) -> None:
        margin = (self.page - 1) // 2 if self._is_centred else 0
        if self.size.height:  # Before layout, it would scroll past lines that will fit.
            self.reveal(max(self.cursor - margin, 0), self.cursor + margin)

    def spans(self, line: int) -> Sequence[Span]:
        if line >= self.count:
            return [(self.empty, "muted")] * (line == 0)
        text, ink = self.row(line)
        return [(text, self.filler(line) or ink)]

    def filler(self, line: int) -> Ink:
        return "cursor" if line == self.cursor < self.count else ""

    def action_move(self, lines: int) -> None:
        self.select(self.cursor + lines)

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * self.page)

    def action_first(self) -> None:
        self.action_move(-self.cursor)

    def action_last(self) -> None:
        self.action_move(self.count)

    def action_pan(self, direction: int) -> None:
        self.scroll_relative(x=direction * self.size.width // 4, animate=False, force=True)

    def on_click(self, event: events.Click) -> None:
        line = self.scroll_offset.y + event.y - self.HEADING_LINES
        if event.y < self.HEADING_LINES:
            self.heading_clicked(self.scroll_offset.x + event.x)
        elif line < self.count:
            self.action_move(line - self.cursor)
            if event.chain == 2:
                self.app.simulate_key("enter")

    def heading_clicked(self, x: int) -> None:
        pass

    def on_resize(self) -> None:
        self.set_extent(self.count, self.virtual_size.width)
        self._reveal_cursor()


class Choices(Rows):
    """A few rows that are given whole."""

    def __init__(
        self, heading: str = "", moved: Callable[[], None] = lambda: None, id: str | None = None
    ) -> None:
        super().__init__(heading, moved, id)
        self._rows: Sequence[Span] = ()

    def show(self, rows: Sequence[Span]) -> None:
        self._rows = rows
        self.set_extent(len(rows), max((len(text) for text, _ in rows), default=0))
        self.set_count(len(rows))

    def row(self, position: int) -> Span:
        return self._rows[position]


class Column(NamedTuple):
    title: str
    is_number: bool = False
    needs: int = 0  # The column is left out on a screen narrower than this.
    narrow: int = 0  # Its greatest width on a narrow screen, where a longer cell loses its start.


class Table(Rows):
    """A table whose columns only ever widen, so that they hold still while it scrolls."""

    NARROW = 110

    def __init__(
        self, columns: Sequence[Column] = (), moved: Callable[[], None] = lambda: None, id: str | None = None
    ) -> None:
        super().__init__("", moved, id)
        self._shown: dict[int, tuple[Sequence[str], Ink]] = {}
        self.set_columns(columns)

    def set_columns(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._widths = [len(column.title) for column in columns]
        self.refresh()

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        raise NotImplementedError

    def _fitted(self, cells: Sequence[str]) -> list[tuple[int, str]]:
        parts, room = [], self.size.width
        is_narrow = room < self.NARROW
        for at, (column, cell, width) in enumerate(zip(self.columns, cells, self._widths, strict=True)):
            if is_narrow and 0 < column.narrow < width:
                width = column.narrow
                # The end is kept, since that is where addresses differ.
                cell = cell if len(cell) <= width else "…" + cell[1 - width :]
            if room >= column.needs:
                pad, gap = " " * (width - cell_len(cell)), " " if is_narrow else "  "
                parts.append((at, (pad + cell if column.is_number else cell + pad) + gap))
        return parts

    def _text(self, cells: Sequence[str]) -> str:
        return "".join(text for _, text in self._fitted(cells))

    def column_at(self, x: int) -> int:
        for at, text in self._fitted([column.title for column in self.columns]):
            if (x := x - len(text)) < 0:
                return at
        return len(self.columns) - 1

    def render_lines(self, crop: Region) -> list[Strip]:
        positions = range(self.scroll_offset.y, min(self.scroll_offset.y + self.page, self.count))
        rows = (
            [(list(map(printable, cells)), ink) for cells, ink in self.cells(positions)] if positions else []
        )
        self._shown = dict(zip(positions, rows, strict=True))
        widths = [
            max(width, *(cell_len(cells[at]) for cells, _ in rows), 0)
            for at, width in enumerate(self._widths)
        ]
        has_grown, self._widths = widths != self._widths, widths
        if (extent := len(self.heading_spans()[0][0])) != self.virtual_size.width or has_grown:
            self.set_extent(self.count, extent)
        return super().render_lines(crop)

    def heading_spans(self) -> Sequence[Span]:
        return [(self._text([column.title for column in self.columns]), "heading")]

    def row(self, position: int) -> Span:
        cells, ink = self._shown.get(position) or self.cells(range(position, position + 1))[0]
        return self._text(cells), ink
