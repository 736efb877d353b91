"""What can be done with the packets."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ibscope import units
from ibscope.analysis.passes import compile_filter
from ibscope.analysis.session import saving
from ibscope.analysis.session.selection import Search, complete, next_match
from ibscope.decode import registry
from ibscope.decode.decode_as import parse_rules
from ibscope.errors import FilterError, IbscopeError
from ibscope.tui import sources
from ibscope.tui.packets.filter_box import FieldNames
from ibscope.tui.packets.panes import Panes
from ibscope.tui.settings import COLUMNS, TIME_FORMATS
from ibscope.tui.view import bind, task
from ibscope.tui.widgets.dialogs import Reading


def _as_filter(text: str) -> str:
    """Return a search as a filter. Text that is no filter is sought in the summary or the bytes."""
    try:
        return text if compile_filter(text) else ""
    except FilterError:
        if re.search(r"==|!=|&&|\|\|", text):
            raise
    quoted = "".join(f"\\x{byte:02x}" for byte in text.encode(errors="replace"))
    return f'summary.info contains "{quoted}" or frame contains "{quoted}"'


class PacketsView(Panes):
    """The packets, the selected one's fields, and its bytes. Filters and field names are Wireshark's."""

    TITLE = "Packets"
    BINDINGS = [
        bind("e", "finding(1)", "Finding", "finding.next", "The next packet that is a finding's evidence"),
        bind("E", "finding(-1)", "", "finding.previous", "The previous such packet"),
        bind("a", "answer", "Answer", "answer", "From a request to its answer or completion, or back"),
        bind("L,enter", "ladder", "Ladder", "ladder", "See this packet in its flow's ladder"),
        bind("s,ctrl+s", "save", "Save", "save", "Save the listed or the marked packets"),
        bind("colon,ctrl+g", "go_to", "Go to", "go", "Go to a frame by its number"),
        bind("ctrl+f", "find", "Find", "find", "Find a packet by a filter or by text"),
        bind("n", "find_next(False)", "", "find.next", "Find the next"),
        bind("N", "find_next(True)", "", "find.previous", "Find the previous"),
        bind("m", "mark", "Mark", "mark", "Mark or unmark this packet"),
        bind("M", "next_mark", "", "mark.next", "The next marked packet"),
        bind("t", "time", "Time", "time", "The next time format"),
        bind("r", "relative", "Relative PSNs", "psn", "PSNs as on the wire, or from each flow's first"),
        bind("c", "column", "", "column.field", "Show the selected field as a column, or no longer"),
        bind("C", "columns", "Columns", "column.edit", "Add, remove and order the columns"),
        bind("d", "decode_as", "", "decode", "Decode a port or a QP as another protocol"),
        bind("y", "copy", "Copy", "copy", "Copy the summary, the field or the bytes, by the pane"),
        bind("w", "wireshark", "Wireshark", "wireshark", "Wireshark's own dissection of this packet"),
        bind("R", "replay", "", "replay", "Replay the listed packets on a port"),
        bind("i", "edit", "", "edit", "Edit this packet's fields, and send it"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._sought = ""
        self._finder: Search | None = None

    def on_unmount(self) -> None:
        for search in filter(None, (self.packets.frames, self._finder)):
            search.cancel()

    def _step(self, frames: Sequence[int], step: int, none: str) -> None:
        """Go to the next of these frames that is listed, or if none is listed, to the next of all."""
        listed = self.packets.frames
        frames = [each for each in frames if listed.count_to(each - 1) < listed.count_to(each)] or frames
        if not frames:
            raise IbscopeError(none)
        here = self.packets.selected or 0
        at = bisect_right(frames, here) if step > 0 else bisect_left(frames, here) - 1
        self.show_frame(frames[at % len(frames)])

    @task
    async def action_finding(self, step: int) -> None:
        self._step(self.outcome.evidence_frames.tolist(), step, "no packet is evidence for a finding")

    @task
    async def action_answer(self) -> None:
        from ibscope.analysis.session.exchanges import counterpart
        from ibscope.analysis.session.trace import traced

        frame, jobs = self.frame, self.shell.jobs
        trace = await jobs.run("tracing", traced(self.outcome, self.flow, frame))
        if not (other := await jobs.run("tracing", counterpart(trace, self.session.index, frame))):
            raise IbscopeError("the capture has no request or answer for this packet")
        self.show_frame(other)

    @task
    async def action_ladder(self) -> None:
        flow, frame = self.flow, self.frame
        (await self.shell.go("flow")).open(flow, frame)

    @task
    async def action_go_to(self) -> None:
        def read(text: str) -> int:
            digits = text.replace(",", "")
            if not (
                digits.isascii()
                and digits.isdigit()
                and len(digits) < 20
                and 1 <= int(digits) <= self.session.count
            ):
                raise IbscopeError(f"give a number from 1 to {self.session.count:,}")
            return int(digits)

        self.show_frame(await self.shell.ask.text("Go to frame", read))

    @task
    async def action_find(self) -> None:
        hint = "A filter, such as psn == 17; or text of the Info column or of the bytes. Then n and N."
        self._sought = await self.shell.ask.text("Find", _as_filter, hint=hint, suggester=FieldNames())
        self.action_find_next(False)

    @task
    async def action_find_next(self, backward: bool) -> None:
        if not self._sought:
            raise IbscopeError("there is nothing to find yet; Ctrl+F asks for it")
        text = f"({self.shell.filter_text}) and ({self._sought})" if self.shell.filter_text else self._sought
        if not (self._finder and self._finder.filter and self._finder.filter.text == text):
            if self._finder:
                self._finder.cancel()
            compiled = compile_filter(text)
            assert compiled
            self._finder = Search(self.session, compiled)
        found = await self.shell.jobs.run("finding", next_match(self._finder, self.frame, backward))
        if found is None:
            raise IbscopeError("no listed packet has that")
        self.show_frame(found)

    @task
    async def action_mark(self) -> None:
        self.packets.marks ^= {self.frame}
        self.packets.refresh()

    @task
    async def action_next_mark(self) -> None:
        self._step(sorted(self.packets.marks), 1, "no packet is marked; m marks one")

    def _set(self, name: str, value: Any, words: str = "") -> None:
        self.shell.say(words)
        self.shell.remember(name, value)
        self.packets.configure()

    def action_time(self) -> None:
        formats = list(TIME_FORMATS)
        chosen = formats[(formats.index(self.shell.settings.time) + 1) % len(formats)]
        self._set("time", chosen, f"Time is {TIME_FORMATS[chosen]}.")

    def action_relative(self) -> None:
        is_relative = not self.shell.settings.relative_psns
        words = (
            "count from each flow's first; filters take those on the wire"
            if is_relative
            else "are as on the wire"
        )
        self._set("relative_psns", is_relative, f"PSNs in the list {words}.")

    @task
    async def action_column(self) -> None:
        name, columns = self.field.name, list(self.shell.settings.columns)
        if name in columns:
            columns.remove(name)
        else:
            columns.insert(len(columns) - (columns[-1:] == ["info"]), name)
        self._set("columns", columns)

    @task
    async def action_columns(self) -> None:
        def read(text: str) -> list[str]:
            names = text.replace(",", " ").split()
            for name in set(names) - set(COLUMNS):
                registry.field(name)
            return names or list(COLUMNS)

        hint = f"Any fields, and {', '.join(COLUMNS)}. None brings back the usual."
        self._set(
            "columns", await self.shell.ask.text("Columns", read, " ".join(self.shell.settings.columns), hint)
        )

    @task
    async def action_decode_as(self) -> None:
        def read(text: str) -> list[str]:
            parse_rules(rules := re.sub(r"\s*([=,])\s*", r"\1", text).split())
            return rules

        from ibscope.analysis.session import decoding

        offer = " ".join(self.session.decode_as)
        if self.packets.selected and not offer:
            offer = await self.shell.jobs.call(
                "reading", partial(decoding.likely_rules, self.session, self.frame)
            )
        hint = (
            "Rules such as udp.port==4792,roce udp.port==8472,vxlan tcp.port==4420,iwarp. SENDs to a"
            f" qp==0x12, or on a cm.port or tcp.port, can be {', '.join(decoding.upper_names())}. Write data"
            " for none."
        )
        rules = await self.shell.ask.text("Decode as", read, offer, hint)
        self.shell.decode_as(rules)

    @task
    async def action_copy(self) -> None:
        fields, octets = self.details.fields, self.details.octets
        if octets.has_focus:
            text = (octets.data[octets.lit.start : octets.lit.stop] or octets.data).hex()
        elif fields.has_focus and fields.selected:
            text = fields.selected.label
        else:
            text = (self.frame and self.packets.row(self.packets.cursor)[0][2:].strip()) or ""
        self.shell.copy(text)

    @task
    async def action_wireshark(self) -> None:
        from ibscope.analysis.session.second_opinion import wiresharks_view

        frame = self.frame
        lines = await self.shell.jobs.run("asking tshark", wiresharks_view(self.session, frame))
        page = [(line.replace("\t", "  "), "" if line.startswith("\t") else "strong") for line in lines]
        self.app.push_screen(Reading(f"Frame {frame:,}, as Wireshark sees it", page))

    async def _listed(self) -> Iterable[Any]:
        frames = self.packets.frames
        await self.shell.jobs.run("searching", complete(frames))
        return frames.parts()

    @task
    async def action_save(self) -> None:
        session, marks, ask = self.session, sorted(self.packets.marks), self.shell.ask
        options = [f"The {units.several(len(marks), 'marked packet')}", "The listed packets"]
        is_marked = bool(marks) and await ask.choice("Save", options) == 0
        which = "marked" if is_marked else "filtered" if self.shell.filter_text else "all"
        path = await ask.destination(
            f"Save {'all' if which == 'all' else f'the {which}'} packets as",
            f"{sources.stem(session)}-{which}.pcapng",
            ".pcapng or .pcap; add .gz, .zst or .xz to compress it",
            lambda path: saving.check_destination(session, path),
        )
        parts = [marks] if is_marked else await self._listed()
        count = await self.shell.jobs.run("saving", saving.save(session, parts, path))
        self.shell.say(f"Saved {units.several(count, 'packet')} as {path}.")

    @task
    async def action_replay(self) -> None:
        from ibscope.tui.generator.sending import replay

        session, parts = self.session, await self._listed()
        what = f"the {units.several(self.packets.frames.count, 'listed packet')}"
        is_whole_file = not self.shell.filter_text and not session.store.live and not session.store.change()
        if session.store.path and is_whole_file and not session.is_stopped:
            await replay(self.shell, what, session.store.path, session.decode_as)
        else:
            spool = await self.shell.jobs.run("gathering", saving.spooled(session, parts))
            await replay(self.shell, what, spool, session.decode_as)

    @task
    async def action_edit(self) -> None:
        frame = self.frame
        batch, row = self.session.index.frame(frame)
        (await self.shell.go("editor")).open(frame, batch, row)
