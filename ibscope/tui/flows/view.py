"""One flow: its ladder, its messages or commands, and their payload."""

from bisect import bisect_right

from textual.app import ComposeResult
from textual.containers import Container

from ibscope import units
from ibscope.analysis.session import exchanges, saving
from ibscope.analysis.session.commands import command_at, commands_of, examples
from ibscope.analysis.session.ladder import Ladder
from ibscope.analysis.session.listing import Listing
from ibscope.analysis.session.trace import Trace, traced
from ibscope.capture import kinds
from ibscope.errors import IbscopeError
from ibscope.tui import sources
from ibscope.tui.flows.ladder import LadderPane
from ibscope.tui.flows.lists import Commands, Messages
from ibscope.tui.packets.bytes_pane import BytesPane
from ibscope.tui.packets.filter_box import frames_filter
from ibscope.tui.view import View, bind, task

_SHOWN_BYTES = 1 << 16


class FlowView(View):
    """A is the left rail and B the right. Runs in which nothing changes are folded."""

    TITLE = "One flow"
    BINDINGS = [
        bind("enter", "choose", "Show", "flow.choose", "Unfold a run; list this packet, or this command's"),
        bind("e", "finding(1)", "Finding", "finding.next", "The next packet that is a finding's evidence"),
        bind("E", "finding(-1)", "", "finding.previous", "The previous such packet"),
        bind("a", "answer", "Answer", "answer", "From a request to its answer or completion, or back"),
        bind(
            "t",
            "transfers",
            "Transfers",
            "flow.transfers",
            "Step from a command through its transfers to its completion",
        ),
        bind("c", "commands(False)", "Messages", "flow.messages", "List the messages"),
        bind("c", "commands(True)", "Commands", "flow.commands", "List the storage commands"),
        bind("v", "payload", "Payload", "flow.payload", "Show or hide the message's payload"),
        bind("s,ctrl+s", "save", "Save", "save", "Save the payload"),
        bind("S", "slowest", "", "flow.slowest", "The slowest message or command"),
        bind("r", "relative", "", "psn", "PSNs as on the wire, or from the flow's first"),
        bind("left_square_bracket", "part(-1)", "Earlier", "flow.earlier", "The part before this one"),
        bind("right_square_bracket", "part(1)", "Later", "flow.later", "The part after this one"),
        bind("escape", "app.view('flows')", "Flows", "flow.back", "Back to all flows"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._trace: Trace | None = None
        self._ladder = LadderPane(self._rung_selected, id="ladder")
        self._messages = Messages(self._message_selected)
        self._commands = Commands(self._command_selected)
        self._payload = BytesPane(id="payload")
        self._is_busy = False

    def compose(self) -> ComposeResult:
        yield self._ladder
        yield Container(self._commands, self._messages, self._payload, id="exchange")

    @property
    def trace(self) -> Trace:
        if not self._trace:
            raise IbscopeError("the flow is not traced yet")
        return self._trace

    def status(self) -> str:
        if not (trace := self._trace):
            return ""
        total = len(trace) + trace.earlier + trace.later
        part = f"packets {trace.earlier + 1:,} to {trace.earlier + len(trace):,} of {total:,}"
        return f"Flow {trace.flow} · {part if total > len(trace) else units.several(total, 'packet')}"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "part":
            return bool(self._trace and (self._trace.earlier if parameters == (-1,) else self._trace.later))
        if action in ("transfers", "commands"):
            return bool(self._commands.commands) and parameters != (self._commands.display,)
        return True

    def poll(self) -> None:
        trace, outcome = self._trace, self.session.outcome
        if trace and outcome and outcome is not trace.outcome and not self._is_busy:
            own = trace.frames[trace.outcome.flows_of(trace.entries) == trace.flow]
            # A new analysis may have given the flow another number.
            self.open(outcome.flow_of(int(own[0])), self._ladder.frame or 0, anew=False)

    @task
    async def open(
        self, flow: int, frame: int = 0, latencies: range | None = None, anew: bool = True
    ) -> None:
        """Show a flow. With `latencies`, go to the first message that took so long."""
        jobs, self._is_busy, self.shell.flow = self.shell.jobs, True, flow
        index = self.session.index
        if anew:
            self._trace = None
            self._ladder.show(None)
            self._messages.show(())
            self._commands.show(())
            self.action_commands(False)
            self._payload.show(b"", heading="Payload")
        try:
            trace = await jobs.run("tracing", traced(self.outcome, flow, frame), not anew)
            ladder = await jobs.call("tracing", lambda: Ladder(trace), not anew)
            self._trace = trace
            self._show_ladder(ladder)
            self._ladder.go_to(frame)
            messages = await jobs.run("gathering messages", exchanges.messages_of(trace, index), not anew)
            self._messages.show(messages, trace, Listing(self.session))
            commands = await jobs.run("gathering commands", commands_of(trace, index), not anew)
        finally:
            self._is_busy = False
        is_wanted = self._commands.display or not self._commands.commands
        self._commands.show(commands, trace.outcome.evidence)
        self._ladder.pin(examples(commands))
        self.action_commands(bool(commands) and is_wanted and not latencies)
        self._rung_selected()
        self._show_payload()
        if latencies:
            self._select_message(
                next((at for at, each in enumerate(messages) if (each.latency_ns or 0) in latencies), 0)
            )

    def _show_ladder(self, ladder: Ladder | None) -> None:
        self._ladder.show(ladder, Listing(self.session, relative_psns=self.shell.settings.relative_psns))

    def _select_message(self, position: int) -> None:
        self.screen.set_focus(self._messages)
        self._messages.select(position, centred=True)

    def action_commands(self, is_on: bool) -> None:
        shown, hidden = (self._commands, self._messages) if is_on else (self._messages, self._commands)
        shown.display = True
        if self.screen.focused is hidden:
            self.screen.set_focus(shown)
        hidden.display = False

    def _command_selected(self) -> None:
        if self._commands.commands and self.screen.focused is self._commands:
            self._ladder.go_to(self._commands.commands[self._commands.cursor].frame)

    def action_transfers(self) -> None:
        frames, here = self._commands.commands[self._commands.cursor].frames, self._ladder.frame
        self._ladder.go_to(frames[(frames.index(here) + 1) % len(frames) if here in frames else 0])

    def _rung_selected(self) -> None:
        messages, commands, frame = self._messages.messages, self._commands.commands, self._ladder.frame
        is_elsewhere = commands and frame not in commands[self._commands.cursor].frames
        position = command_at(commands, frame or 0) if is_elsewhere else None
        if position is not None and self.screen.focused is not self._commands:
            self._commands.select(position)
        if messages and frame and self.screen.focused is not self._messages:
            at = max(bisect_right(messages, frame, key=lambda message: message.frame) - 1, 0)
            if at != self._messages.cursor:
                self._messages.select(at)

    def _message_selected(self) -> None:
        if self._messages.messages and self.screen.focused is self._messages:
            self._ladder.go_to(self._messages.messages[self._messages.cursor].frame)
        self._show_payload()

    def on_resize(self) -> None:
        self.call_after_refresh(self._show_payload)

    @task
    async def _show_payload(self) -> None:
        if self._messages.messages and self._payload.display:
            message = self._messages.messages[self._messages.cursor]
            data, holes = await self.shell.jobs.run(
                "reading", exchanges.payload(self.session.index, message, _SHOWN_BYTES)
            )
            size = sum(part.size for part in message.parts)
            words = (
                f"the first {len(data):,} of {size:,} bytes"
                if size > len(data)
                else units.several(size, "byte")
            )
            self._payload.show(
                data, heading=f"Payload: {words}" + "; -- was not captured" * bool(holes), holes=holes
            )

    def action_payload(self) -> None:
        self._payload.toggle_class("-open")
        self.call_after_refresh(self._show_payload)

    @task
    async def action_choose(self) -> None:
        flow, frame = self.trace.flow, self._ladder.frame or 0
        if self._commands.has_focus:
            frames = self._commands.commands[self._commands.cursor].frames
            (await self.shell.go("packets")).show_frame(frames[0], frames_filter(frames))
        elif not (self._ladder.has_focus and self._ladder.unfold()):
            own = self.outcome.flow_of(frame)
            (await self.shell.go("packets")).show_frame(frame, f"flow == {flow if own == flow else own}")

    @task
    async def action_finding(self, step: int) -> None:
        trace, here = self.trace, self._ladder.frame or 0
        if not (frames := trace.evidence()):
            raise IbscopeError("this flow has no finding")
        frame = next((each for each in frames[::step] if (each - here) * step > 0), frames[::step][0])
        if frame in trace.frames:
            self._ladder.go_to(frame)
        else:
            self.open(trace.flow, frame)
        self.shell.say(trace.outcome.evidence[frame][0].summary)

    @task
    async def action_answer(self) -> None:
        work = exchanges.counterpart(self.trace, self.session.index, self._ladder.frame or 0)
        if not (other := await self.shell.jobs.run("tracing", work)):
            raise IbscopeError("the capture has no request or answer for this packet")
        if other in self.trace.frames:
            self._ladder.go_to(other)
        else:
            self.open(self.outcome.flow_of(other), other)

    def action_slowest(self) -> None:
        if self._commands.display:
            commands = self._commands.commands
            self.screen.set_focus(self._commands)
            slowest = max(range(len(commands)), key=lambda at: commands[at].latency_ns or 0)
            self._commands.select(slowest, centred=True)
        elif messages := self._messages.messages:
            self._select_message(max(range(len(messages)), key=lambda at: messages[at].latency_ns or 0))

    def action_relative(self) -> None:
        self.shell.remember("relative_psns", not self.shell.settings.relative_psns)
        self._show_ladder(self._ladder.ladder)

    @task
    async def action_part(self, step: int) -> None:
        self.open(self.trace.flow, int(self.trace.frames[-1 if step > 0 else 0]))

    @task
    async def action_save(self) -> None:
        messages, trace, session = self._messages.messages, self.trace, self.session
        if not messages:
            raise IbscopeError("no message is listed")
        identity, extent = (
            trace.outcome.identity(trace.flow),
            " in this part" * bool(trace.earlier or trace.later),
        )
        options = {
            f"The message of frame {messages[self._messages.cursor].frame}": [messages[self._messages.cursor]]
        }
        for end in "ab":
            if sent := [
                each for each in messages if each.parts and (each.from_b != each.is_fetch) == (end == "b")
            ]:
                options[f"All that {identity[end]} sent{extent}: {units.several(len(sent), 'message')}"] = (
                    sent
                )
        chosen = list(options.values())[await self.shell.ask.choice("Save the payload of", list(options))]
        name = f"{sources.stem(session)}-flow{trace.flow}.bin"
        path = await self.shell.ask.destination(
            "Save it as", name, "", lambda path: saving.check_destination(session, path, kinds.BYTES)
        )
        saved = await self.shell.jobs.run("saving", exchanges.save_payload(session.index, chosen, path))
        lack = f"; {saved.missing:,} of them were not captured, and are zeros" if saved.missing else ""
        self.shell.say(f"Saved {units.several(saved.size, 'byte')} as {path}{lack}.")
