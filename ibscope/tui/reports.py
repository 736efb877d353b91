"""What `ibscope report` prints, a table at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input

from ibscope import units
from ibscope.analysis import reports
from ibscope.errors import IbscopeError
from ibscope.tui.packets.filter_box import frames_filter
from ibscope.tui.view import View, bind, task
from ibscope.tui.widgets.canvas import Ink
from ibscope.tui.widgets.rows import Choices, Column, Table

if TYPE_CHECKING:
    from ibscope.analysis.session.outcome import Outcome

_MOST_FRAMES = 10_000  # The filter for a row names at most this many frames.
_NONE = "Nothing to report. Reports are about storage, the subnet, IPoIB and DCBX."


class _Rows(Table):
    rows: Sequence[reports.Row] = ()

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        count = len(self.columns)
        return [
            ([*row.cells, *[""] * count][:count], "") for row in self.rows[positions.start : positions.stop]
        ]


class ReportsView(View):
    """What the layers above the transport show, whether or not anything went wrong. ← → scroll sideways."""

    TITLE = "Reports"
    BINDINGS = [
        bind("enter", "choose", "Rows or packets", "reports.choose", "A table's rows; a row's packets"),
        Binding("right_square_bracket", "turn(1)", "Next table", id="reports.next"),
        Binding("left_square_bracket", "turn(-1)", "Previous table", show=False, id="reports.previous"),
        bind("slash", "search", "Search", "reports.search", "Only the rows with these words"),
        bind("y", "copy", "Copy", "copy", "Copy the table or the row, by the pane"),
        bind("escape", "clear", "", "reports.clear", "Clear the search"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._shown: Outcome | None = None
        self._tables: list[tuple[str, reports.Table]] = []
        self._chosen = ("", "")  # The selected report's topic and title.
        self._titles = Choices("Reports", self._show_table, id="titles")
        self._rows = _Rows(id="rows")
        self._box = Input(placeholder="Words to look for", compact=True, classes="-stays")
        self._titles.empty, self._box.display, self._rows.display = "Analysing…", False, False

    def compose(self) -> ComposeResult:
        yield from (self._titles, self._box, self._rows)

    @property
    def _table(self) -> reports.Table:
        return self._tables[self._titles.cursor][1]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return len(self._tables) > (action == "turn")

    def status(self) -> str:
        if not self._tables:
            return ""
        total = units.several(len(self._table.rows), "row")
        is_cut = self._rows.virtual_size.width > self._rows.width + 1
        return f"{self._rows.count:,} of " * bool(self._box.value) + total + " · ← → for more" * is_cut

    def on_resize(self) -> None:
        self._shown = None

    def poll(self) -> None:
        if not (outcome := self.session.outcome) or outcome is self._shown or not self.size:
            return
        self._shown, titles = outcome, self._titles
        self._tables = [
            (report.topic, table)
            for report in outcome.diagnosis.reports
            for table in report.tables
            if table.rows
        ]
        width = max((len(topic) for topic, _ in self._tables), default=0)
        titles.empty = _NONE if outcome.is_final else "Nothing to report so far."
        titles.show(
            [(f"{topic:{width}}  {each.title} ({len(each.rows):,})", "") for topic, each in self._tables]
        )
        titles.styles.height = min(max(titles.count, 1), max(self.size.height // 4, 3)) + 1
        self._rows.display = bool(self._tables)
        keys = [(topic, table.title) for topic, table in self._tables]
        titles.select(keys.index(self._chosen) if self._chosen in keys else 0)

    def _show_table(self) -> None:
        if not self._tables:
            return
        (topic, table), rows = self._tables[self._titles.cursor], self._rows
        columns = [Column(title, at in table.right) for at, title in enumerate(table.headings)]
        if (topic, table.title) != self._chosen or columns != rows.columns:
            self._chosen, rows.cursor = (topic, table.title), 0
            rows.set_columns(columns)
            rows.scroll_to(0, 0, animate=False, immediate=True, force=True)
        words = self._box.value.lower().split()
        rows.rows, rows.empty = table.rows, "No row has that."
        for word in words:
            rows.rows = [row for row in rows.rows if word in " ".join(row.cells).lower()]
        rows.set_count(len(rows.rows))

    def action_turn(self, step: int) -> None:
        self._titles.select((self._titles.cursor + step) % self._titles.count)

    def action_search(self) -> None:
        self._box.display = True
        self.screen.set_focus(self._box)

    def on_input_changed(self) -> None:
        self._show_table()
        self._rows.select(0)

    def on_input_submitted(self) -> None:
        self._rows.focus()

    def action_clear(self) -> None:
        self.screen.set_focus(self._rows if self._box.display else self._titles)
        self._box.value, self._box.display = "", False

    def enter(self) -> None:
        (self._rows if self._rows.cursor else self._titles).focus()

    def _selected(self) -> reports.Row:
        if not self._rows.count:
            raise IbscopeError("no row is selected")
        return self._rows.rows[self._rows.cursor]

    @task
    async def action_choose(self) -> None:
        if not self._rows.has_focus:
            self._rows.focus()
        elif frames := sorted(set(self._selected().frames)):
            (await self.shell.go("packets")).show_frame(frames[0], frames_filter(frames[:_MOST_FRAMES]))
            if len(frames) > _MOST_FRAMES:
                self.shell.say(f"These are the first {_MOST_FRAMES:,} of the row's {len(frames):,} packets.")
        else:
            raise IbscopeError("this row names no packet")

    @task
    async def action_copy(self) -> None:
        from ibscope.report.topics import table_lines

        rows = [self._selected()] if self._rows.has_focus else self._rows.rows
        self.shell.copy("".join(table_lines(self._table._replace(rows=rows))))
