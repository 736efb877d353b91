"""Who talks to whom."""

from collections.abc import Mapping, Sequence

from textual import events
from textual.binding import Binding

from ibscope import units
from ibscope.analysis.session.series import Talk
from ibscope.tui.widgets.canvas import Canvas, Span

_SHADES = "░▒▓█"
_CELL = 4


class Matrix(Canvas, can_focus=True):
    """A row for each sender, and a column for each receiver, by the same numbers."""

    HEADING_LINES = 1
    BINDINGS = [
        Binding("left,h", "step(0, -1)", "Left", show=False, id="left"),
        Binding("right,l", "step(0, 1)", "Right", show=False, id="right"),
        Binding("up,k", "step(-1, 0)", "Up", show=False, id="up"),
        Binding("down,j", "step(1, 0)", "Down", show=False, id="down"),
        Binding("pageup", "step(-10, 0)", "Page up", show=False, id="page_up"),
        Binding("pagedown,space", "step(10, 0)", "Page down", show=False, id="page_down"),
    ]

    def __init__(self) -> None:
        super().__init__("Bytes from each row to each column: ░ few  █ most  ! NAKs, repeats or damage")
        self._talks: Mapping[tuple[str, str], Talk] = {}
        self._hosts: list[str] = []
        self._empty = ""  # The text shown when there is no traffic.
        self._cursor = self._corner = (0, 0)

    def show(self, talks: Mapping[tuple[str, str], Talk]) -> None:
        was_empty, self._talks = not self._hosts, talks
        self._empty = " No flow has a packet in this span."
        hosts = {host for pair in talks for host in pair}
        self._hosts = sorted(hosts, key=lambda host: [part.zfill(5) for part in host.split(".")])
        self._most = max((talk.size for talk in talks.values()), default=1)
        self._label = min(max(map(len, self._hosts), default=0), 26) + len(str(len(self._hosts))) + 3
        if was_empty and talks:
            sender, receiver = max(talks, key=lambda pair: (talks[pair].trouble > 0, talks[pair].size))
            self._cursor = self._hosts.index(sender), self._hosts.index(receiver)
        self.action_step(0, 0)

    @property
    def _room(self) -> tuple[int, int]:
        return max(self.page - 2, 1), max((self.width - self._label) // _CELL, 1)

    @property
    def selected(self) -> Talk | None:
        return self._talks.get(self._pair) if self._hosts else None

    @property
    def _pair(self) -> tuple[str, str]:
        return self._hosts[self._cursor[0]], self._hosts[self._cursor[1]]

    def spans(self, line: int) -> Sequence[Span]:
        if not self._hosts:
            return [(self._empty, "muted")] * (line == 0)
        (top, left), (rows, columns) = self._corner, self._room
        shown = range(left, min(left + columns, len(self._hosts)))
        if line == 0:
            return [(" " * self._label + "".join(f"{at + 1:^{_CELL}}" for at in shown), "muted")]
        if line > rows:
            return [(f" {self._readout()}", "strong")]
        if (row := top + line - 1) >= len(self._hosts):
            return ()
        name = f"{self._hosts[row][-26:]} {row + 1:{len(str(len(self._hosts)))}} "
        return [(name.rjust(self._label), ""), *(self._cell(row, column) for column in shown)]

    def _cell(self, row: int, column: int) -> Span:
        talk = self._talks.get((self._hosts[row], self._hosts[column]))
        left, right = "[]" if (row, column) == self._cursor else "  "
        if not talk:
            return f"{left}· {right}", "key" if left == "[" else "muted"
        shade = _SHADES[min(len(_SHADES) * talk.size // self._most, len(_SHADES) - 1)]
        return f"{left}{shade}{'!' if talk.trouble else shade}{right}", "error" if talk.trouble else "setup"

    def _readout(self) -> str:
        pair, talk = " → ".join(self._pair), self.selected
        if not talk:
            return f"{pair}: nothing"
        amounts = (
            units.size(talk.size),
            units.several(talk.packets, "packet"),
            units.several(len(talk.flows), "flow"),
        )
        return f"{pair}: {', '.join(amounts)}" + (f", {talk.trouble:,} in trouble" if talk.trouble else "")

    def action_step(self, down: int, right: int) -> None:
        last = max(len(self._hosts) - 1, 0)
        row, column = (
            max(min(at + step, last), 0) for at, step in zip(self._cursor, (down, right), strict=True)
        )
        (top, left), (rows, columns) = self._corner, self._room
        self._cursor = row, column
        self._corner = min(max(top, row - rows + 1), row), min(max(left, column - columns + 1), column)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        if self._hosts and event.y > 1 and event.x >= self._label:
            row, column = self._corner[0] + event.y - 2, self._corner[1] + (event.x - self._label) // _CELL
            self.action_step(row - self._cursor[0], column - self._cursor[1])
            if event.chain == 2:
                self.app.simulate_key("enter")
