"""The packet list. Only the lines on the screen are ever decoded."""

import time
from collections.abc import Callable, Sequence

from rich.errors import StyleSyntaxError
from rich.style import Style

from ibscope.analysis.passes import compile_filter
from ibscope.analysis.session.listing import Line, Listing
from ibscope.analysis.session.selection import Selection
from ibscope.capture.constants import NO_TIME
from ibscope.decode import registry
from ibscope.errors import IbscopeError
from ibscope.tui.packets.marks import brief, look, shows_fault
from ibscope.tui.packets.times import time_text
from ibscope.tui.settings import Settings
from ibscope.tui.widgets.canvas import Ink
from ibscope.tui.widgets.rows import Column, Table

_COLUMNS = {
    "number": Column("No.", True),
    "time": Column("Time", True),
    "source": Column("Source", narrow=15),
    "destination": Column("Destination", narrow=15),
    "protocol": Column("Protocol", needs=Table.NARROW),
    "length": Column("Len", True, needs=Table.NARROW),
    "info": Column("Info"),
}
_REDRAW_SECONDS = 1


class PacketList(Table):
    def __init__(
        self, frames: Selection, settings: Settings, moved: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__((), moved)
        self.frames = frames
        self.marks: set[int] = set()
        self.follows = False  # keeps the cursor on the newest packet
        self.is_paused = False
        self._settings = settings
        self._wanted: int | None = None  # the frame to go to, once the search gets there
        self._redraw_due = 0.0
        self._outcome = frames.session.outcome
        self.configure()

    def configure(self) -> None:
        """Apply the current settings to the list."""
        settings, rules, self._styles = self._settings, [], []
        self._names = [name for name in settings.columns if name in _COLUMNS or registry.find(name)] or [
            "info"
        ]
        for name in set(settings.columns) - set(self._names):
            settings.complain(f"columns: {registry.unknown(name)}")
        for text, words in settings.colours.items():
            try:
                if rule := compile_filter(text):
                    self._styles.append(Style.parse(words))
                    rules.append(rule)
            except (IbscopeError, StyleSyntaxError) as error:
                settings.complain(f"colours: {error}")
        fields = [registry.field(name) for name in self._names if name not in _COLUMNS]
        self.listing = Listing(self.frames.session, fields, rules, settings.relative_psns)
        self.set_columns(
            [Column("  "), *(_COLUMNS.get(name) or Column(name, narrow=24) for name in self._names)]
        )

    @property
    def selected(self) -> int | None:
        return self.frames.number_at(self.cursor) if self.count else None

    @property
    def has_arrived(self) -> bool:
        """Whether the cursor is where it will stay."""
        frames = self.frames
        return frames.is_done or frames.session.is_open_ended or bool(self.count and not self._wanted)

    def show(self, frames: Selection, frame: int | None = None) -> None:
        self._wanted = frame or self._wanted or self.selected
        self.follows &= not frame
        if frames is not self.frames:
            self.frames.cancel()
            self.frames, self.cursor = frames, 0
            self.set_count(0)
            self.moved()
        self.catch_up()

    def _can_wait(self, frames: Selection) -> bool:
        """Return whether redrawing can wait. Rows added out of sight only move the scroll bar."""
        is_full = self.scroll_offset.y + self.size.height < self.virtual_size.height
        return is_full and not frames.is_done and time.monotonic() < self._redraw_due

    def catch_up(self) -> None:
        """Takes in the frames that were found since the last call."""
        frames = self.frames
        is_there = self._wanted and (frames.is_done or frames.searched >= self._wanted)
        before, count = self.count, frames.count
        if count != before and (not self.is_paused or self._wanted or not before):
            self.count = count
        if self.virtual_size.height != self.count + self.HEADING_LINES and not self._can_wait(frames):
            self._redraw_due = time.monotonic() + _REDRAW_SECONDS
            self.set_count(self.count)
        if self.follows and self.count != before:
            self._wanted = None
            self.select(self.count)
        elif is_there and self._wanted and self.count:
            wanted, self._wanted = self._wanted, None
            self.select(frames.count_to(wanted) - 1, centred=True)
        elif self.count and not before:
            self.select(0)
        self.empty = (
            "No packet matches."
            if frames.filter and frames.is_done
            else "No packet."
            if frames.is_done
            else ""
        )
        if self.listing.forget_stale_lines() or frames.session.outcome is not self._outcome or not self.count:
            self._outcome = frames.session.outcome
            self.refresh()

    def action_move(self, lines: int) -> None:
        self._wanted = None
        self.follows = (
            self.frames.session.is_open_ended and self.cursor + lines >= self.count - 1 and lines > 0
        )
        super().action_move(lines)

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        needs_earlier = self._settings.time == "listed" and positions.start > 0
        lines = self.listing.lines(
            [self.frames.number_at(at) for at in range(positions.start - needs_earlier, positions.stop)]
        )
        times = [NO_TIME, *(line.time for line in lines)]
        return [self._cells(line, times[at]) for at, line in enumerate(lines)][needs_earlier:]

    def _cells(self, line: Line, listed_before: int) -> tuple[Sequence[str], Ink]:
        mark, usual = look(line, shows_fault(self._outcome, line.number))
        is_marked, values = line.number in self.marks, iter(line.values)
        cells = [" *"[is_marked] + mark]
        for name in self._names:
            if name == "time":
                cells.append(time_text(line, self._settings.time, listed_before))
            elif name == "info" and self.size.width < self.NARROW:
                cells.append(brief(line.info))
            else:
                cells.append(str(getattr(line, name)) if name in _COLUMNS else next(values, ""))
        return cells, "marked" if is_marked else usual if line.rule is None else self._styles[line.rule]
