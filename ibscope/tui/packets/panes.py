"""The three panes, and the filter above them."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input
from textual.widgets.input import Selection as TextSelection

from ibscope import units
from ibscope.analysis.passes import compile_filter
from ibscope.analysis.session.selection import Search, Selection
from ibscope.codes import TITLES
from ibscope.decode.tree import Node, build_tree
from ibscope.errors import FilterError, IbscopeError
from ibscope.tui.bars import working
from ibscope.tui.packets.details import Details
from ibscope.tui.packets.filter_box import FilterBox, filter_for
from ibscope.tui.packets.packet_list import PacketList
from ibscope.tui.view import View, bind, task
from ibscope.tui.widgets.canvas import wrapped


class Panes(View):
    BINDINGS = [
        Binding(
            "slash",
            "edit_filter",
            "Filter",
            priority=True,
            id="filter.edit",
            tooltip="Edit the display filter",
        ),
        bind("escape", "clear", "Clear", "filter.clear", "Leave the filter box, or clear the filter"),
        bind("equals_sign", "by_field('')", "", "filter.field", "Filter by the selected field"),
        bind("ampersand", "by_field('and')", "", "filter.and", "Add the selected field to the filter"),
        bind("exclamation_mark", "by_field('and not')", "", "filter.not", "Filter the selected field out"),
        bind("F", "by_flow", "", "filter.flow", "Filter by the selected packet's flow"),
        bind("f", "follow", "Follow", "live.follow", "Keep the newest packet selected"),
        bind("p", "pause", "Pause", "live.pause", "Hold the list still, or go on; no packet is lost"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.box = FilterBox(lambda: self.shell.history.of("filters"))
        self.details = Details()
        self._shown: tuple[object, ...] = ()
        self._reported: IbscopeError | None = None

    def compose(self) -> ComposeResult:
        self.packets = PacketList(Selection(self.session), self.shell.settings, self._selected)
        self.packets.follows = self.session.store.live is not None and not self.shell.frame
        yield from (self.box, self.box.note, self.packets, self.details)

    def on_mount(self) -> None:
        self.show_frame(self.shell.frame, self.shell.filter_text)

    def enter(self) -> None:
        self.packets.focus()

    def poll(self) -> None:
        self.packets.catch_up()
        self._selected()
        if (error := self.packets.frames.error) and error is not self._reported:
            self._reported = error
            self.shell.say(str(error), is_problem=True)

    def is_ready(self) -> bool:
        return super().is_ready() and self.packets.has_arrived

    def status(self) -> str:
        packets, total = self.packets, units.several(self.session.count, "packet")
        frames = packets.frames
        parts = [f"{frames.count:,} of {total} match" if frames.filter else total]
        if frames.filter and not frames.is_done and not self.session.is_open_ended:
            parts.append(working("searching", frames.searched / max(self.session.count, 1)))
        parts += [f"{len(packets.marks):,} marked"] * bool(packets.marks)
        if self.session.is_open_ended:
            parts += (
                [f"paused at {packets.count:,}"] if packets.is_paused else ["following"] * packets.follows
            )
        packets.is_paused &= self.session.is_open_ended
        return " · ".join(parts)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "clear":
            return self.box.has_focus or bool(self.shell.filter_text)
        return self.session.is_open_ended if action in ("follow", "pause") else True

    @property
    def frame(self) -> int:
        if (frame := self.packets.selected) is None:
            raise IbscopeError("no packet is selected")
        return frame

    @property
    def field(self) -> Node:
        node = self.details.fields.selected
        if node is None or filter_for(node) is None:
            raise IbscopeError("select a field first: Tab moves to the tree")
        return node

    def _selected(self) -> None:
        frame, outcome = self.packets.selected, self.session.outcome
        findings = outcome.evidence.get(frame or 0, []) if outcome else []
        if (frame, findings) == self._shown:
            return
        self._shown, self.shell.frame = (frame, findings), frame or self.shell.frame
        if frame is None:
            return self.details.show([])
        try:
            nodes, sources = build_tree(*self.session.index.frame(frame))
        except IbscopeError as error:
            return self.details.show([Node(str(error))])
        for finding in reversed(findings):  # so the worst ends on top
            lines = wrapped(f"{finding.summary} Next: {finding.advice}", self.details.fields.width - 4)
            title = f"{finding.severity.capitalize()}: {TITLES[finding.code]}; this packet is evidence"
            nodes.insert(0, Node(title, "finding", finding.code, children=list(map(Node, lines))))
        self.details.show(nodes, sources)

    def show_frame(self, frame: int | None, filter_text: str | None = None) -> None:
        """Select a frame. Without `filter_text`, the current filter stays unless it hides the frame."""
        frames = self.packets.frames
        if (
            filter_text is None
            and frame
            and frames.searched >= frame
            and frames.count_to(frame - 1) == frames.count_to(frame)
        ):
            filter_text = ""
            self.shell.say(f"The filter hid packet {frame:,}, so it was cleared.")
        if filter_text is not None:
            if filter_text != (frames.filter.text if frames.filter else ""):
                compiled = compile_filter(filter_text)
                frames = Search(self.session, compiled) if compiled else Selection(self.session)
            self.box.value = self.shell.filter_text = filter_text
        self.packets.show(frames, frame)
        self.packets.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self.apply(event.value.strip())
        except FilterError as error:
            self.box.check(insists=True)
            self.box.selection = TextSelection(
                error.position, min(error.position + error.length, len(event.value))
            )

    def apply(self, text: str) -> None:
        self.show_frame(None, text)
        if text:
            self.shell.history.add("filters", text)

    def action_edit_filter(self) -> None:
        self.box.edit()

    def action_clear(self) -> None:
        self.show_frame(None, self.shell.filter_text if self.box.has_focus else "")

    @task
    async def action_by_field(self, joining: str) -> None:
        old, new = self.shell.filter_text, filter_for(self.field) or ""
        new = f"not {new}" if joining.endswith("not") else new
        self.apply(f"({old}) and {new}" if joining and old else new)

    @task
    async def action_by_flow(self) -> None:
        self.apply(f"flow == {self.flow}")

    @property
    def flow(self) -> int:
        if self.frame > self.outcome.count:
            raise IbscopeError("the analysis has not reached this packet yet")
        if not (flow := self.outcome.flow_of(self.frame)):
            raise IbscopeError("this packet belongs to no flow")
        return flow

    def action_follow(self) -> None:
        self.packets.is_paused = False
        self.packets.catch_up()
        self.packets.action_move(0 if self.packets.follows else self.packets.count + 1)

    def action_pause(self) -> None:
        self.packets.is_paused = not self.packets.is_paused
