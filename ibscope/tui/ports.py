"""The host's ports."""

import asyncio
import time
from collections.abc import Sequence

from textual.app import ComposeResult
from textual.binding import Binding

from ibscope.analysis.evidence.counters.live import Activity, Monitor
from ibscope.capture.port_hints import netdev_hints, rdma_hints
from ibscope.ports.sysfs import Ports, discover
from ibscope.report import ports as report
from ibscope.tui import sources
from ibscope.tui.view import View, bind, task
from ibscope.tui.widgets.canvas import Ink, Page, Span
from ibscope.tui.widgets.rows import Column, Table

_HEADERS_ONLY = 192


class _PortTable(Table):
    rows: Sequence[Sequence[str]] = ()

    def cells(self, positions: range) -> Sequence[tuple[Sequence[str], Ink]]:
        return [
            (row, "" if row[2] in ("Up", "Active") else "muted")
            for row in self.rows[positions.start : positions.stop]
        ]


class PortsView(View):
    """RDMA devices and interfaces, with what to check on each."""

    TITLE = "Ports"
    NEEDS_CAPTURE = False
    BINDINGS = [
        bind("enter", "capture(0)", "Capture", "ports.capture", "Capture on this port"),
        bind(
            "s",
            f"capture({_HEADERS_ONLY})",
            "Headers only",
            "ports.headers",
            "Capture 192 bytes of each packet",
        ),
        Binding("r", "reload", "Refresh", id="ports.refresh"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._ports = Ports((), ())
        self._monitor: Monitor | None = None
        self._activity: list[Activity] = []
        self._faults: dict[str, str] = {}  # the last errors of each port, which stay in view
        self._table = _PortTable([Column(title) for title in report.HEADINGS], self._explain)
        self._hints = Page("About this port", id="hints")

    def compose(self) -> ComposeResult:
        yield from (self._table, self._hints)

    def enter(self) -> None:
        self._table.focus()
        self.action_reload()

    @task
    async def action_reload(self) -> None:
        self._ports = await self.shell.jobs.call("looking", discover)
        self._table.rows = report.rows(self._ports)
        self._table.set_count(len(self._table.rows))
        self._explain()

    def on_mount(self) -> None:
        self.set_interval(1, self._read_counters)

    async def _read_counters(self) -> None:
        """Read on a thread, since an adapter can be slow to answer."""
        if not (self.display and self._ports.rdma):
            self._monitor, self._activity = None, []
        elif self._monitor is None:
            self._monitor = await asyncio.to_thread(Monitor)
        else:
            self._activity = await asyncio.to_thread(self._monitor.sample)
            now = time.strftime("%H:%M:%S")
            self._faults |= {
                each.port: f"at {now}, {each.words}" for each in self._activity if each.is_faulty
            }
            self._explain()

    def _explain(self) -> None:
        ports, at = self._ports, self._table.cursor
        lines: list[Span] = []
        chosen = ports.rdma[at].name if at < len(ports.rdma) else None
        lines += [(report.activity_in_words(each), "") for each in self._activity if each.port == chosen]
        lines += [(f"{port}: {words}", "warning") for port, words in self._faults.items()]
        if at < len(ports.rdma):
            lines += [(hint, "warning") for hint in rdma_hints(ports.rdma[at])]
            for gid in ports.rdma[at].gids:
                version = f"RoCE v{gid.roce_version}" if gid.roce_version else ""
                lines.append((f"GID {gid.index}  {gid.gid}  {version}  {gid.netdev or ''}", ""))
        elif ports.netdevs:
            netdev = ports.netdevs[at - len(ports.rdma)]
            lines += [(hint, "warning") for hint in netdev_hints(netdev, ports)]
            lines += [(f"Address {netdev.address}", "")] * bool(netdev.address)
        self._hints.show([*lines, *[("This host has no RDMA device.", "muted")] * (not ports.rdma)])

    def action_capture(self, snaplen: int) -> None:
        if self._table.rows:
            name = self._table.rows[self._table.cursor][0]
            self.shell.open(lambda: sources.port_store(name, self.shell.settings, snaplen))
