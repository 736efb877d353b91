"""Questions to the user. Escape answers None."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Generic, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.suggester import Suggester
from textual.widgets import Input, Static

from ibscope.errors import IbscopeError
from ibscope.terminal import printable
from ibscope.tui.widgets.canvas import Page, Span
from ibscope.tui.widgets.rows import Choices

T = TypeVar("T")


def label(text: str, classes: str = "") -> Static:
    return Static(printable(text), markup=False, classes=classes)


class Dialog(ModalScreen[T | None], Generic[T]):
    AUTO_FOCUS = "*"
    BINDINGS = [Binding("escape", "dismiss(None)", "Cancel")]

    @property
    def is_ready(self) -> bool:
        return self.focused is not None


class Paths(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        typed = os.path.expanduser(value)
        paths = glob.glob(glob.escape(typed) + "*") if "\0" not in typed else []
        found = "".join(
            each[0] for each in takewhile(lambda each: len(set(each)) == 1, zip(*paths, strict=False))
        )
        rest = found.removeprefix(typed) + "/" * (os.path.isdir(found) and not found.endswith("/"))
        return value + rest if found and rest == printable(rest) else None


class Ask(Dialog[tuple[T]]):
    """Asks for a text. `read` turns it into the answer, or raises IbscopeError to ask again."""

    BINDINGS = [Binding("tab", "complete", "Complete", priority=True)]

    def __init__(
        self,
        question: str,
        read: Callable[[str], T],
        value: str = "",
        hint: str = "",
        suggester: Suggester | None = None,
    ) -> None:
        super().__init__()
        self._question = question
        self._read = read
        self._input = Input(printable(value), suggester=suggester, compact=True)
        self._hint = label(hint, "hint")

    def compose(self) -> ComposeResult:
        yield Vertical(
            label(self._question, "question"),
            self._input,
            self._hint,
            label("Enter accepts · Esc cancels", "hint"),
        )

    def action_complete(self) -> None:
        self._input.action_end()
        self._input.action_cursor_right()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        try:
            self.dismiss((self._read(event.value.strip()),))
        except IbscopeError as error:
            self._hint.update(printable(str(error)))
            self._hint.set_classes("mistake")


class Choose(Dialog[int]):
    """Asks for one of a list, which typing narrows. The answer is the option's index."""

    BINDINGS = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
    ]

    def __init__(self, question: str, options: Sequence[str], current: int = 0) -> None:
        super().__init__()
        self._options = options
        self._matching = list(range(len(options)))
        self._current = current
        self._list = Choices(question)
        self._list.can_focus = False
        self._list.empty = "Nothing matches."

    def compose(self) -> ComposeResult:
        self._list.styles.height = min(len(self._options), self.app.size.height - 8) + 1
        yield Vertical(
            self._list, Input(placeholder="Type to narrow · Enter chooses · Esc cancels", compact=True)
        )

    def on_mount(self) -> None:
        self._narrow("")
        self._list.select(self._current)

    def _narrow(self, text: str) -> None:
        words = text.lower().split()
        fitting = [
            at for at, option in enumerate(self._options) if all(word in option.lower() for word in words)
        ]
        self._matching = sorted(
            fitting, key=lambda at: self._options[at].lower().split()[: len(words)] != words
        )
        self._list.show([(self._options[at], "") for at in self._matching])

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._narrow(event.value)
        self._list.select(0 if event.value else self._current)

    def action_move(self, lines: int) -> None:
        self._list.action_move(lines)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if self._matching:
            self.dismiss(self._matching[self._list.cursor])


class Confirm(Dialog[str]):
    """Asks for one of the named keys. A stray Enter does not answer, nor does a key typed ahead."""

    def __init__(self, question: str, details: Sequence[str], keys: Mapping[str, str]) -> None:
        super().__init__()
        self._lines = [label(question, "question"), *map(label, details)]
        self._keys = keys
        self._asked_at = events.Event().time

    @property
    def is_ready(self) -> bool:
        return self.is_mounted

    def compose(self) -> ComposeResult:
        keys = " · ".join(f"{key} {words}" for key, words in {**self._keys, "Esc": "cancel"}.items())
        yield Vertical(*self._lines, label(keys, "keys"))

    def on_key(self, event: events.Key) -> None:
        if event.time < self._asked_at:
            event.stop()
        elif event.key in (*self._keys, "n"):
            event.stop()
            self.dismiss(event.key if event.key in self._keys else None)


class Reading(Dialog[None]):
    BINDINGS = [Binding("q,question_mark,enter", "dismiss(None)")]

    def __init__(self, title: str, paragraphs: Sequence[Span]) -> None:
        super().__init__(classes="tall")
        self._page = Page(f"{title} · Esc closes", paragraphs)

    def compose(self) -> ComposeResult:
        yield Vertical(self._page)
