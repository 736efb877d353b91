"""The start of a scenario's traffic, as packets or as a ladder."""

from textual.app import ComposeResult
from textual.containers import Container

from ibscope import units
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.ladder import Ladder
from ibscope.analysis.session.listing import Listing
from ibscope.analysis.session.selection import Selection
from ibscope.analysis.session.session import Session
from ibscope.analysis.session.trace import traced
from ibscope.capture.store import Store
from ibscope.traffic.generate.preview import preview
from ibscope.traffic.scenario.schema import Scenario
from ibscope.tui.bars import verdict
from ibscope.tui.flows.ladder import LadderPane
from ibscope.tui.packets.packet_list import PacketList
from ibscope.tui.settings import Settings
from ibscope.tui.widgets.bar import Bar, Word


def previewed(scenario: Scenario) -> Work[tuple[Session, Ladder | None, bool]]:
    yield None
    stream, is_whole = preview(scenario, "preview")
    session = Session(Store(stream))
    outcome = session.wait()
    flow = outcome.most_telling_flow()
    return session, Ladder((yield from traced(outcome, flow))) if flow else None, is_whole


class Preview(Container):
    def __init__(self) -> None:
        super().__init__(id="preview")
        self._summary = Bar("previewed")
        self._ladder = LadderPane(id="preview-ladder")
        self._packets: PacketList | None = None
        self._shows_ladder = True

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._ladder)

    def complain(self, text: str) -> None:
        self._summary.show([Word(f" {text}", "error")])
        self._ladder.show(None)
        if self._packets:
            self._packets.set_count(0)

    async def show(self, session: Session, ladder: Ladder | None, is_whole: bool, settings: Settings) -> None:
        assert session.outcome
        if not self._packets:
            self._packets = PacketList(Selection(session), settings)
            await self.mount(self._packets)
        self._packets.show(Selection(session), 1)
        self._packets.configure()
        self._ladder.show(ladder, Listing(session, relative_psns=settings.relative_psns))
        self._ladder.empty = "It has no flow; v lists the packets."
        amount = ("" if is_whole else "the first ") + units.several(session.count, "packet")
        self._summary.show([Word(f" Preview of {amount} · "), verdict(session.outcome)._replace(key="")])
        self.switch(self._shows_ladder)

    def switch(self, to_ladder: bool | None = None) -> None:
        self._shows_ladder = not self._shows_ladder if to_ladder is None else to_ladder
        if self._packets:
            had_focus = self.has_focus_within
            self._ladder.display, self._packets.display = self._shows_ladder, not self._shows_ladder
            if had_focus:
                (self._ladder if self._shows_ladder else self._packets).focus()

    def unfold(self) -> None:
        self._ladder.unfold()
