"""A scenario: its form and its preview, and where it can go."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence

from textual.app import ComposeResult

from ibscope import units
from ibscope.analysis.session.jobs import Work
from ibscope.capture import kinds
from ibscope.capture.destination import Destination, destination
from ibscope.capture.frames import Frames
from ibscope.capture.output import open_output
from ibscope.errors import IbscopeError, ScenarioError
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.generate.transmission import for_ports
from ibscope.traffic.scenario import library, loading
from ibscope.traffic.scenario.drafts import REPEATED, Draft
from ibscope.traffic.scenario.schema import Scenario
from ibscope.traffic.sending.port import Port
from ibscope.tui import sources
from ibscope.tui.generator import peering
from ibscope.tui.generator.form import Entry, Form, changed, fault_line, value_text, values_of
from ibscope.tui.generator.preview import Preview, previewed
from ibscope.tui.generator.sending import Order, Sending, confirmed_order
from ibscope.tui.view import View, bind, task

# What a new fault of each kind starts with, so that it shows at once.
_FIRST_KEYS = {
    **dict.fromkeys(("rnr", "wrong-rkey", "responder-error", "psn-reuse"), "message=2"),
    **dict.fromkeys(("cm-reject", "mtu-limit"), ""),
    "override": "packet=3 field=bth.se value=1",
}


def _writing(scenario: Scenario, path: Destination) -> Work[int]:
    count = 0
    for written in Generator(scenario).writing(path):
        count = written.packets
        yield None
    return count


class GeneratorView(View):
    """Enter changes a line, or adds a key under a heading. The preview follows."""

    TITLE = "Generate"
    NEEDS_CAPTURE = False
    BINDINGS = [
        bind("enter", "change", "Change", "generator.change", "Change this key, or add one to this table"),
        bind("b", "built_in", "Built-in", "generator.built_in", "Start from a built-in scenario"),
        bind("a", "add_fault", "Fault", "generator.fault", "Add a fault"),
        bind("w", "write", "Write", "generator.write", "Write the traffic as a capture file"),
        bind("S", "send", "Send", "send", "Send it on a port"),
        bind("C", "connect", "", "generator.connect", "Connect to a server, and hold this conversation"),
        bind("L", "serve", "", "generator.serve", "Serve: listen for clients, with these faults"),
        bind("I", "impair", "", "generator.impair", "Impair: forward between two ports, with these faults"),
        bind("s,ctrl+s", "save", "Save", "save", "Save it as a scenario file"),
        bind("v", "switch", "Packets or ladder", "generator.switch", "Preview the packets, or the ladder"),
        bind("d,delete", "delete", "Delete", "generator.delete", "Remove this key, fault or flow"),
        bind("A", "add_flow", "", "generator.flow", "Add a flow"),
        bind("O", "load", "", "generator.load", "Open a scenario file"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._draft = Draft({"flow": [{}]})
        self._stem = "scenario"
        self._source = ""  # The file that the scenario came from.
        self._form = Form()
        self._preview = Preview()

    def compose(self) -> ComposeResult:
        yield from (self._form, self._preview)

    def on_mount(self) -> None:
        self._take(self._draft, Entry("flow", 0, "carrier"))

    def status(self) -> str:
        flows, faults = (units.several(len(self._draft.tables.get(table, ())), table) for table in REPEATED)
        return f"{self._stem} · {flows}, {faults}"

    @task
    async def _take(self, draft: Draft, at: Entry | None = None) -> None:
        """Adopt a draft, even a wrong one: it may be so between two changes that belong together."""
        self._draft = draft
        try:
            scenario = load_scenario(draft)
            self._form.show(draft, scenario.flows, at)
            made = await self.shell.jobs.run("previewing", previewed(scenario))
        except IbscopeError as error:
            self._form.show(draft, (), at)
            self._preview.complain(str(error))
            raise
        if scenario.remarks:
            self.shell.say("; ".join(scenario.remarks))
        await self._preview.show(*made, self.shell.settings)

    def _edited(self) -> Draft:
        return changed(self._draft, Entry("", 0, ""), "")

    @task
    async def action_change(self) -> None:
        if not self._form.has_focus:
            return self._preview.unfold()
        entry, ask = self._form.selected, self.shell.ask
        keys = {name: key.metadata for name, key in loading.keys(entry.table).items() if name != "version"}
        if not entry.key:
            options = [f"{name:14} {key['meaning']}" for name, key in keys.items()]
            entry = entry._replace(key=list(keys)[await ask.choice("Set which key?", options)])
        read, given = keys[entry.key]["read"], values_of(self._draft.copy(), *entry[:2])
        now, words = value_text(given.get(entry.key, "")), list(getattr(read, "words", ()))
        question = f"{entry.key}: {keys[entry.key]['meaning']}"

        def check(text: str) -> Draft:
            draft = changed(self._draft, entry, text)
            if text:
                read(values_of(draft, *entry[:2])[entry.key])
            return draft

        options = [*words, "several, in turn…"] if entry.key == "op" else words
        chosen = await ask.choice(question, options, words.index(now) if now in words else 0) if words else 0
        if chosen < len(words):
            self._take(check(words[chosen]), entry)
        else:
            self._take(await ask.text(question, check, now, "Nothing brings back the default."), entry)

    @task
    async def action_add_fault(self) -> None:
        faults = loading.keys("fault")["kind"].metadata["read"].words
        chosen = await self.shell.ask.choice("Add which fault?", [fault_line(each) for each in faults])
        kind, draft = faults[chosen], self._edited()
        draft.add_fault(f"{kind} {_FIRST_KEYS.get(kind, 'packet=3')}", "")
        draft.tables.pop("expect", None)  # The expected findings no longer hold.
        self._take(draft, Entry("fault", len(draft.rows("fault")) - 1, "kind"))

    def action_add_flow(self) -> None:
        draft = self._edited()
        draft.rows("flow").append({})
        self._take(draft, Entry("flow", len(draft.rows("flow")) - 1, ""))

    def action_delete(self) -> None:
        entry, draft = self._form.selected, changed(self._draft, self._form.selected, "")
        if entry.table in REPEATED and entry.key in ("", "kind"):
            del draft.rows(entry.table)[entry.place]
            draft.tables["flow"] = draft.rows("flow") or [{}]
        elif entry.table and not entry.key:
            del draft.tables[entry.table]
        self._take(draft)

    def action_switch(self) -> None:
        self._preview.switch()

    @task
    async def action_built_in(self) -> None:
        titles = await self.shell.jobs.call("listing", sources.sample_titles)
        options = [f"{name:22} {title}" for name, title in titles.items()]
        self._stem, self._source = list(titles)[await self.shell.ask.choice("Start from", options)], ""
        self._take(library.built_in(self._stem), Entry("flow", 0, "carrier"))

    @task
    async def action_load(self) -> None:
        def check(path: str) -> None:
            if not os.path.isfile(path):
                raise ScenarioError(f"{path}: there is no such file")
            load_scenario(library.find(path))

        self._source = await self.shell.ask.path("Open a scenario", check=check)
        self._stem = os.path.splitext(os.path.basename(self._source))[0]
        self._take(library.find(self._source), Entry("flow", 0, "carrier"))

    def _check(self, path: str, kind: kinds.Kind, *inputs: str) -> Destination:
        if self.shell.session:  # the open capture must survive, though the output is not made from it
            destination(path, kind, self.shell.session.inputs, force=True)
        return destination(path, kind, inputs, force=True)

    @task
    async def action_save(self) -> None:
        load_scenario(self._draft)
        path = await self.shell.ask.destination(
            "Save the scenario as",
            self._source or f"{self._stem}.toml",
            "",
            lambda path: self._check(path, kinds.SCENARIO),
        )
        with open_output(path) as output:
            output.write(self._draft.as_toml().encode())
        self._source = path.name
        self.shell.say(f"Saved. To run it: ibscope generate {shlex.quote(path.name)} -w OUT.pcap")

    @task
    async def action_write(self) -> None:
        scenario = load_scenario(self._draft)
        if scenario.is_endless:
            raise ScenarioError("a file must end; give each flow a count")
        path = await self.shell.ask.destination(
            "Write the traffic as",
            f"{self._stem}.pcap",
            "",
            lambda path: self._check(path, kinds.CAPTURE, self._source),
        )
        written = await self.shell.jobs.run("writing", _writing(scenario, path))
        self.shell.say(f"Wrote {units.several(written, 'packet')} as {path}; o opens it.")
        self.shell.history.add("files", os.path.abspath(path))

    @task
    async def action_connect(self) -> None:
        await peering.connect(self.shell, self._draft.tables)

    @task
    async def action_serve(self) -> None:
        await peering.serve(self.shell, self._draft.tables)

    @task
    async def action_impair(self) -> None:
        await peering.impair(self.shell, self._draft.tables)

    @task
    async def action_send(self) -> None:
        scenario = load_scenario(self._draft)

        def source(
            order: Order, ports: Sequence[Port | None], notice: Callable[[str], None]
        ) -> Iterable[Frames]:
            return for_ports(scenario, ports, notice).captured({"a": 0, "b": 1}.get(order.side))

        what = f"{self._stem}, without end," if scenario.is_endless else self._stem
        self.shell.sending = Sending(await confirmed_order(self.shell, what, can_loop=False), source)
