"""A traffic test, with live results for each flow."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from textual.app import ComposeResult

from ibscope.analysis.session.jobs import Work
from ibscope.capture import kinds
from ibscope.capture.destination import Destination, destination
from ibscope.capture.output import open_output
from ibscope.errors import IbscopeError, PortError
from ibscope.ports.sysfs import discover
from ibscope.report import measurement as report
from ibscope.traffic.measure import run as runs
from ibscope.traffic.measure.results import FAIL, PASS, FlowResult, Measurement, Trial
from ibscope.traffic.measure.tables import Load
from ibscope.traffic.scenario import library, values
from ibscope.traffic.scenario.drafts import Draft
from ibscope.tui.view import Declined, View, bind, task
from ibscope.tui.widgets.canvas import Ink, Page, Span
from ibscope.tui.widgets.rows import Column, Table

_KINDS = ("Count each flow", "Search for the highest lossless rate", "Test a lossless switch")
_SHOWN = (0, 1, 2, 3, 9, 10)  # the columns of the report that fit any terminal
_KEYS = {"y": "run", "p": "ports", "s": "scenario", "k": "kind", "r": "rate", "f": "frames", "d": "duration"}


def _draft(name: str) -> Draft:
    return library.find(name) if name else Draft({"flow": [{}]})


# For each key: the answer's name, the question, its reader and a hint.
_QUESTIONS: dict[str, tuple[str, str, Callable[[str], object], str]] = {
    "s": ("scenario", "The scenario", _draft, "A file, a built-in name, or nothing for one flow of WRITEs."),
    "r": ("rate", "The rate", runs.parse_load, "Such as 1G, 50% or 1000pps; or nothing for the scenario's."),
    "f": ("frames", "The frame sizes", runs.parse_frame_sizes, "Such as 128,1518; or nothing."),
    "d": ("duration", "Of each trial", values.duration, "Such as 10s; or nothing for the scenario's counts."),
}


@dataclass(frozen=True)
class _Answers:
    ports: tuple[str, ...]
    kind: int = 0
    scenario: str = ""
    rate: str = "1%"
    frames: str = ""
    duration: str = "5s"

    def order(self) -> runs.Order:
        return runs.Order(
            self.ports,
            runs.parse_load(self.rate) if self.rate else Load(),
            runs.parse_frame_sizes(self.frames) if self.frames else (),
            values.duration(self.duration) if self.duration else None,
            self.kind == 1,
            runs.parse_tests("all") if self.kind == 2 else (),
        )


def _oddities(flow: FlowResult) -> str:
    names = ("duplicated", "reordered", "corrupted", "ce", "remarked")
    return ", ".join(f"{getattr(flow, name):,} {name}" for name in names if getattr(flow, name))


class _FlowTable(Table):
    def __init__(self, moved: Callable[[], None]) -> None:
        super().__init__(
            [Column("Trial"), *(Column(report.HEADINGS[at]) for at in _SHOWN), Column("Also")], moved
        )
        self.flows: list[tuple[int, Trial, FlowResult]] = []

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        return [
            (
                (str(number), *(report.flow_cells(flow)[at] for at in _SHOWN), _oddities(flow)),
                "error" if flow.lost or flow.corrupted else "",
            )
            for number, _, flow in self.flows[positions.start : positions.stop]
        ]


class MeasureView(View):
    """Sends flows from one port, and counts what reaches another. Each trial has a row for each flow."""

    TITLE = "Measure"
    NEEDS_CAPTURE = False
    BINDINGS = [
        bind("r", "run", "Run", "measure.run", "Set up a measurement and run it"),
        bind("x", "stop", "Stop", "measure.stop", "End the measurement, and keep its results"),
        bind("s", "save", "Save", "measure.save", "Save the results as HTML, JUnit XML or JSON"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._answers: _Answers | None = None
        self._run: runs.Run | None = None
        self._shown: tuple[Measurement, Trial | None] | None = None
        self._is_running = False
        self._table = _FlowTable(self._explain)
        self._about = Page("This trial, and the verdicts", id="trial")

    def compose(self) -> ComposeResult:
        yield from (self._table, self._about)

    def enter(self) -> None:
        self._table.focus()
        self._explain()

    def poll(self) -> None:
        if self._run and (now := (self._run.result, self._run.current)) != self._shown:
            self._shown, table = now, self._table
            trials = enumerate(filter(None, (*now[0].trials, now[1])), 1)
            before, table.flows = (
                table.flows,
                [(at, each, flow) for at, each in trials for flow in each.flows],
            )
            table.set_count(len(table.flows))
            if len(table.flows) > len(before):
                table.select(len(table.flows) - 1)
            table.refresh()
            self._explain()

    def status(self) -> str:
        if not self._run:
            return "nothing is sent until you run it"
        return self._run.progress() if self._is_running else report.headline(self._run.result)

    def _explain(self) -> None:
        if not self._shown or not self._table.flows:
            self._about.show([("Cable two ports of this host to the device, and press r.", "muted")])
            return
        (result, current), (_, trial, flow) = self._shown, self._table.flows[self._table.cursor]
        lines: list[Span] = [(report.trial_title(trial), "")]
        if took := flow.latency_ns:
            lines.append((f"Latency of flow {flow.flow}: {report.latencies(took)}", ""))
        lines += [(line, "warning") for line in report.remarks(trial) if trial is not current]
        lines += [(report.throughput(found), "") for found in result.searches]
        inks: dict[str, Ink] = {PASS: "setup", FAIL: "error"}
        for check in sorted(result.checks, key=lambda check: check.verdict == PASS):
            lines.append(
                (f"{check.verdict}: {check.name}: {check.reason}", inks.get(check.verdict, "warning"))
            )
        self._about.show(lines)

    async def _ports(self) -> tuple[str, ...]:
        if not (netdevs := (await self.shell.jobs.call("looking", discover)).netdevs):
            raise PortError("this host has no network port")
        options = [f"{each.name:16} {each.link_layer:9} {each.state}" for each in netdevs]
        first = await self.shell.ask.choice("Send from which port?", options)
        second = await self.shell.ask.choice(
            "Receive on which?", [*options, "A host that runs measure --listen"]
        )
        return netdevs[first].name, *(each.name for each in netdevs[second : second + 1])

    async def _changed(self, answers: _Answers, key: str) -> _Answers:
        if key == "p":
            return replace(answers, ports=await self._ports())
        if key == "k":
            kind = await self.shell.ask.choice("Which test?", _KINDS, answers.kind)
            rate, duration = (("1%", "5s"), ("100%", "2s"), ("", ""))[kind]
            return (
                answers if kind == answers.kind else replace(answers, kind=kind, rate=rate, duration=duration)
            )
        name, question, read, hint = _QUESTIONS[key]

        def checked(text: str) -> str:
            if text == "-":
                raise IbscopeError("standard input is the keyboard here")
            if text:
                read(text)
            return text

        text = await self.shell.ask.text(question, checked, getattr(answers, name), hint)
        return replace(answers, **{name: text})  # type: ignore[arg-type]

    async def _confirmed(self) -> _Answers:
        answers = self._answers or _Answers(await self._ports())
        while True:
            self._answers = answers
            details = [
                f"Kind: {_KINDS[answers.kind]}",
                *(
                    f"{name.title()}: {getattr(answers, name) or 'default'}"
                    for name, *_ in _QUESTIONS.values()
                ),
                "This sends real traffic.",
            ]
            ends = " to ".join((*answers.ports, "a listener")[:2])
            if (key := await self.shell.ask.key(f"Measure from {ends}?", details, _KEYS)) == "y":
                return answers
            with contextlib.suppress(Declined):
                answers = await self._changed(answers, key)

    def _work(self, run: runs.Run) -> Work[None]:
        self._run, self._is_running = run, True
        try:
            yield from run.steps()
        except BaseException:
            run.cut_short("the measurement did not finish")
            raise
        finally:
            self._is_running = False

    def action_run(self) -> None:
        if self._is_running:
            self.shell.say("A measurement is still running; x stops it.", is_problem=True)
        else:
            self._start()

    @task
    async def _start(self) -> None:
        answers, notices = await self._confirmed(), list[str]()
        await self.shell.jobs.run(
            "measuring", self._work(runs.Run(_draft(answers.scenario), answers.order(), notices.append))
        )
        self.poll()
        self.shell.say("; ".join(notices), is_problem=True)

    def action_stop(self) -> None:
        if self._run:
            self._run.stop.set()

    @task
    async def action_save(self) -> None:
        if self._is_running or not self._run or not (result := self._run.result).trials:
            raise IbscopeError("there are no final results yet; r runs a measurement, and x stops one")
        from ibscope.report.measurement_page import page

        def check(name: str) -> Destination:
            kind = {".xml": kinds.JUNIT, ".json": kinds.JSON}.get(kinds.format_suffix(name), kinds.HTML)
            return destination(name, kind, force=True)

        hint = "JUnit if it ends in .xml, JSON if in .json, and otherwise a page with plots."
        path = await self.shell.ask.destination("Save the results", "measure.html", hint, check)
        with open_output(path) as output:
            if path.kind is kinds.JUNIT:
                output.write(report.junit(result))
            else:
                output.write(
                    (page(result, "measure") if path.kind is kinds.HTML else report.as_json(result)).encode()
                )
        self.shell.say(f"Saved {path}.")
