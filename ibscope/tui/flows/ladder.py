"""A flow's ladder diagram: a is the left rail and b the right, and time runs down."""

import re
from collections.abc import Callable, Sequence

from textual.geometry import Region
from textual.strip import Strip

from ibscope import units
from ibscope.analysis.session.ladder import Ladder
from ibscope.analysis.session.listing import Listing
from ibscope.analysis.tracking.flows import Endpoint
from ibscope.tui.flows.ends import end_within
from ibscope.tui.packets.marks import brief, look
from ibscope.tui.widgets.canvas import Span
from ibscope.tui.widgets.rows import Rows

# What every line of one flow would repeat.
_NEEDLESS = re.compile(r"(?:^|(?<=· ))(?:RC|UC|UD|XRC) | QP=0x\w+(?= PSN)")
_PORTS = re.compile(r"(?:^|(?<=· ))\d+ → \d+ ")
_WIDEST = 120
_GAP = 8


class LadderPane(Rows):
    def __init__(self, moved: Callable[[], None] = lambda: None, id: str | None = None) -> None:
        super().__init__("Ladder", moved, id)
        self.ladder: Ladder | None = None
        self._ends: tuple[Endpoint, ...] = ()

    def show(self, ladder: Ladder | None, listing: Listing | None = None) -> None:
        self.ladder, self._listing = ladder, listing
        if ladder:
            identity = ladder.trace.outcome.identity(ladder.trace.flow)
            self._ends = identity["a"], identity["b"]
            self._digits = max(len(str(ladder.trace.frames[-1])), 3)
        self.set_count(len(ladder) if ladder else 0)

    @property
    def frame(self) -> int | None:
        return int(self.ladder.trace.frames[self.ladder.positions(self.cursor)[0]]) if self.ladder else None

    def go_to(self, frame: int) -> None:
        if self.ladder:
            self.ladder.reveal(frame)
            self.set_count(len(self.ladder))
            self.select(self.ladder.line_of(frame), centred=True)

    def pin(self, frames: Sequence[int]) -> None:
        if self.ladder and (frame := self.frame) and frames:
            self.ladder.pin(frames)
            self.set_count(len(self.ladder))
            self.select(self.ladder.line_of(frame), centred=True)

    def unfold(self) -> bool:
        if not self.ladder or len(positions := self.ladder.positions(self.cursor)) == 1:
            return False
        self.ladder.unfold(positions)
        self.set_count(len(self.ladder))
        return True

    @property
    def _between(self) -> int:
        return max(min(self.width - self._digits - _GAP - 6, _WIDEST), 20)

    def heading_spans(self) -> Sequence[Span]:
        if not self.ladder:
            return super().heading_spans()
        a, b = map(str, self._ends)
        if len(a + b) > self._between + 1:
            a, b = (end_within(end, (self._between + 1) // 2) for end in self._ends)
        return [
            (
                f"  {'No.':>{self._digits}} {'After':>{_GAP}} {a} {b:>{max(self._between + 1 - len(a), 0)}}",
                "heading",
            )
        ]

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.ladder and self._listing:  # in one go, which is far quicker than line by line
            lines = range(self.scroll_offset.y, min(self.scroll_offset.y + self.page, self.count))
            self._listing.lines([int(self.ladder.trace.frames[self.ladder.positions(at)[0]]) for at in lines])
        return super().render_lines(crop)

    def row(self, position: int) -> Span:
        assert self.ladder
        assert self._listing
        trace, positions, room = self.ladder.trace, self.ladder.positions(position), self._between
        times = trace.entries["time"]
        gap = units.duration(int(times[positions[-1]] - times[max(positions[0] - 1, 0)]))
        if len(positions) > 1:
            return (
                f"  {'':{self._digits}} {gap:>{_GAP}} ┆{self._fold_words(position)[:room]:^{room}}┆",
                "muted",
            )
        [line] = self._listing.lines([int(trace.frames[positions[0]])])
        mark, ink = look(line, line.number in trace.outcome.evidence)
        words = brief(line.info) if line.info.startswith("CM ") else _NEEDLESS.sub("", brief(line.info))
        if trace.is_tcp:
            words = _PORTS.sub("", words)
        elif _PORTS.match(words):  # IP over InfiniBand
            words = f"{line.protocol} {words}"
        words = f" {words if len(words) <= room - 5 else words[: room - 6] + '…'} "
        arrow = f"─{words}".ljust(room - 1, "─") + ">"
        if trace.from_b[positions[0]]:
            arrow = "<" + f"{words}─".rjust(room - 1, "─")
        return f"{mark} {line.number:{self._digits}} {gap:>{_GAP}} │{arrow}│", ink

    def _fold_words(self, position: int) -> str:
        assert self.ladder
        fold = self.ladder.fold(position)
        parts = (
            fold.messages and units.several(fold.messages, "message"),
            fold.payload and units.size(fold.payload),
            fold.repeats and f"{fold.repeats:,} sent again",
            fold.marked and f"{fold.marked:,} marked",
        )
        return ", ".join([f"{fold.packets:,} packets", *(part for part in parts if isinstance(part, str))])
