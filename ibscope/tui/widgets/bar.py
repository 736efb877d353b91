"""One line of words, some of which can be clicked."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from textual import events

from ibscope.tui.widgets.canvas import Canvas, Ink, Span


class Word(NamedTuple):
    text: str
    ink: Ink = ""
    key: str = ""  # A click on the word presses this key.


class Bar(Canvas, can_focus=False):
    HEADING_LINES = 0

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._words: Sequence[Word] = ()

    def show(self, words: Sequence[Word]) -> None:
        if words != self._words:
            self._words = words
            self.refresh()

    def spans(self, line: int) -> Sequence[Span]:
        return [word[:2] for word in self._words]

    def on_click(self, event: events.Click) -> None:
        x = event.x
        for word in self._words:
            if (x := x - cell_len(word.text)) < 0:
                if word.key:
                    self.app.set_focus(
                        None
                        if self.app.focused and self.app.focused.check_consume_key(word.key, word.key)
                        else self.app.focused
                    )
                    self.app.simulate_key(word.key)
                return
