"""The verdict, the findings, and what the capture holds."""

import os
from collections.abc import Iterator

import numpy as np
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container

from ibscope.analysis.performance.collectives import tables as steps_tables
from ibscope.analysis.performance.measurements import most_held_back
from ibscope.analysis.session import series
from ibscope.analysis.session.outcome import Outcome
from ibscope.codes import TITLES
from ibscope.errors import IbscopeError
from ibscope.report import finding_help, joined, verdict
from ibscope.tui import budgets
from ibscope.tui.graphs.timelines import Throughput
from ibscope.tui.view import View, task
from ibscope.tui.widgets.canvas import Page, Span, wrapped
from ibscope.tui.widgets.rows import Choices, Rows

_EVIDENCE_SHOWN = 8
_SENDERS_SHOWN = 32
_IN_THE_MIX = ("mad", "ipoib")  # already, packet by packet


class _Findings(Rows):
    groups: list[verdict.Group] = []

    def row(self, position: int) -> Span:
        group = self.groups[position]
        worst = group.worst
        flow = f", in flow {worst.flow}" if worst.flow and len(group.findings) == 1 else ""
        cost = f" ({group.cost})" if group.cost else ""
        return f"{worst.severity.upper():7} {worst.code}: {group.title}{flow}{cost}", worst.severity


def _summary(outcome: Outcome) -> Iterator[Span]:
    diagnosis = outcome.diagnosis
    codes = dict.fromkeys(each.code for each in diagnosis.findings if each.code.startswith("capture-"))
    quality = "; ".join(TITLES[code][0].lower() + TITLES[code][1:] for code in codes)
    yield " ".join(verdict.overview(diagnosis)), ""
    yield from ((words, "warning") for words in verdict.unjudged(diagnosis))
    yield f"Capture quality: {quality or 'no drop, copy or cut was seen'}.", "note" if codes else ""


def _details(group: verdict.Group) -> Iterator[Span]:
    worst = group.worst
    if worst.flow:
        yield (
            f"Flow {worst.flow}, {worst.connection}"
            + (f"; also flows {group.other_flows}" if group.other_flows else ""),
            "strong",
        )
    yield worst.summary, ""
    yield worst.advice if worst.severity == "note" else f"Next: {worst.advice}", "accent"
    yield verdict.evidence(worst, _EVIDENCE_SHOWN), "muted"


def _documentation(code: str) -> Iterator[Span]:
    if paragraphs := list(finding_help.as_paragraphs(code)):
        yield from (("", ""), (f"About {code}", "strong"))
    for text, is_command in paragraphs:
        yield (f"$ {text}", "accent") if is_command else (text, "")


def _mix(outcome: Outcome, width: int) -> list[Span]:
    """Return the protocol mix. Upper layers come first; their packets count again by operation."""
    total, room = outcome.mix.total(), max(width - 42, 0)
    carried = [
        (f"{name} flows", count, "accent")
        for name, count in outcome.packets_by_protocol().most_common()
        if name not in _IN_THE_MIX
    ]
    return [
        (
            f"{name:21} {count / total:6.1%}"
            + f" {count:11,} {'█' * round(room * count / total)}" * (room > 0),
            ink,
        )
        for name, count, ink in (*carried, *((*each, "") for each in outcome.mix.most_common()))
    ]


def _time(outcome: Outcome, width: int) -> Iterator[Span]:
    """Yield the steps, and a bar for each of the senders that the network held back most."""
    if steps := outcome.diagnosis.steps:
        yield steps_tables.overview(steps) + ".", "strong"
    performance = outcome.diagnosis.performance
    if senders := most_held_back(performance.senders if performance else ())[:_SENDERS_SHOWN]:
        longest = max(len(each.address) for each in senders)
        for each in senders:
            bar = budgets.bar(each, max(width - longest - 22, 6))
            yield f"{each.address:{longest}} {bar} {budgets.largest(each)}", ""
        yield budgets.LEGEND, "muted"


def _marks(outcome: Outcome, groups: list[verdict.Group], bins: int) -> dict[int, Span]:
    """Return a mark for each column with evidence. The first of these groups also gets its code written."""
    marks: dict[int, Span] = {}
    window = series.Window(*outcome.span)
    for place, group in enumerate(groups):
        frames = [frame for each in group.findings[:_EVIDENCE_SHOWN] for frame in each.frames]
        times = np.array([time for frame in frames for time in outcome.entry(frame)["time"]], np.int64)
        columns = window.bins(times[window.holds(times)], bins).tolist()
        marks = dict.fromkeys(columns, ("▼", group.worst.severity)) | marks
        if columns and not place:
            label = f" {group.worst.code} "
            after = max(columns) + 1
            start = after if after + len(label) <= bins else min(columns) - len(label)
            marks |= {start + at: (letter, "strong") for at, letter in enumerate(label) if start >= 0}
    return marks


class OverviewView(View):
    """What went wrong, worst first. A verdict that the capture cannot support is withheld."""

    TITLE = "Overview"
    BINDINGS = [
        Binding(
            "enter", "evidence", "Evidence", id="overview.evidence", tooltip="Go to the packets that prove it"
        ),
        Binding("L", "ladder", "Ladder", id="ladder", tooltip="See it in its flow's ladder"),
        Binding(
            "a",
            "every_flow",
            "Every flow",
            id="overview.all",
            tooltip="A line for each flow, or for each kind",
        ),
        Binding("y", "copy", "Copy", id="copy", tooltip="Copy the finding"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._shown: Outcome | None = None
        self._by_flow = False
        self._verdict = Page("Analysing…", id="verdict")
        self._findings = _Findings("Findings", self._explain, id="findings")
        self._finding = Page("What it means", id="finding")
        self._time = Page("Where each sender's time went", id="time")
        self._mix = Choices("Protocols", id="mix")
        self._throughput = Throughput("█ goodput")
        self._verdict.can_focus = self._time.can_focus = self._throughput.can_focus = False

    def compose(self) -> ComposeResult:
        yield from (self._verdict, self._findings)
        yield Container(self._finding, self._time, id="meaning")
        yield Container(self._mix, self._throughput, id="traffic")

    def on_resize(self) -> None:
        self._shown = None

    def poll(self) -> None:
        if (outcome := self.session.outcome) and outcome is not self._shown and self._throughput.size:
            self._shown = outcome
            self._show_verdict(outcome)
            self._verdict.refresh()
            self._mix.show(_mix(outcome, self._mix.width))
            self._time.show(_time(outcome, self._time.width))
            self._list_findings(outcome)
            self._draw(outcome)

    def _show_verdict(self, outcome: Outcome) -> None:
        """Begin with the headline. What does not fit the pane's heading goes on below it."""
        page = self._verdict
        headline = "So far: " * (not outcome.is_final) + outcome.diagnosis.headline
        here: list[Span] = []
        if self.shell.join and self.shell.is_joined:
            whole = self.shell.join.diagnosis
            here = [(f"Below is only {os.path.basename(self.session.name)}: {headline}", "accent")]
            headline = f"All points (0 shows them): {joined.shortener(whole)(whole.headline)}"
        page.heading, *rest = wrapped(headline, page.width - 2)
        paragraphs = [*((line, "strong") for line in rest), *here, *_summary(outcome)]
        lines = sum(len(wrapped(text, page.width)) for text, _ in paragraphs)
        page.styles.height = min(max(lines, 3), max(self.size.height // 3, 3)) + 1
        page.show(paragraphs)

    def _list_findings(self, outcome: Outcome) -> None:
        findings = self._findings
        was = [(group.worst.code, group.worst.flow) for group in findings.groups[findings.cursor :][:1]]
        findings.groups, findings.empty = verdict.grouped(outcome.diagnosis.findings, self._by_flow), "None."
        findings.styles.height = min(max(len(findings.groups), 1), max(self.size.height // 4, 3)) + 1
        findings.set_count(len(findings.groups))
        keys = [(group.worst.code, group.worst.flow) for group in findings.groups]
        findings.select(keys.index(was[0]) if was and was[0] in keys else 0)

    @task
    async def _draw(self, outcome: Outcome) -> None:
        if outcome.span[0] >= 0:
            work = series.timeline(outcome, series.Window(*outcome.span), self._throughput.bins)
            self._throughput.show(await self.shell.jobs.run("drawing", work), outcome.span[0])

    def _explain(self) -> None:
        self._throughput.marks = {}
        self._throughput.refresh()
        if self._findings.groups:
            group = self._selected()
            if self._shown:
                others = self._findings.groups[:_EVIDENCE_SHOWN]
                groups = [group, *(each for each in others if each.worst.severity != "note")]
                self._throughput.marks = _marks(self._shown, groups, self._throughput.bins)
            self._finding.show([*_details(group), *_documentation(group.worst.code)])
        else:
            self._finding.show(())

    def _selected(self) -> verdict.Group:
        if not self._findings.groups:
            raise IbscopeError("there is no finding")
        return self._findings.groups[self._findings.cursor]

    @task
    async def action_evidence(self) -> None:
        finding = self._selected().worst
        if not finding.frames:
            raise IbscopeError("this finding is about the capture as a whole")
        # The evidence for a flow can lie in another, such as in its CM messages.
        flows = sorted({self.outcome.flow_of(frame) for frame in finding.frames})
        wanted = f"flow == {flows[0]}" if len(flows) == 1 else f"flow in {{{', '.join(map(str, flows))}}}"
        packets = await self.shell.go("packets")
        packets.show_frame(min(finding.frames), wanted if all(flows) else "")

    @task
    async def action_ladder(self) -> None:
        finding = self._selected().worst
        if not finding.flow:
            raise IbscopeError("this finding belongs to no flow")
        (await self.shell.go("flow")).open(finding.flow, min(finding.frames, default=0))

    def action_every_flow(self) -> None:
        self._by_flow, self._shown = not self._by_flow, None

    @task
    async def action_copy(self) -> None:
        group = self._selected()
        lines = [self._findings.row(self._findings.cursor), *_details(group)]
        self.shell.copy("\n".join(text for text, _ in lines))
