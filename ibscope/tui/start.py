"""The start screen."""

import contextlib
import os
from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding

import ibscope
from ibscope.tui import sources
from ibscope.tui.view import View, task
from ibscope.tui.widgets.canvas import Page
from ibscope.tui.widgets.rows import Choices

_SUFFIXES = (".pcap", ".pcapng", ".cap", ".erf")
_MOST_LISTED = 8


def _captures_here() -> list[str]:
    found = []
    with contextlib.suppress(OSError), os.scandir() as entries:
        for entry in entries:
            if any(suffix in entry.name.lower() for suffix in _SUFFIXES) and entry.is_file():
                found.append((-entry.stat().st_mtime, entry.name))
    return [name for _, name in sorted(found)[:_MOST_LISTED]]


class StartView(View):
    """Open a capture, try a sample, listen on a port, or make traffic."""

    TITLE = "Start"
    NEEDS_CAPTURE = False
    BINDINGS = [Binding("enter", "choose", "Choose", id="start.choose")]

    def __init__(self) -> None:
        super().__init__()
        self._list = Choices("Start")
        self._choices: dict[str, Callable[[], object]] = {}

    def compose(self) -> ComposeResult:
        about = (
            "It reads InfiniBand, IPoIB, RoCE and iWARP, and says what went wrong, where, and what to check."
        )
        welcome = Page(f"ibscope {ibscope.__version__}", [("", ""), (about, "")], id="welcome")
        welcome.can_focus = False
        yield from (welcome, self._list)

    def enter(self) -> None:
        self._choices = {
            "Open a file…": self._open_named,
            "Open a sample…": self._open_sample,
            "Capture on a port…": partial(self.shell.action_view, "ports"),
            "Generate traffic…": partial(self.shell.action_view, "generator"),
            "Test a device…": partial(self.shell.action_view, "test"),
            "Measure traffic…": partial(self.shell.action_view, "measure"),
        }
        here = _captures_here()
        known = set(map(os.path.abspath, here))
        recent = [
            path for path in self.shell.history.of("files") if path not in known and os.path.isfile(path)
        ]
        self._choices |= {f"Here    {path}": partial(self._open, path) for path in here}
        self._choices |= {f"Recent  {path}": partial(self._open, path) for path in recent[:_MOST_LISTED]}
        self._list.show([(f" {text}", "") for text in self._choices])
        self._list.focus()

    def action_choose(self) -> None:
        list(self._choices.values())[self._list.cursor]()

    def _open(self, path: str) -> None:
        self.shell.open_file(path)

    @task
    async def _open_named(self) -> None:
        def check(path: str) -> None:
            if not os.path.exists(path) or os.path.isdir(path):
                raise ibscope.CaptureError(f"{path}: there is no such file")

        hint = "pcap, pcapng, ERF or a hex dump, compressed or not. Tab completes."
        self._open(await self.shell.ask.path("Open a file", hint=hint, check=check))

    @task
    async def _open_sample(self) -> None:
        titles = await self.shell.jobs.call("listing", sources.sample_titles)
        names, options = list(titles), [f"{name:22} {title}" for name, title in titles.items()]
        chosen = await self.shell.ask.choice("Open a sample", options, names.index("packet-loss"))
        self.shell.open(lambda: sources.sample_store(names[chosen]))
