"""One packet, to change and send."""

from textual.app import ComposeResult
from textual.binding import Binding

from ibscope.decode.batch import Batch
from ibscope.decode.summary import summarise
from ibscope.decode.tree import build_tree
from ibscope.errors import IbscopeError
from ibscope.traffic.rewrite.editing import EditedFrame
from ibscope.traffic.scenario.overrides import settable_field
from ibscope.tui.generator.sending import replay
from ibscope.tui.packets.details import Details
from ibscope.tui.packets.filter_box import filter_for
from ibscope.tui.view import View, bind, task
from ibscope.tui.widgets.bar import Bar, Word


class EditorView(View):
    """A copy of the packet. Checksums follow your changes, unless you set one; lengths do not."""

    TITLE = "Edit a packet"
    BINDINGS = [
        Binding(
            "enter",
            "change",
            "Change",
            id="editor.change",
            priority=True,
            tooltip="Change the selected field",
        ),
        bind("S", "send", "Send", "send", "Send it on a port"),
        Binding("escape", "app.view('packets')", "Back", id="editor.back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._summary = Bar("edited")
        self._details = Details()
        self._number = 0

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._details)

    def status(self) -> str:
        return f"A copy of frame {self._number:,}"

    def open(self, number: int, batch: Batch, row: int) -> None:
        self._number, self._frame = number, EditedFrame(batch, row, self.session.decode_as)
        self._show()

    def _show(self) -> None:
        batch = self._frame.decoded()
        nodes, sources = build_tree(batch, 0)
        self._summary.show([Word(f" {summarise(batch).info[0]}", "strong")])
        self._details.fields.changed = list(self._frame.edits)
        self._details.show(nodes[1:], sources)

    @task
    async def action_change(self) -> None:
        node = self._details.fields.selected
        if node is None or (node.value is None and node.children):
            return self._details.fields.action_toggle_fold()
        if not node.name:
            raise IbscopeError("this is not a field")
        settable_field(node.name)
        now = (filter_for(node) or "").partition(" == ")[2]
        await self.shell.ask.text(
            node.name, lambda text: self._frame.set(node.name, text), now, "As in a filter."
        )
        self._show()

    @task
    async def action_send(self) -> None:
        what = f"{'the changed' if self._frame.edits else 'a'} copy of frame {self._number:,}"
        await replay(self.shell, what, self._frame.as_capture(), self.session.decode_as)
