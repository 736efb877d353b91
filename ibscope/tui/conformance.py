"""The conformance test of a device."""

import contextlib
import io
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from textual.app import ComposeResult
from textual.binding import Binding

from ibscope import units
from ibscope.analysis.session.jobs import Work
from ibscope.capture import kinds
from ibscope.capture.destination import Destination, destination
from ibscope.capture.output import open_output
from ibscope.capture.store import Store
from ibscope.errors import IbscopeError, PortError
from ibscope.ports.sysfs import discover
from ibscope.report import conformance as report
from ibscope.traffic.conformance import catalog
from ibscope.traffic.conformance.catalog import Case
from ibscope.traffic.conformance.needs import CARRIERS, PROGRAMS
from ibscope.traffic.conformance.settings import read_settings
from ibscope.traffic.conformance.target import Target
from ibscope.traffic.conformance.verdicts import FAIL, NOT_APPLICABLE, PASS, Result
from ibscope.traffic.peer.station import parse_address
from ibscope.tui.view import Declined, View, bind, task
from ibscope.tui.widgets.canvas import Ink, Page, Span
from ibscope.tui.widgets.rows import Column, Table

_INKS = {PASS: "setup", FAIL: "error", NOT_APPLICABLE: "muted"}


@dataclass(frozen=True)
class _Order:
    port: str
    address: str
    program: str = PROGRAMS[0]
    carrier: str = CARRIERS[0]
    restart: str = ""
    settings: str = ""


def _settings(text: str) -> dict[str, object]:
    try:
        return read_settings(shlex.split(text))
    except ValueError as error:
        raise IbscopeError(str(error)) from None


def _checked_settings(text: str) -> str:
    _settings(text)
    return text


class _CaseTable(Table):
    def __init__(self, names: list[str], results: dict[str, Result], moved: Callable[[], None]) -> None:
        super().__init__([Column("Case"), Column("Verdict"), Column("Measured, or why not")], moved)
        self.names, self._results = names, results

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        found = ((name, self._results.get(name)) for name in self.names[positions.start : positions.stop])
        return [
            (
                ((name, each.verdict, report.details(each)), _INKS[each.verdict])
                if each
                else ((name, "", ""), "")
            )
            for name, each in found
        ]


class ConformanceView(View):
    """Tests how a device keeps the rules of RoCE or iWARP. It must run `ibscope serve` or a stock server."""

    TITLE = "Test a device"
    NEEDS_CAPTURE = False
    BINDINGS = [
        bind("r", "run(False)", "Run all", "test.run", "Run every case against a device"),
        bind("c", "run(True)", "Run case", "test.case", "Run only this case"),
        bind("enter", "packets", "Packets", "test.packets", "Open this case's capture"),
        Binding("e", "next_failure", "Next failure", id="test.failure"),
        bind("s", "save", "Save", "test.save", "Save the results as JSON or JUnit XML"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._cases = {each.name: each for each in catalog.cases()}
        self._results: dict[str, Result] = {}  # a job's thread adds to it
        self._shown: list[Result] = []
        self._order: _Order | None = None
        self._tested: _Order | None = None
        self._is_testing = False
        self._table = _CaseTable(list(self._cases), self._results, self._explain)
        self._about = Page("About this case", id="case")

    def compose(self) -> ComposeResult:
        yield from (self._table, self._about)

    def enter(self) -> None:
        self._table.focus()
        self._table.set_count(len(self._table.names))
        self._explain()

    def poll(self) -> None:
        if (results := list(self._results.values())) != self._shown:
            self._shown = results
            added = [each.name for each in results if each.name not in self._cases]
            self._table.names = [*added, *self._cases]
            self._table.set_count(len(self._table.names))
            self._table.refresh()
            self._explain()

    def status(self) -> str:
        if not self._tested:
            return f"{units.several(len(self._cases), 'case')}; nothing is sent until you run them"
        return f"{self._tested.address}: {report.tally(self._shown)}"

    @property
    def _name_here(self) -> str:
        return self._table.names[self._table.cursor]

    def _explain(self) -> None:
        case, result = self._cases.get(self._name_here), self._results.get(self._name_here)
        lines: list[Span] = [(result.rule if result else case.rule if case else "", "")]
        if result and result.reason:
            lines.append((result.reason, _INKS[result.verdict]))
        if result and result.measured:
            lines.append((", ".join(report.measured(result)), ""))
        self._about.show(
            [*lines, *([(f"Needs {report.needs(case)}.", "muted")] if case and case.needs else [])]
        )

    async def _port(self) -> str:
        if not (netdevs := (await self.shell.jobs.call("looking", discover)).netdevs):
            raise PortError("this host has no network port")
        options = [f"{each.name:16} {each.link_layer:9} {each.state}" for each in netdevs]
        return netdevs[await self.shell.ask.choice("Test from which port?", options)].name

    async def _address(self, last: str = "") -> str:
        return str(
            await self.shell.ask.text("The device's address", parse_address, last, "Such as 192.0.2.2")
        )

    async def _changed(self, order: _Order, key: str) -> _Order:
        ask = self.shell.ask
        if key == "t":
            return replace(order, port=await self._port(), address=await self._address(order.address))
        if key == "p":
            return replace(order, program=PROGRAMS[await ask.choice("Which server does it run?", PROGRAMS)])
        if key == "c":
            return replace(order, carrier=(*CARRIERS, CARRIERS[0])[CARRIERS.index(order.carrier) + 1])
        if key == "r":
            hint = "A shell command that starts the server anew, in the background; or nothing."
            return replace(order, restart=await ask.text("Before each case", str, order.restart, hint))
        hint = "Such as mtu=4096 vlan=7 dscp=26"
        return replace(order, settings=await ask.text("Settings", _checked_settings, order.settings, hint))

    async def _confirmed(self, what: str) -> _Order:
        order = self._order or _Order(await self._port(), await self._address())
        keys = {"y": "run", "t": "target", "p": "program", "c": "carrier", "r": "restart", "s": "settings"}
        while True:
            self._order = order
            details = [
                f"Program: {order.program}",
                f"Carrier: {order.carrier}",
                f"Restart: {order.restart or 'none'}",
                f"Settings: {order.settings or 'none'}",
                "This sends real traffic, some of it faulty on purpose.",
            ]
            key = await self.shell.ask.key(
                f"Run {what} against {order.address} on {order.port}?", details, keys
            )
            if key == "y":
                return order
            with contextlib.suppress(Declined):
                order = await self._changed(order, key)

    def _run(self, order: _Order, cases: list[Case], notices: list[str]) -> Work[None]:
        self._is_testing = True
        try:
            with Target(
                order.port,
                order.address,
                program=order.program,
                carrier=order.carrier,
                restart=order.restart or None,
                settings=_settings(order.settings),
            ) as target:
                notices += filter(None, [target.warning])
                if order != self._tested or len(cases) > 1:
                    self._results.clear()
                self._tested = order
                for done, result in enumerate(target.run_all(cases), 1):
                    self._results[result.name] = result
                    yield done / len(cases)
        finally:
            self._is_testing = False

    def action_run(self, is_single: bool) -> None:
        if self._is_testing:
            self.shell.say("A test is still running; Esc ends it after this case.", is_problem=True)
        else:
            self._start([self._cases.get(self._name_here, self._cases["connect"])] if is_single else None)

    @task
    async def _start(self, chosen: list[Case] | None) -> None:
        order, notices = await self._confirmed(chosen[0].name if chosen else "every case"), list[str]()
        await self.shell.jobs.run("testing", self._run(order, chosen or list(self._cases.values()), notices))
        self.poll()
        if not chosen and any(each.verdict == FAIL for each in self._shown):
            self._table.select(len(self._table.names) - 1)
            self.action_next_failure()
        self.shell.say("; ".join(notices), is_problem=True)

    def action_next_failure(self) -> None:
        names, failed = self._table.names, {each.name for each in self._shown if each.verdict == FAIL}
        places = [at for at, name in enumerate(names) if name in failed]
        if places:
            self._table.select(
                next((at for at in places if at > self._table.cursor), places[0]), centred=True
            )
        else:
            self.shell.say("No case has failed.")

    def action_packets(self) -> None:
        result = self._results.get(self._name_here)
        if result and result.frames:
            self.shell.open(lambda: Store(io.BytesIO(result.as_pcapng()), name=f"case {result.name}"))
        else:
            self.shell.say("This case has sent nothing.")

    @task
    async def action_save(self) -> None:
        results, order = self._shown, self._tested
        if not order or not results:
            raise IbscopeError("there are no results yet; r runs the cases")
        hint = "JUnit if it ends in .xml, and otherwise JSON."

        def check(name: str) -> Destination:
            kind = kinds.JUNIT if kinds.format_suffix(name) == ".xml" else kinds.JSON
            return destination(name, kind, force=True)

        path = await self.shell.ask.destination("Save the results", "conformance.json", hint, check)
        with open_output(path) as output:
            is_xml = path.kind is kinds.JUNIT
            output.write(report.junit(results, order.address) if is_xml else report.as_json(results).encode())
        self.shell.say(f"Saved {path}.")
