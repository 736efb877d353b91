"""A pane of styled lines under a heading."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ibscope.terminal import printable

Ink: TypeAlias = str | Style  # A string names a style in app.tcss, or is "" for plain.
Span: TypeAlias = tuple[str, Ink]

INKS = (
    "heading",
    "cursor",
    "lit",
    "strong",
    "muted",
    "accent",
    "key",
    "error",
    "warning",
    "note",
    "repeat",
    "setup",
    "marked",
)


class Canvas(ScrollView, inherit_bindings=False):
    COMPONENT_CLASSES = {f"ink--{name}" for name in INKS}
    ALLOW_SELECT = False
    HEADING_LINES = 1

    def __init__(self, heading: str = "", id: str | None = None) -> None:
        super().__init__(id=id)
        self.heading = heading
        self._inks: dict[Ink, Style] = {}  # for one drawing, since Textual is slow to work a style out

    def heading_spans(self) -> Sequence[Span]:
        return [(self.heading, "heading")]

    def spans(self, line: int) -> Sequence[Span]:
        return ()

    def filler(self, line: int) -> Ink:
        return ""

    @property
    def page(self) -> int:
        return max(self.scrollable_content_region.height - self.HEADING_LINES, 1)

    @property
    def width(self) -> int:
        return self.scrollable_content_region.width

    def set_extent(self, lines: int, columns: int = 0) -> None:
        self.virtual_size = Size(columns, lines + self.HEADING_LINES)
        self.refresh()

    def reveal(self, first: int, last: int) -> None:
        top = min(max(self.scroll_offset.y, last - self.page + 1), first)
        if top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def ink(self, ink: Ink) -> Style:
        if ink not in self._inks:
            if isinstance(ink, Style):
                self._inks[ink] = self.rich_style + ink
            else:
                self._inks[ink] = self.get_component_rich_style(f"ink--{ink}") if ink else self.rich_style
        return self._inks[ink]

    def render_lines(self, crop: Region) -> list[Strip]:
        self._inks.clear()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self.scroll_offset.y + y - self.HEADING_LINES
        is_heading = y < self.HEADING_LINES
        spans, filler = (
            (self.heading_spans(), "heading") if is_heading else (self.spans(line), self.filler(line))
        )
        left = self.scroll_offset.x
        # Textual spends its time on each segment, so neighbours in one ink become one.
        runs = (("".join(text for text, _ in run), ink) for ink, run in groupby(spans, itemgetter(1)))
        strip = Strip([Segment(printable(text), self.ink(ink)) for text, ink in runs])
        return strip.crop_extend(left, left + self.size.width, self.ink(filler))


class Page(Canvas, can_focus=True):
    """Paragraphs, wrapped to the width."""

    BINDINGS = [
        Binding("up,k", "glide(-1)", "Scroll up", show=False, id="up"),
        Binding("down,j", "glide(1)", "Scroll down", show=False, id="down"),
        Binding("pageup", "turn(-1)", "Page up", show=False, id="page_up"),
        Binding("pagedown,space", "turn(1)", "Page down", show=False, id="page_down"),
    ]

    def __init__(self, heading: str = "", paragraphs: Iterable[Span] = (), id: str | None = None) -> None:
        super().__init__(heading, id)
        self._paragraphs = list(paragraphs)
        self._lines: list[Span] = []

    def show(self, paragraphs: Iterable[Span]) -> None:
        if (new := list(paragraphs)) != self._paragraphs:
            self._paragraphs = new
            self.scroll_to(y=0, animate=False, immediate=True)
            self.on_resize()

    def on_resize(self) -> None:
        self._lines = [(line, ink) for text, ink in self._paragraphs for line in wrapped(text, self.width)]
        self.set_extent(len(self._lines))

    def spans(self, line: int) -> Sequence[Span]:
        return self._lines[line : line + 1]

    def action_glide(self, lines: int) -> None:
        self.scroll_relative(y=lines, animate=False)

    def action_turn(self, pages: int) -> None:
        self.action_glide(pages * self.page)


def wrapped(text: str, width: int) -> list[str]:
    indent = text[: len(text) - len(text.lstrip(" "))]
    return textwrap.wrap(
        printable(text), max(width, 20), subsequent_indent=indent, break_on_hyphens=False
    ) or [""]
