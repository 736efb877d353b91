"""Where a display filter is typed: with completion, a check at each key, and history."""

import re
from collections.abc import Callable, Iterable

from textual.binding import Binding
from textual.suggester import Suggester
from textual.widgets import Input

from ibscope import limits
from ibscope.analysis.passes import compile_filter
from ibscope.decode import registry
from ibscope.decode.text import TYPES_AS_TEXT, formatter
from ibscope.decode.tree import Node
from ibscope.errors import FilterError
from ibscope.tui.view import bind
from ibscope.tui.widgets.bar import Bar, Word

_LAST_NAME = re.compile(r"(?:^|[(!&|]|\b(?:and|or|not|xor) )\s*([a-z_][\w.]*)$")
_LAST_VALUE = re.compile(r"([a-z_][\w.]*) *[=!]= *([a-z][\w-]*|)$")
_LONGEST_CHECKED = 2000
_MOST_OFFERED = 12


def completions(text: str) -> list[str]:
    """Return the endings that would complete the filter's last word, shortest first."""
    if typed := _LAST_NAME.search(text[-200:]):
        start, words = typed[1], registry.names()
    elif (typed := _LAST_VALUE.search(text[-200:])) and (field := registry.find(typed[1])):
        names = (field.enum or {}).values()
        start, words = typed[2], [name.lower() for name in names if re.fullmatch(r"[\w-]+", name)]
    else:
        return []
    return [
        word.removeprefix(start) for word in sorted(dict.fromkeys(words), key=len) if word.startswith(start)
    ]


class FieldNames(Suggester):
    def __init__(self) -> None:
        super().__init__(case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        return next((value + rest for rest in completions(value)), None)


class FilterBox(Input):
    BINDINGS = [
        Binding("enter", "submit", "Apply", id="filter.apply"),
        Binding("tab", "complete", "Complete", id="filter.complete"),
        bind("up", "recall(1)", "Earlier", "filter.earlier", "An earlier filter"),
        bind("down", "recall(-1)", "Later", "filter.later", "A later filter"),
    ]

    def __init__(self, history: Callable[[], list[str]]) -> None:
        super().__init__(
            placeholder="Press / to filter, such as: qp == 0x11 and aeth.kind == nak",
            suggester=FieldNames(),
            max_length=limits.FILTER_CHARACTERS,
            select_on_focus=False,
            compact=True,
            classes="-stays",
        )
        self.can_focus = False  # Tab passes it by
        self.cursor_blink = False
        self.note = Bar("filter-note").add_class("-stays")
        self._history = history
        self._recalled: list[str] = []
        self._at = 0

    def edit(self) -> None:
        self.can_focus, self._at = True, 0
        self._recalled = [self.value, *(each for each in self._history() if each != self.value)]
        self.screen.set_focus(self)  # at once: over ssh, the next keys may have come in the same burst
        self.action_end()
        self.note.display = True
        self.check()

    def on_mouse_down(self) -> None:
        if not self.has_focus:
            self.edit()

    def on_blur(self) -> None:
        if self.app.app_focus:
            self.can_focus = self.note.display = False

    def on_input_changed(self) -> None:
        self.check()

    def check(self, insists: bool = False) -> None:
        """Check the filter. With `insists`, name a mistake even if the last word could be completed."""
        mistake, text = "", self.value
        try:
            is_good = bool(compile_filter(text) if insists or len(text) <= _LONGEST_CHECKED else None)
        except FilterError as error:
            is_good, mistake = False, f"Column {error.position + 1}: {error.reason}"
        self.set_class(is_good, "-good").set_class(bool(mistake), "-bad")
        start = re.split(r"[^\w.-]", text[-200:])[-1]
        offers = [] if insists else [start + rest for rest in completions(text)[:_MOST_OFFERED]]
        if offers and offers != [start]:
            self.note.show([Word(" Tab ", "key"), Word("  ".join(offers), "muted")])
        elif mistake:
            self.note.show([Word(f" {mistake}", "error")])
        else:
            self.note.show(
                [Word(" Valid; Enter applies it" if is_good else " Enter lists every packet", "setup")]
            )

    def action_complete(self) -> None:
        self.value += next(iter(completions(self.value)), "")
        self.action_end()

    def action_recall(self, step: int) -> None:
        self._recalled[self._at] = self.value
        self._at = max(min(self._at + step, len(self._recalled) - 1), 0)
        self.value = self._recalled[self._at]
        self.action_end()


def frames_filter(frames: Iterable[int]) -> str:
    return f"frame.number in {{{', '.join(map(str, frames))}}}"


def filter_for(node: Node) -> str | None:
    """Return a filter for the packets that share this line of the tree."""
    field = registry.find(node.name)
    if field is None:
        return None
    if node.value is None or field.type == "text":
        return node.name
    if field.type == "bytes":
        return f"{node.name} == {node.value.hex(':')}"
    if field.type in TYPES_AS_TEXT:
        return f"{node.name} == {node.value}"
    return f"{node.name} == {formatter(field)(int(node.value))}"
