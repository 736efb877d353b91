"""What logs and counters say, alone or beside the open capture."""

from textual.app import ComposeResult
from textual.binding import Binding

from ibscope.analysis.diagnosis.findings import Diagnosis
from ibscope.analysis.evidence import weighing
from ibscope.analysis.evidence.inputs import Evidence
from ibscope.analysis.session.outcome import Outcome
from ibscope.errors import IbscopeError
from ibscope.report import verdict
from ibscope.terminal import printable
from ibscope.tui.view import View, task
from ibscope.tui.widgets.canvas import Page


class EvidenceView(View):
    """The first error in the logs, what the counters show, and which finding explains them."""

    TITLE = "Logs"
    NEEDS_CAPTURE = False
    BINDINGS = [Binding("y", "copy", "Copy", id="copy", tooltip="Copy the capture command")]

    def __init__(self) -> None:
        super().__init__()
        self._page = Page("Logs and counters", id="evidence")
        self._shown: tuple[int, Outcome | None] | None = None
        self._command = ""

    def compose(self) -> ComposeResult:
        yield self._page

    def enter(self) -> None:
        self._page.focus()

    def poll(self) -> None:
        session, evidence = self.shell.session, self.shell.evidence
        assert evidence
        outcome = session.outcome if session and session.outcome and session.outcome.is_final else None
        if (state := (len(evidence.consulted), outcome)) != self._shown:
            self._shown = state
            self._weigh(evidence, outcome)

    @task
    async def _weigh(self, evidence: Evidence, outcome: Outcome | None) -> None:
        def weigh() -> Diagnosis:
            if not outcome:
                return weighing.alone(evidence)
            return weighing.beside(weighing.named(outcome.diagnosis, outcome.table, evidence), evidence)

        diagnosis = await self.shell.jobs.call("weighing", weigh)
        self._command = (diagnosis.evidence and diagnosis.evidence.capture_command) or ""
        paragraphs = [(diagnosis.headline, "strong"), *verdict.paragraphs(diagnosis)]
        self._page.show((printable(text), ink) for text, ink in paragraphs)

    def action_copy(self) -> None:
        if not self._command:
            raise IbscopeError("no capture is needed, so there is no command to copy")
        self.shell.copy(self._command)
