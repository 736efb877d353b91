"""The five graphs, with one span of time between them."""

import math

from textual.app import ComposeResult
from textual.binding import Binding

from ibscope import units
from ibscope.analysis.session import series
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.series import Window
from ibscope.analysis.session.trace import traced
from ibscope.decode.batch import Mask
from ibscope.errors import IbscopeError
from ibscope.tui.graphs.latency import Latency
from ibscope.tui.graphs.matrix import Matrix
from ibscope.tui.graphs.plot import Plot
from ibscope.tui.graphs.timelines import Binned, Sequence, Signals, Throughput
from ibscope.tui.scoped import FILTER_KEY, ScopedView
from ibscope.tui.view import bind, task
from ibscope.tui.widgets.bar import Bar, Word

_ZOOM = 4
_MOST_FILTERED = 10_000


def _scaled(window: Window, whole: Window, share: float, factor: float, least: int) -> Window | None:
    """Return the window zoomed around the point at `share`, or None if it then covers everything."""
    span = window.stop - window.start
    new = max(int(span * factor), least)
    start = max(min(window.start + int(span * share) - new // 2, whole.stop - new), whole.start)
    return Window(start, start + new) if new < whole.stop - whole.start else None


class GraphsView(ScopedView):
    """Zoom in on the cursor, and press Enter for the packets there."""

    TITLE = "Graphs"
    _KEYS = {"t": "Throughput", "p": "PSN", "d": "Latency", "c": "Congestion", "m": "Matrix"}
    BINDINGS = [
        bind("enter", "jump", "Packets", "graphs.jump", "Go to the packets under the cursor"),
        Binding("plus,equals_sign", f"scale({1 / _ZOOM})", "Zoom in", id="graphs.in"),
        bind("minus", f"scale({_ZOOM})", "Out", "graphs.out", "Zoom out"),
        bind("0,escape", "whole", "All", "graphs.whole", "Zoom right out"),
        bind("less_than_sign", "slide(0.0)", "", "graphs.earlier", "Half a screen earlier"),
        bind("greater_than_sign", "slide(1.0)", "", "graphs.later", "Half a screen later"),
        bind("F", "flow", "Flow", "graphs.flow", "Draw one flow, or all"),
        bind("b", "other_end", "Other end", "graphs.end", "The PSNs of the flow's other end"),
        Binding("tab", "next", "Next graph", id="graphs.next"),
        *(
            Binding(
                key,
                f"graph({at})",
                title,
                show=False,
                id=f"graphs.{title.lower()}",
                tooltip=f"The {title} graph",
            )
            for at, (key, title) in enumerate(_KEYS.items())
        ),
        FILTER_KEY,
    ]

    def __init__(self) -> None:
        super().__init__()
        self._menu = Bar("graphs").add_class("-stays")
        self._graphs: list[Plot | Matrix] = [Throughput(), Sequence(), Latency(), Signals(), Matrix()]
        self._at = 0
        self._times: Window | None = None
        self._latencies: Window | None = None
        self._shown_times = Window(0, 1)
        self._flow: int | None = None
        self._of_b: bool | None = None  # Whether end b is graphed. None chooses the busier end.
        self._sequence_of = 0, False
        self._drawn: tuple[object, ...] = ()
        self._is_drawing = False

    @property
    def graph(self) -> Plot | Matrix:
        return self._graphs[self._at]

    def compose(self) -> ComposeResult:
        yield self._menu
        yield from self._graphs

    def enter(self) -> None:
        self._drawn = ()
        self.action_graph(self._at)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return isinstance(self.graph, Sequence) if action == "other_end" else True

    def is_ready(self) -> bool:
        return super().is_ready() and bool(self.graph.size)

    def status(self) -> str:
        times = self._times if not isinstance(self.graph, Latency) else None
        flow = (
            self._sequence_of[0]
            if isinstance(self.graph, Sequence)
            else None
            if isinstance(self.graph, Matrix)
            else self._flow
        )
        return (
            (f"Flow {flow}" if flow else "All flows")
            + (f" · zoomed to {units.duration(times.stop - times.start)}" if times else "")
            + self.filter_words()
        )

    def poll(self) -> None:
        chosen = self._at, self._times, self._latencies, self._flow, self._of_b
        wanted = *chosen, self.graph.size, self.shell.filter_text
        outcome = self.session.outcome
        is_newer = self._drawn[:1] != (outcome,) and not self._is_drawing
        if outcome and self.graph.size and (self._drawn[1:] != wanted or is_newer):
            self._drawn = outcome, *wanted
            self._draw(outcome)

    @task
    async def _draw(self, outcome: Outcome) -> None:
        graph, jobs, self._is_drawing = self.graph, self.shell.jobs, True
        window = self._shown_times = self._times or Window(*outcome.span)
        try:
            scope = await self.scope(outcome, has_totals=isinstance(graph, Latency))
            only = scope.matches
            if isinstance(graph, Matrix):
                graph.show(await jobs.run("drawing", series.who_talks(outcome, window, only)))
            elif isinstance(graph, Latency):
                graph.show(
                    await jobs.call(
                        "drawing",
                        lambda: series.latencies(scope.table, self._latencies, graph.bins, self._flow),
                    )
                )
            elif window.start < 0:
                graph.set_drawn(0, "The capture has no packet with a time.")
            elif isinstance(graph, Sequence):
                await self._draw_sequence(graph, outcome, only)
            elif isinstance(graph, Throughput | Signals):
                graph.show(
                    await jobs.run("drawing", series.timeline(outcome, window, graph.bins, self._flow, only)),
                    outcome.span[0],
                )
        finally:
            self._is_drawing = False

    async def _draw_sequence(self, graph: Sequence, outcome: Outcome, only: Mask | None) -> None:
        jobs = self.shell.jobs
        flow = self._flow or self.shell.flow or outcome.most_telling_flow()
        if only is not None and not self._flow:
            talks = await jobs.run("drawing", series.who_talks(outcome, Window(*outcome.span), only))
            matching = [each for talk in talks.values() for each in talk.flows]
            flow = flow if flow in matching else min(matching, default=flow)
        if not flow:
            return graph.set_drawn(0, "The capture has no flow.")
        around = (
            (await jobs.run("drawing", series.timeline(outcome, self._times, 1))).frames[0]
            if self._times
            else 0
        )
        trace = await jobs.run("tracing", traced(outcome, flow, int(around)))
        of_b = trace.busier_end() if self._of_b is None else self._of_b
        points = await jobs.call("drawing", lambda: series.psn_points(trace, of_b))
        if only is not None:
            points = series.Points(*(column[only[points.frames]] for column in points))
        times = points.times if len(points.times) else trace.entries["time"]
        self._shown_times, self._sequence_of = (
            self._times or Window(int(times.min()), int(times.max()) + 1),
            (flow, of_b),
        )
        title = f"{'Bytes' if trace.is_tcp else 'PSNs'} of {outcome.identity(flow)['ab'[of_b]]}"
        part = f", {len(trace):,} packets only" if trace.earlier or trace.later else ""
        graph.show(points, self._shown_times, outcome.span[0], title + part)

    def action_graph(self, at: int) -> None:
        self._at = at
        for graph in self._graphs:
            graph.display = graph is self.graph
        self.graph.focus()
        titles = enumerate(self._KEYS.items())
        self._menu.show(
            [Word(f" {key} {title} ", "cursor" if place == at else "", key) for place, (key, title) in titles]
        )

    def action_next(self) -> None:
        self.action_graph((self._at + 1) % len(self._graphs))

    def _move(self, share: float | None, factor: float) -> None:
        graph, outcome = self.graph, self.session.outcome
        if not outcome:
            return
        if isinstance(graph, Binned) and factor < 1:
            graph.aim(factor)
        if share is None:
            share = (graph.cursor + 0.5) / graph.drawn if isinstance(graph, Plot) and graph.drawn else 0.5
        if isinstance(graph, Latency) and graph.data:
            low, high, whole = math.log(graph.data.edges[0]), math.log(graph.data.edges[-1]), graph.data.whole
            middle, half = low + (high - low) * share, (high - low) * factor / 2
            start, stop = (
                max(int(math.exp(middle - half)), whole.start),
                min(int(math.exp(middle + half)) + 2, whole.stop),
            )
            self._latencies = Window(start, stop) if start < stop else self._latencies
            share = (middle - math.log(start)) / max(math.log(stop / start), 1e-9)
        elif not isinstance(graph, Latency):
            old, whole = self._shown_times, Window(*outcome.span)
            self._times = _scaled(old, whole, share, factor, max(self.size.width, 1))
            new = self._shown_times = self._times or whole
            share = (old.start - new.start + (old.stop - old.start) * share) / max(new.stop - new.start, 1)
        if isinstance(graph, Plot):
            graph.action_step(int(share * graph.drawn) - graph.cursor)

    def action_scale(self, factor: float) -> None:
        self._move(None, factor)

    def action_slide(self, share: float) -> None:
        self._move(share, 1)

    def action_whole(self) -> None:
        self._times = self._latencies = None

    def action_other_end(self) -> None:
        self._of_b = not self._sequence_of[1]

    @task
    async def action_flow(self) -> None:
        count = self.outcome.table.count

        def read(text: str) -> int | None:
            if text and not (
                text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= count
            ):
                raise IbscopeError(f"give a number from 1 to {count:,}")
            return int(text) if text else None

        offer = (
            "" if self._flow else str(self.shell.flow or self.outcome.flow_of(self.shell.frame or 1) or "")
        )
        self._flow = await self.shell.ask.text(
            "Draw only flow", read, offer, "Its number, or nothing for all."
        )
        self._of_b = self._latencies = None

    @task
    async def action_jump(self) -> None:
        graph, go = self.graph, self.shell.go
        if isinstance(graph, Matrix) and graph.selected:
            flows = graph.selected.flows[:_MOST_FILTERED]
            (await go("packets")).apply(
                f"flow in {{{', '.join(map(str, flows))}}}" if flows[1:] else f"flow == {flows[0]}"
            )
        elif isinstance(graph, Latency) and graph.data and (flow := int(graph.data.flows[graph.cursor])):
            low, high = graph.data.edges[graph.cursor : graph.cursor + 2]
            # The range is widened because many latencies are rounded.
            (await go("flow")).open(flow, latencies=range(int(low * 0.98), int(high * 1.02) + 1))
        elif isinstance(graph, Plot) and graph.drawn and (frame := graph.frame()):
            only = self._sequence_of[0] if isinstance(graph, Sequence) else self._flow
            (await go("packets")).show_frame(
                frame, f"flow == {only}" if only and self.outcome.flow_of(frame) == only else ""
            )
        else:
            raise IbscopeError("there is no packet under the cursor")
