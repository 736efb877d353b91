"""The joined diagnosis of several points, and a ladder across them."""

from functools import partial

from textual.app import ComposeResult

from ibscope import units
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.joining.join import Join
from ibscope.analysis.joining.ladder import trace
from ibscope.analysis.performance.collectives.results import CODES
from ibscope.analysis.session.session import Session
from ibscope.capture.rotation import Rotation
from ibscope.capture.store import SMALL_CHUNK_BYTES, Store
from ibscope.errors import IbscopeError
from ibscope.report import joined, verdict
from ibscope.tui.path.ladder import PointsLadder
from ibscope.tui.path.segments import fitted
from ibscope.tui.view import View, bind, task
from ibscope.tui.widgets.canvas import Page, Span, wrapped
from ibscope.tui.widgets.dialogs import Reading
from ibscope.tui.widgets.rows import Choices

_REPORT_WIDTH = 92
_MARGINS = 3  # the heading's indent and a scroll bar


class PathView(View):
    """Where packets were lost between the capture points. The other views show one point; p changes it."""

    TITLE = "Path"
    NEEDS_CAPTURE = False
    BINDINGS = [
        bind("enter", "choose", "Show", "path.choose", "A line's ladder or hosts; a packet"),
        bind("n", "missing(1)", "Next loss", "path.next", "The next packet that went missing"),
        bind("N", "missing(-1)", "", "path.previous", "The previous one"),
        bind("r", "report", "Report", "path.report", "Every finding in full, and the clocks"),
        bind("p", "point", "Point", "path.point", "Choose the point that the other views show"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._headline = Page("Verdict", id="headline")
        self._headline.can_focus = self._headline.display = False
        self._segments = Choices("Segments", id="segments")
        self._entries = Choices("Findings and flows", id="entries")
        self._ladder = PointsLadder()
        self._entries.empty = "Joining…"
        self._targets: list[tuple[int | None, Finding | None]] = []  # What each entry leads to.
        self._names: list[str] = []
        self._opened: tuple[int, Store] | None = None

    @property
    def _join(self) -> Join:
        assert self.shell.join
        return self.shell.join

    def compose(self) -> ComposeResult:
        yield from (self._headline, self._segments, self._entries, self._ladder)

    def enter(self) -> None:
        (self._ladder if self._ladder.cursor else self._entries).focus()
        if not self._names:
            self._run()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self._names)

    def status(self) -> str:
        if not self._names:
            return ""
        parts = [verdict.counts(self._join.diagnosis)]
        parts += [units.several(len(self._names), "point")]
        if self._ladder.ladder and self._ladder.ladder.is_cut:
            parts.append(f"the ladder has only {len(self._ladder.ladder):,} packets")
        return " · ".join(parts)

    @task
    async def _run(self) -> None:
        self._entries.empty = "Not joined; 0 starts again."  # This shows if joining is cancelled or fails.
        diagnosis = await self.shell.jobs.run("joining", self._join.run())
        if len(diagnosis.points) == 1:
            await self._open(0)
            self.shell.join = None
            self.shell.say(f"{joined.title(diagnosis)}.")
            return
        self._names = [joined.shortener(diagnosis)(each.name) for each in diagnosis.points]
        self.shell.is_joined = True
        self._fill()
        await self._open(0, then="path")
        if self._join.damage:
            self.shell.say(str(self._join.damage), is_problem=True)
        if self._targets and self._targets[0][0]:
            await self._trace()

    def _fill_segments(self) -> None:
        diagnosis = self._join.diagnosis
        places = {each.name: place for place, each in enumerate(diagnosis.points)}
        ends = [(places[each.between[0]], places[each.between[1]]) for each in diagnosis.segments]
        heading, *lines = fitted(
            joined.tables(diagnosis)[1], self._names, ends, self.app.size.width - _MARGINS
        )
        self._segments.heading = heading
        rows = zip(lines, diagnosis.segments, strict=True)
        self._segments.show(
            [(line, "warning" * bool(each.lost)) for line, each in rows]
            + [(remark, "muted") for remark in joined.remarks(diagnosis)]
        )

    def _fill(self) -> None:
        diagnosis = self._join.diagnosis
        short, entries = joined.shortener(diagnosis), list[Span]()
        for group in verdict.grouped(diagnosis.findings):
            worst = group.worst
            entries.append((f"{worst.severity.upper():7} {worst.code}: {short(group.title)}", worst.severity))
            self._targets.append((worst.flow, worst))
        lost = {each.flow for each in diagnosis.findings if each.code == "packet-loss"}
        for route in sorted(diagnosis.routes, key=lambda route: route.flow not in lost):
            text = f"Flow {route.flow:<2} {route.connection}  {short(' → '.join(route.points))}"
            entries.append((text, "warning" * (route.flow in lost)))
            self._targets.append((route.flow, None))
        self._entries.empty = "No flow."
        self._entries.show(entries)
        self.on_resize()

    def on_resize(self) -> None:
        if self._names:
            self._fill_segments()
            headline = joined.shortener(self._join.diagnosis)(self._join.diagnosis.headline)
            self._headline.heading, *rest = wrapped(headline, self.app.size.width - _MARGINS)
            self._headline.show((line, "strong") for line in rest)
            self._headline.styles.height, self._headline.display = len(rest) + 1, True
        for pane in (self._segments, self._entries):
            pane.styles.height = min(max(pane.count, 1), max(self.size.height // 5, 3)) + 1

    async def _open(self, point: int, then: str = "packets") -> None:
        shell = self.shell
        if not self._opened or not shell.session or self._opened != (point, shell.session.store):
            files = self._join.captures[point].files
            source = (
                files[0].name if len(files) == 1 and files[0].is_plain else Rotation(files, SMALL_CHUNK_BYTES)
            )
            store = await shell.jobs.call("opening", partial(Store, source))
            if shell.session:
                shell.session.close()
            await shell.replace_session(Session(store, self._join.decode_as), bool(self._opened), then)
            self._opened = point, store
        await shell.go(then)

    async def _trace(self) -> None:
        flow, finding = self._targets[self._entries.cursor]
        if not flow:
            raise IbscopeError("this finding is about no single flow; r shows it in full")
        ladder = self._ladder.ladder
        if not ladder or ladder.flow != flow:
            ladder = await self.shell.jobs.run("following the flow", trace(self._join, flow))
        line = None
        if finding and finding.frames:
            point = [each.name for each in self._join.captures].index(finding.point or "")
            line = ladder.line_of(point, finding.frames[0])
        self._ladder.show(ladder, self._names, line or 0)

    @task
    async def action_choose(self) -> None:
        ladder = self._ladder.ladder
        if self._segments.has_focus or not self._targets:
            self._entries.focus()
        elif (
            self._entries.has_focus
            and (finding := self._targets[self._entries.cursor][1])
            and (finding.code in CODES or not finding.flow)
        ):
            if finding.code in CODES:
                await self.shell.go("hosts")
            else:
                self.action_report()
        elif not self._ladder.has_focus or not ladder:
            await self._trace()
            self._ladder.focus()
        elif len(ladder):
            column = self._ladder.column
            if not (frame := ladder.rung(self._ladder.cursor).frames[column]):
                name = self._names[ladder.points[column]]
                raise IbscopeError(f"{name} does not have this packet; ← and → choose another point")
            await self._open(ladder.points[column])
            (await self.shell.go("packets")).show_frame(frame, "")

    def action_missing(self, step: int) -> None:
        ladder = self._ladder.ladder
        line = ladder.next_missing(self._ladder.cursor, step) if ladder else None
        if line is None:
            self.shell.say("No further packet went missing in this ladder.")
        else:
            self._ladder.select(line, centred=True)
            self._ladder.focus()

    def action_report(self) -> None:
        screen = verdict.Screen(min(self.size.width - 10, _REPORT_WIDTH), 0, False)
        text = "".join(joined.as_text(self._join.diagnosis, screen, everything=True))
        self.app.push_screen(Reading("The joined diagnosis", [(line, "") for line in text.splitlines()]))

    @task
    async def action_point(self) -> None:
        current = self._opened[0] if self._opened else 0
        await self._open(await self.shell.ask.choice("Browse which point?", self._names, current))
