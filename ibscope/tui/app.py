"""The shell: the bars, the view between them, and the open capture."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.containers import Container
from textual.screen import Screen
from textual.widgets import Static

from ibscope import units
from ibscope.analysis.session.jobs import Job
from ibscope.analysis.session.session import Session
from ibscope.capture.store import Store
from ibscope.errors import IbscopeError
from ibscope.terminal import printable
from ibscope.tui import bars, help, sources
from ibscope.tui.keyboard import KEY_SECONDS, Keyboard, Typed
from ibscope.tui.questions import Jobs, Questions
from ibscope.tui.settings import History, Settings
from ibscope.tui.view import Declined, View, bind, task
from ibscope.tui.widgets.bar import Bar, Word
from ibscope.tui.widgets.dialogs import Reading

if TYPE_CHECKING:
    from ibscope.analysis.evidence.inputs import Evidence
    from ibscope.analysis.joining.join import Join
    from ibscope.analysis.session.scope import Scope
    from ibscope.tui.generator.peering import Peering
    from ibscope.tui.generator.sending import Sending

# Each is imported when it is first shown.
_VIEWS = {
    "start": "start.StartView",
    "overview": "overview.OverviewView",
    "packets": "packets.view.PacketsView",
    "flows": "flows.table.FlowsView",
    "flow": "flows.view.FlowView",
    "hosts": "hosts.HostsView",
    "graphs": "graphs.view.GraphsView",
    "generator": "generator.view.GeneratorView",
    "editor": "generator.editor.EditorView",
    "ports": "ports.PortsView",
    "reports": "reports.ReportsView",
    "test": "conformance.ConformanceView",
    "measure": "measure.MeasureView",
    "evidence": "evidence.EvidenceView",
    "path": "path.view.PathView",
}
_POLL_SECONDS, _WATCH_SECONDS = 0.1, 0.5
_SWITCH_SECONDS = 0.0002  # By default, a thread that releases the GIL waits 5 ms to get it back.
_CHANGES = {
    "cut": "the file was cut after it was opened, so some packets can no longer be shown",
    "deleted": "the file was deleted or replaced; it stays readable until you leave it, and s saves it",
}


class Shell(App[None], inherit_bindings=False):
    TITLE = "ibscope"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = None
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]
    BINDINGS = [
        *(
            Binding(str(number), f"view('{name}')", title, show=False, id=f"view.{name}")
            for number, (name, title) in enumerate(bars.TABS.items(), 1)
        ),
        Binding("D", "view('test')", "Test a device", show=False, id="view.test"),
        Binding("U", "view('measure')", "Measure traffic", show=False, id="view.measure"),
        Binding("9", "logs", "Logs", show=False, id="view.evidence"),
        Binding("0", "path", "Path", show=False, id="view.path"),
        bind("x", "stop", "Stop", "stop", "Stop sending, or else stop capturing or reading"),
        Binding(
            "o", "view('start')", "Open", show=False, id="open", tooltip="Open a file, a sample or a port"
        ),
        Binding(
            "z", "zoom", "Zoom", show=False, id="zoom", tooltip="Give this pane all the room, or give it back"
        ),
        Binding("T", "light_or_dark", "Theme", show=False, id="theme", tooltip="Light or dark"),
        Binding(
            "ctrl+p", "command_palette", "Commands", show=False, id="palette", tooltip="The command palette"
        ),
        Binding(
            "escape", "cancel", "Cancel", id="cancel", priority=True, tooltip="Cancel the work in progress"
        ),
        Binding("question_mark,f1", "help", "Help", id="help"),
        Binding("q", "quit", "Quit", id="quit"),
        Binding("ctrl+c,ctrl+q", "quit", show=False, priority=True),
    ]

    def __init__(
        self,
        session: Session | None = None,
        filter_text: str = "",
        settings: Settings | None = None,
        link_speed: int | None = None,
    ) -> None:
        super().__init__()
        self.link_speed = link_speed
        self.session = session
        self.settings, self.history = settings or Settings(), History()
        self.ask, self.jobs = Questions(self), Jobs()
        self.keyboard = Keyboard(self, self._answer)
        self.join: Join | None = None  # Set when several files are open; `session` is then one of them.
        self.is_joined = False  # Whether `join` has its diagnosis yet.
        self.sending: Sending | Peering | None = None
        self.evidence: Evidence | None = None  # Set when logs or counters are open.
        self.view_name = ""
        self.filter_text = filter_text
        self.scope: Scope | None = None  # What the filter leaves, which several views share.
        self.frame: int | None = None  # The selected packet, which all views share.
        self.flow: int | None = None  # The flow last looked at, which all views share.
        self._views: dict[str, View] = {}
        self._body = Container(id="body")
        self._bars = {name: Bar(name) for name in ("tabs", "sending", "status", "keys")}
        self._message = Static(id="message", markup=False)
        self._said: set[str] = set()
        self._watch_due = 0.0
        self._is_asking_to_quit = False
        self.last_error: IbscopeError | None = None

    @property
    def view(self) -> View | None:
        return self._views.get(self.view_name)

    def compose(self) -> ComposeResult:
        tabs, *below = self._bars.values()
        yield from (tabs, self._body, self._message, *below)

    async def on_mount(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        self.set_keymap(self.settings.keys)
        if self.settings.theme in self.available_themes:
            self.theme = self.settings.theme
        else:
            self.settings.complain(f"theme: choose from {', '.join(self.available_themes)}")
        self.watch(self, "theme", self._keep_theme, init=False)
        first = "path" if self.join else "packets" if self.session else "start"
        await self.go("evidence" if self.evidence else first)
        self._note_file()
        if self.settings.problems:
            self.say(self.settings.problems[0], is_problem=True)
        self.set_interval(_POLL_SECONDS, self.poll)

    def on_unmount(self) -> None:
        self.last_error = self.session.error if self.session else None
        self.keyboard.close()
        self.close()

    def close(self) -> None:
        if self.sending:
            self.sending.close()
        self.jobs.close()
        if self.session:
            self.session.close()

    async def go(self, name: str) -> Any:
        """Shows a view, and returns it."""
        if name not in self._views:
            module, _, kind = _VIEWS[name].rpartition(".")
            view: View = getattr(import_module(f"ibscope.tui.{module}"), kind)()
            if view.NEEDS_CAPTURE and not self.session:
                raise IbscopeError("no capture is open; o opens a file, a sample or a port")
            view.display = False
            await self._body.mount(view)
            self._views[name] = view
        self._unzoom()
        for other, view in self._views.items():
            view.display = other == name
        self.view_name = name
        self._views[name].enter()
        self.poll()
        return self._views[name]

    @task
    async def open(
        self, make: Callable[[], Store], decode_as: tuple[str, ...] = (), anew: bool = True
    ) -> None:
        await self._confirm_discard("open the other")
        store = await self.jobs.call("opening", make)
        if self.session:
            self.session.close()
        await self.replace_session(Session(store, decode_as, self.link_speed), anew)
        self._note_file()
        if not anew:
            self.say("The file is growing, so it is followed; x stops that.")

    @task
    async def open_file(self, path: str) -> None:
        """Open a capture, or add a log or a dump of counters to what is open."""
        from ibscope.analysis.evidence.inputs import Evidence

        evidence = self.evidence or Evidence()
        if await self.jobs.call("opening", partial(evidence.take, path)):
            self.evidence = evidence
            await self.go("evidence")
        else:
            self.open(lambda: Store(path))

    async def _confirm_discard(self, then: str) -> None:
        """Ask before unsaved packets from a port or a pipe are lost. Raise Declined if they are to stay."""
        if self.session and self.session.has_unsaved_packets:
            held = f"It has {units.several(self.session.store.count, 'packet')} from {self.session.name}."
            keys = {"s": "save", "y": f"discard it and {then}"}
            if await self.ask.key("This live capture is not saved", [held], keys) == "s":
                (await self.go("packets")).action_save()
                raise Declined

    async def action_quit(self) -> None:
        """Quit, after a question if packets would be lost. Ctrl+C at that question quits."""
        if self.session and self.session.has_unsaved_packets and not self._is_asking_to_quit:
            self._ask_and_quit()
        else:
            self.exit()

    @task
    async def _ask_and_quit(self) -> None:
        self._is_asking_to_quit = True
        try:
            await self._confirm_discard("quit")
        finally:
            self._is_asking_to_quit = False
        self.exit()

    async def replace_session(self, session: Session, anew: bool = False, then: str = "") -> None:
        """Show another session. Unless `anew`, it has the same capture, and filter and cursor stay."""
        stale = [self._views.pop(name) for name, view in list(self._views.items()) if view.NEEDS_CAPTURE]
        stays = self.view_name if not anew and self.view_name in bars.TABS else "packets"
        self.view_name = ""
        await self._body.remove_children(stale)
        if self.join and not session.inputs and not session.store.live:
            session.inputs = [file.location for file in self.join.files if file.is_plain]
        self.session, self.flow, self.scope, self._said = session, None, None, set()
        if anew:
            self.filter_text, self.frame = "", None
        await self.go(then or stays)

    @task
    async def decode_as(self, rules: list[str]) -> None:
        assert self.session
        await self.replace_session(self.session.decoded_as(rules))

    def _note_file(self) -> None:
        if self.session and self.session.store.path:
            self.history.add("files", os.path.abspath(self.session.store.path))

    def say(self, text: str, is_problem: bool = False) -> None:
        """Show a message until the next key is pressed."""
        self._message.update(printable(text))
        self._message.set_class(is_problem, "problem").display = bool(text)

    def remember(self, name: str, value: Any) -> None:
        try:
            self.settings.change(name, value)
        except IbscopeError as error:
            self.say(str(error), is_problem=True)

    def _keep_theme(self, theme: str) -> None:
        self.remember("theme", theme)

    async def on_event(self, event: events.Event) -> None:
        await (
            self.keyboard.take(event)
            if isinstance(event, Typed) and not event.is_forwarded
            else self._answer(event)
        )

    async def _answer(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and not event.is_forwarded:
            Job.make_way(KEY_SECONDS)
            if self._message.display:
                self.say("")
        await super().on_event(event)

    def poll(self) -> None:
        if not self.is_running or not self.screen_stack:
            return
        status = bars.status(self)  # before the view, so that it never announces more than is shown
        if self.view:
            self.view.poll()
        self._watch_capture()
        if self.sending and self.sending.is_done:
            self.say(*self.sending.report())
            self.sending = None
        sending = [Word(f" {self.sending.words()}", "accent")] if self.sending else []
        self._bars["sending"].display = bool(sending)
        for bar, words in zip(
            self._bars.values(), (bars.tabs(self), sending, status, bars.keys(self)), strict=True
        ):
            bar.show(words)

    def _watch_capture(self) -> None:
        if not self.session:
            return
        news = [str(self.session.error or "")]
        if time.monotonic() > self._watch_due:
            self._watch_due = time.monotonic() + _WATCH_SECONDS
            change = self.session.store.change()
            if (
                change == "grown"
                and not self.session.is_stopped
                and len(self.screen_stack) == 1
                and not self.jobs.running
            ):
                self.open(
                    partial(sources.growing_store, self.session.name), self.session.decode_as, anew=False
                )
            elif change in _CHANGES:
                news.append(f"{self.session.name}: {_CHANGES[change]}")
        for text in filter(None, news):
            if text not in self._said:
                self._said.add(text)
                self.say(text, is_problem=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return bool(self.jobs.cancellable) and len(self.screen_stack) == 1
        if action == "logs":
            return bool(self.evidence)
        if action == "path":
            return bool(self.join)
        if action == "stop":
            return bool(self.sending or (self.session and not self.session.store.is_complete))
        return True

    def get_system_commands(self, screen: Screen[Any]) -> Iterator[SystemCommand]:
        yield from help.commands(self, screen)
        yield SystemCommand("Choose a theme", "From all that there are", self.action_change_theme)

    @task
    async def action_view(self, name: str) -> None:
        await self.go(name)

    def action_logs(self) -> None:
        self.action_view("evidence")

    def action_path(self) -> None:
        self.action_view("path")

    def action_cancel(self) -> None:
        self.jobs.cancel()
        self.say("Cancelled.")

    def action_stop(self) -> None:
        if self.sending:
            self.sending.stop()
        elif self.session:
            self.session.stop()

    def _unzoom(self) -> bool:
        hidden = self._body.query(".-aside")
        hidden.remove_class("-aside")
        self._body.query(".-zoomed").remove_class("-zoomed")
        return bool(hidden)

    def action_zoom(self) -> None:
        if not self._unzoom() and self.focused:
            for node in self.focused.ancestors_with_self[
                : self.focused.ancestors_with_self.index(self.view or self._body)
            ]:
                node.add_class("-zoomed")
                for other in node.parent.children if node.parent else ():
                    other.set_class(other is not node and not other.has_class("-stays"), "-aside")

    def action_light_or_dark(self) -> None:
        self.theme = "textual-light" if self.current_theme.dark else "textual-dark"

    def action_help(self) -> None:
        self.push_screen(Reading(f"Help: {self.view.TITLE if self.view else ''}", help.help_page(self)))

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(text)
        self.say(f"Copied, if the terminal allows it: {text.partition(chr(10))[0][:200]}")
