"""What lies under a flow's ladder: its messages, or its storage commands."""

from collections.abc import Callable, Container, Sequence

from ibscope import units
from ibscope.analysis.messages.dialogue import Message
from ibscope.analysis.session.commands import Command
from ibscope.analysis.session.listing import Listing
from ibscope.analysis.session.trace import Trace
from ibscope.tui.packets.marks import carried
from ibscope.tui.widgets.canvas import Ink
from ibscope.tui.widgets.rows import Column, Table


def _duration(time: int | None) -> str:
    return "" if time is None else units.duration(time)


class Messages(Table):
    def __init__(self, moved: Callable[[], None]) -> None:
        super().__init__((), moved, "messages")
        self.show(())

    def show(
        self, messages: Sequence[Message], trace: Trace | None = None, listing: Listing | None = None
    ) -> None:
        self.messages, self.empty = messages, "No message of this flow can be listed." if trace else ""
        protocol = trace and trace.outcome.protocols.get(trace.flow)
        self._listing = listing if protocol else None
        spare = self.NARROW * bool(protocol)  # On a narrow screen, the protocol matters more.
        self.set_columns(
            [
                Column("Frame", True),
                Column("Way"),
                Column("Message"),
                Column("Bytes", True, spare * (protocol == "mad")),
                Column("MSN" if trace and trace.is_tcp else "PSN", True, spare),
                Column("Latency", True),
                Column("Answer"),
                Column("Carries" if protocol else ""),
            ]
        )
        self.set_count(len(messages))

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        messages = self.messages[positions.start : positions.stop]
        lines = self._listing.lines([each.frame for each in messages]) if self._listing else ()
        words = {line.number: carried(line) for line in lines}
        return [
            (
                [
                    str(each.frame),
                    "b → a" if each.from_b else "a → b",
                    each.name + ("" if each.is_whole else ", in part"),
                    f"{each.size:,}",
                    "" if each.sequence is None else str(each.sequence),
                    _duration(each.latency_ns),
                    f"{each.answer or '-'} {each.refusal}",
                    words.get(each.frame, ""),
                ],
                "error" if each.refusal else "",
            )
            for each in messages
        ]


class Commands(Table):
    def __init__(self, moved: Callable[[], None]) -> None:
        numbers = ("Bytes", "Latency", "Fabric", "Target", "Transfers", "Done")
        columns = [Column("Frame", True), Column("Command"), *(Column(each, True) for each in numbers)]
        super().__init__([*columns, Column("Status")], moved, "commands")
        self.commands: Sequence[Command] = ()
        self.display = False

    def show(self, commands: Sequence[Command], evidence: Container[int] = ()) -> None:
        self.commands, self._evidence = commands, evidence
        self.set_columns(self.columns)
        self.set_count(len(commands))

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        return [
            (
                [
                    str(each.frame),
                    each.command,
                    f"{each.bytes:,}",
                    *map(_duration, (each.latency_ns, each.fabric_ns, each.target_ns)),
                    "–".join(map(str, dict.fromkeys(each.transfer_frames or "-"))),
                    str(each.completion_frame or "-"),
                    each.status or "not completed",
                ],
                "warning" if each.frame in self._evidence else "",  # Many statuses other than ok are routine.
            )
            for each in self.commands[positions.start : positions.stop]
        ]
