"""Each host's rates, where its time went, and its part in a collective's steps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from textual.app import ComposeResult

from ibscope.analysis.host_rings import named, place
from ibscope.analysis.performance.collectives.results import Member, Steps
from ibscope.analysis.performance.collectives.tables import overview
from ibscope.analysis.performance.hosts import HostTraffic, host_traffic
from ibscope.analysis.performance.measurements import Budget
from ibscope.analysis.performance.summary import Performance
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.scope import Scope
from ibscope.errors import IbscopeError
from ibscope.tui import budgets
from ibscope.tui.scoped import FILTER_KEY, ScopedView
from ibscope.tui.view import bind, task
from ibscope.tui.widgets.canvas import Ink, Page, Span
from ibscope.tui.widgets.rows import Column, Table
from ibscope.units import duration, rate, several, size

_MOST_FLOWS_DESCRIBED = 8
_MOST_FILTERED = 10_000
_COLUMNS = (
    Column("Host", narrow=20),
    Column("Peers", True, 150),
    Column("Sent", True, 100),
    Column("Received", True, 120),
    Column("Goodput", True),
    Column("10 µs peak", True, 130),
    Column("Step rate", True),
    Column("Lag", True),
    Column("Finding"),
    Column("Mostly"),
    Column("Its time"),
)


class _Host(NamedTuple):
    """Only `member` is known of a host that another point of a joined diagnosis saw."""

    address: str
    traffic: HostTraffic | None
    budget: Budget | None
    member: Member | None
    peak_bps: int
    finding: str


def _hosts(scope: Scope, collectives: Sequence[Steps]) -> list[_Host]:
    performance = scope.performance
    traffic = {each.address: each for each in host_traffic(scope.table, (), {})}
    members = {each.address: each for steps in reversed(collectives) for each in steps.hosts}
    times = {each.address: each for each in performance.senders} if performance else {}
    peaks = [each for each in performance.peaks if each.direction == "sent"] if performance else []
    highest = {each.address: each.peak_10us_bps for each in peaks}
    findings = {
        each.details["receiver"]: each.code
        for each in scope.outcome.diagnosis.findings
        if each.code == "incast" and "receiver" in each.details
    } | {address: each.accused for address, each in members.items() if each.accused}
    return [
        _Host(at, traffic.get(at), times.get(at), members.get(at), highest.get(at, 0), findings.get(at, ""))
        for at in sorted(traffic if scope.filter_text else {*traffic, *members}, key=place)
    ]


def _cells(host: _Host, bar_width: int) -> list[str]:
    traffic, budget, member = host.traffic, host.budget, host.member
    return [
        named(host.address),
        f"{traffic.peers:,}" if traffic else "",
        size(traffic.sent_bytes) if traffic else "",
        size(traffic.received_bytes) if traffic else "",
        rate(traffic.goodput_bps) if traffic and traffic.goodput_bps else "",
        rate(host.peak_bps) if host.peak_bps else "",
        rate(member.rate_bps) if member and member.rate_bps else "",
        duration(member.lag_ns) if member and member.lag_ns is not None else "",
        host.finding,
        budgets.largest(budget) if budget else "",
        budgets.bar(budget, bar_width) if budget else "",
    ]


def _rates(host: _Host) -> Iterator[Span]:
    if (member := host.member) and member.rate_bps:
        inward = f", and receives at {rate(member.receive_rate_bps)}" if member.receive_rate_bps else ""
        peers = ", ".join(map(named, member.sends_to))
        yield f"In a step it sends to {peers} at {rate(member.rate_bps)}{inward}.", ""
    if traffic := host.traffic:
        yield f"It sent {size(traffic.sent_bytes)} and received {size(traffic.received_bytes)} here.", ""
    else:
        yield "This point does not see its packets. 0 and then p choose another point.", "muted"


def _congestion(address: str, performance: Performance) -> Iterator[Span]:
    for incast in performance.incasts:
        if address == incast.receiver or address in incast.senders:
            senders, time = several(len(incast.senders), "sender"), duration(incast.full_ns)
            yield f"{senders} together fill the link to {incast.receiver} for {time}.", "warning"
    for flow in [each for each in performance.paused if each.address == address][:_MOST_FLOWS_DESCRIBED]:
        victim = ", though its receiver is not congested" * flow.is_victim
        time = duration(flow.paused_ns)
        yield f"Flow {flow.flow} to {flow.receiver} is paused by {flow.paused_by} for {time}{victim}.", ""
    controlled = [each for each in performance.rate_control if each.address == address]
    for each in controlled[:_MOST_FLOWS_DESCRIBED]:
        signals = f"{several(each.marks, 'mark')} and {several(each.cnps, 'CNP')}"
        lowest = f", and falls to {rate(each.lowest_bps)}" if each.lowest_bps else ""
        yield f"Flow {each.flow} to {each.receiver} has {signals}{lowest}.", ""


class _HostTable(Table):
    hosts: Sequence[_Host] = ()
    kept: Sequence[int] = ()  # the columns that any host has a value for
    bar_width = 0

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        return [
            ([cells[at] for at in self.kept], "warning" * bool(host.finding))
            for host in self.hosts[positions.start : positions.stop]
            for cells in [_cells(host, self.bar_width)]
        ]


class HostsView(ScopedView):
    """Lag is a host's time from receiving a step's data to sending the next. Steps ignore the filter."""

    TITLE = "Hosts"
    BINDINGS = [
        bind("enter", "packets", "Packets", "hosts.packets", "List the packets of this host's flows"),
        bind("F", "flows", "Flows", "hosts.flows", "List this host's flows"),
        FILTER_KEY,
    ]

    def __init__(self) -> None:
        super().__init__()
        self._steps = Page("Steps", id="steps")
        self._table = _HostTable(moved=self._describe, id="hosts")
        self._host = Page(id="host")
        self._table.empty, self._steps.display = "Listing the hosts…", False
        self._asked: tuple[object, ...] = ()
        self._scope: Scope | None = None
        self._is_listing = False

    def compose(self) -> ComposeResult:
        yield from (self._steps, self._table, self._host)

    def enter(self) -> None:
        self._table.focus()

    def status(self) -> str:
        return several(self._table.count, "host") + self.filter_words()

    def poll(self) -> None:
        outcome, wanted = self.session.outcome, (self.shell.filter_text, self.size)
        is_newer = self._asked[:1] != (outcome,) and not self._is_listing
        if outcome and self.size and (self._asked[1:] != wanted or is_newer):
            is_refresh, self._asked = self._asked[1:] == wanted, (outcome, *wanted)
            self._list(outcome, is_refresh)

    @task
    async def _list(self, outcome: Outcome, is_refresh: bool) -> None:
        table, join, self._is_listing = self._table, self.shell.join, True
        diagnosis = join.diagnosis if join and self.shell.is_joined else outcome.diagnosis
        collectives = [each for each in (diagnosis.steps, *diagnosis.other_steps) if each]
        try:
            scope = await self.scope(outcome, is_quiet=is_refresh)
            hosts = await self.shell.jobs.call("listing", lambda: _hosts(scope, collectives), is_refresh)
        finally:
            self._is_listing = False
        self._scope = scope
        self._show_steps(collectives)
        was = [host.address for host in table.hosts[table.cursor :][:1]]
        rows = [_cells(host, 1) for host in hosts]
        table.hosts, table.kept = hosts, [at for at in range(len(_COLUMNS)) if any(row[at] for row in rows)]
        needs = {"Goodput": 100} if any(host.member for host in hosts) else {}
        columns = [each._replace(needs=needs.get(each.title, each.needs)) for each in _COLUMNS]
        shown = [at for at in table.kept if columns[at].needs <= self.size.width]
        gap = 1 if self.size.width < Table.NARROW else 2
        taken = sum(max(len(columns[at].title), *(len(row[at]) for row in rows)) + gap for at in shown)
        table.bar_width = max(self.size.width - taken + len(columns[-1].title) - 2, 8)
        table.set_columns([columns[at] for at in table.kept])
        table.empty = "No host matches the filter." if scope.filter_text else "The capture has no RDMA flow."
        table.styles.height = min(max(len(hosts), 1), max(self.size.height // 2 - 1, 3)) + 1
        table.set_count(len(hosts))
        ranks = [(host.address in was, bool(host.finding), bool(host.budget)) for host in hosts]
        table.select(ranks.index(max(ranks)) if ranks else 0)

    def _show_steps(self, collectives: Sequence[Steps]) -> None:
        page, paragraphs = self._steps, list[Span]()
        for steps in collectives:
            paragraphs += [(overview(steps) + ".", "strong")]
            paragraphs += [(each.summary, "warning") for each in steps.culprits] or [(steps.summary, "")]
        page.display = bool(paragraphs)
        lines = sum(len(text) // max(self.size.width - 8, 1) + 1 for text, _ in paragraphs)
        page.styles.height = min(lines, max(self.size.height // 5, 2)) + 1
        page.show(paragraphs)

    def _describe(self) -> None:
        page, performance = self._host, self._scope and self._scope.performance
        page.heading, paragraphs = "", list[Span]()
        if self._table.hosts:
            host = self._table.hosts[self._table.cursor]
            page.heading = named(host.address)
            if host.budget and performance:
                speed = rate(performance.link_speed_bps) + " (assumed)" * performance.link_speed_assumed
                page.heading += f": where its {duration(host.budget.span_ns)} went, at {speed}"
                paragraphs += budgets.lines(host.budget, self.size.width - 32)
            paragraphs += _rates(host)
            paragraphs += _congestion(host.address, performance) if performance else ()
            paragraphs += [(budgets.LEGEND, "muted")]
        page.show(paragraphs)
        page.refresh()

    async def _filter(self) -> str:
        """Return a filter for the selected host's flows, which works on every carrier."""
        if not self._table.hosts or not (scope := self._scope):
            raise IbscopeError("no host is selected")
        address = self._table.hosts[self._table.cursor].address
        flows = await self.shell.jobs.call("listing", lambda: scope.flows)
        ids = [str(flow.id) for flow in flows if address in (flow.a.address, flow.b.address)]
        if not 0 < len(ids) <= _MOST_FILTERED:
            raise IbscopeError(f"{address} has {several(len(ids), 'flow')} here; f filters by its address")
        return f"flow in {{{', '.join(ids)}}}" if ids[1:] else f"flow == {ids[0]}"

    @task
    async def action_packets(self) -> None:
        text = await self._filter()
        (await self.shell.go("packets")).apply(text)

    @task
    async def action_flows(self) -> None:
        self.shell.filter_text = await self._filter()
        await self.shell.go("flows")
