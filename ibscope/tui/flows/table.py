"""Every flow."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input

from ibscope import units
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.scope import Scope
from ibscope.analysis.tracking.flows import Endpoint, Flow
from ibscope.errors import IbscopeError
from ibscope.report.flows import HEADINGS, as_row, trimmed
from ibscope.tui.flows.ends import end_within
from ibscope.tui.scoped import FILTER_KEY, ScopedView
from ibscope.tui.view import bind, task
from ibscope.tui.widgets.canvas import Ink
from ibscope.tui.widgets.rows import Column, Table

_SEVERITIES = ("", "note", "warning", "error")
_Trouble = dict[int, tuple[str, str]]  # a flow's worst finding: its severity and code
_STRIDE = 2000
_NARROW_CELL = 24
_NEVER = 1 << 16


def _place(end: Endpoint) -> tuple[Any, ...]:
    return (
        len(end.address),
        [part.zfill(4) for part in end.address.split(".")],
        end.qp or end.port or end.pdc or 0,
    )


# Each column's order, and the screen's width that it needs.
_COLUMNS: dict[str, tuple[Callable[[Flow], Any], int]] = {
    "Flow": (lambda flow: flow.id, 0),
    "Carrier": (lambda flow: flow.carrier, 120),
    "Type": (lambda flow: flow.transport or "", 100),
    "Protocol": (lambda flow: flow.protocol or "", 0),
    "A": (lambda flow: _place(flow.a), 0),
    "B": (lambda flow: _place(flow.b), 0),
    "Paired by": (lambda flow: flow.paired_by or "", 190),
    "Packets": (lambda flow: flow.packets, 0),
    "Payload": (lambda flow: flow.payload_bytes, 130),
    "Goodput": (lambda flow: flow.goodput_bps or 0, 100),
    "Latency p50": (lambda flow: flow.latency_ns.p50 if flow.latency_ns else 0, 170),
    "p99": (lambda flow: flow.latency_ns.p99 if flow.latency_ns else 0, 140),
    "Repeats": (lambda flow: flow.repeats, 150),
    "NAKs": (lambda flow: flow.naks, 120),
    "Trimmed": (lambda flow: flow.trimmed, 120),
    "Finding": (lambda flow: 0, 0),
    "Messages": (lambda flow: sum(astuple(flow.messages)), 160),
}
_NUMBERS = ("Flow", "Packets", "Payload", "Goodput", "Latency p50", "p99", "Repeats", "NAKs", "Trimmed")


def _cells(flow: Flow, trouble: _Trouble, is_narrow: bool) -> list[str]:
    cells = dict(zip(HEADINGS, as_row(flow), strict=True)) | {"Finding": trouble.get(flow.id, ("", ""))[1]}
    cells |= {"Type": flow.transport or "?", "Protocol": flow.protocol or "", "Trimmed": trimmed(flow)}
    if is_narrow:
        cells |= {"A": end_within(flow.a, _NARROW_CELL), "B": end_within(flow.b, _NARROW_CELL)}
    return [cells[title] for title in _COLUMNS]


def _words(flow: Flow, trouble: _Trouble) -> str:
    ends = (f"{end} {end.qp and hex(end.qp)} {end.qp}" for end in (flow.a, flow.b))
    return " ".join(
        map(
            str,
            (flow.id, flow.carrier, flow.transport, flow.protocol or "", *ends, *trouble.get(flow.id, ())),
        )
    ).lower()


def _arranged(scope: Scope, sought: str, order: str, descends: bool) -> Work[tuple[list[Flow], _Trouble]]:
    findings = scope.outcome.diagnosis.findings
    trouble = {each.flow: (each.severity, each.code) for each in reversed(findings) if each.flow}
    words, flows, keys = sought.lower().split(), scope.flows, {}
    for count, flow in enumerate(flows):
        if not words or all(word in text for text in [_words(flow, trouble)] for word in words):
            severity, code = trouble.get(flow.id, ("", ""))
            keys[flow.id] = (
                (_SEVERITIES.index(severity), code) if order == "Finding" else _COLUMNS[order][0](flow)
            )
        if not count % _STRIDE:
            yield count / len(flows)
    return (
        sorted((flow for flow in flows if flow.id in keys), key=lambda flow: keys[flow.id], reverse=descends),
        trouble,
    )


class _FlowTable(Table):
    def __init__(self, sort_by: Callable[[str], None]) -> None:
        super().__init__()
        self.flows: list[Flow] = []
        self.trouble: _Trouble = {}
        self._sort_by = sort_by

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        flows = self.flows[positions.start : positions.stop]
        is_narrow = self.size.width < self.NARROW
        return [
            (_cells(flow, self.trouble, is_narrow), self.trouble.get(flow.id, ("",))[0]) for flow in flows
        ]

    def heading_clicked(self, x: int) -> None:
        self._sort_by(list(_COLUMNS)[self.column_at(x)])


class FlowsView(ScopedView):
    """Each connection with its two directions. A wider terminal shows more columns."""

    TITLE = "Flows"
    BINDINGS = [
        bind("enter,L", "open", "Ladder", "flows.open", "This flow's ladder, messages and payload"),
        Binding(
            "slash",
            "search",
            "Search",
            priority=True,
            id="flows.search",
            tooltip="Search by address, QP, carrier, protocol or finding",
        ),
        bind("s", "sort", "Sort", "flows.sort", "Sort by a column; again to reverse it"),
        bind("F", "packets", "Packets", "filter.flow", "List this flow's packets"),
        bind("escape", "clear", "", "flows.clear", "Clear the search, or else the filter"),
        FILTER_KEY,
    ]

    def __init__(self) -> None:
        super().__init__()
        self._box = Input(
            placeholder="Press / to search by address, QP, carrier, protocol or finding", compact=True
        )
        self._table = _FlowTable(self._sort_by)
        self._table.empty = "Listing the flows…"
        self._order, self._descends = "Flow", False
        self._shown: Outcome | None = None
        self._filter_text = ""
        self._is_arranging = False

    def compose(self) -> ComposeResult:
        yield from (self._box, self._table)

    def enter(self) -> None:
        self._table.focus()

    def poll(self) -> None:
        if self.session.outcome and self._filter_text != self.shell.filter_text:
            self._filter_text = self.shell.filter_text
            self._arrange()
        elif self.session.outcome is not self._shown and not self._is_arranging:
            self._arrange(keeps_place=True)

    def status(self) -> str:
        total = units.several(self._shown.table.count if self._shown else 0, "flow")
        is_part = self._box.value or self._filter_text
        return (f"{self._table.count:,} of {total} match" if is_part else total) + self.filter_words()

    @task
    async def _arrange(self, keeps_place: bool = False) -> None:
        is_refresh = keeps_place and self._shown is not None
        table, self._shown, self._is_arranging = self._table, self.outcome, True
        try:
            scope = await self.scope(self._shown, is_quiet=is_refresh)
            work = _arranged(scope, self._box.value, self._order, self._descends)
            flows, table.trouble = await self.shell.jobs.run("sorting", work, is_refresh)
        finally:
            self._is_arranging = False
        wanted = table.flows[table.cursor].id if keeps_place and table.flows else 0
        table.flows, table.empty = (
            flows,
            "No flow matches." if self._box.value or scope.filter_text else "The capture has no RDMA flow.",
        )
        arrow = "↓" if self._descends else "↑"
        widths = {title: needs for title, (_, needs) in _COLUMNS.items()}
        widths |= {} if self._shown.protocols else {"Protocol": _NEVER}
        widths |= {"Repeats": widths["NAKs"]} if self._shown.table.contexts else {"Trimmed": _NEVER}
        table.set_columns(
            [
                Column(
                    title + arrow * (title == self._order),
                    title in _NUMBERS,
                    needs * (title != self._order),
                    _NARROW_CELL,
                )
                for title, needs in widths.items()
            ]
        )
        table.set_count(len(flows))
        table.select(next((at for at, flow in enumerate(flows) if flow.id == wanted), 0) if wanted else 0)

    def _sort_by(self, title: str) -> None:
        is_usual = title in (*_NUMBERS[1:], "Finding", "Messages")
        self._order, self._descends = title, not self._descends if title == self._order else is_usual
        self._arrange()

    @task
    async def action_sort(self) -> None:
        titles = list(_COLUMNS)
        self._sort_by(titles[await self.shell.ask.choice("Sort by", titles, titles.index(self._order))])

    def action_search(self) -> None:
        self.screen.set_focus(self._box)

    def on_input_changed(self) -> None:
        self._arrange()

    def on_input_submitted(self) -> None:
        self._table.focus()

    def action_clear(self) -> None:
        if not self._box.value and not self._box.has_focus:
            self.shell.filter_text = ""
        self._box.value = ""
        self._table.focus()

    def _selected(self) -> int:
        if not self._table.flows:
            raise IbscopeError("no flow is selected")
        return self._table.flows[self._table.cursor].id

    @task
    async def action_open(self) -> None:
        flow = self._selected()
        (await self.shell.go("flow")).open(flow)

    @task
    async def action_packets(self) -> None:
        flow = self._selected()
        (await self.shell.go("packets")).apply(f"flow == {flow}")
