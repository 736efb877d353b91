"""The base of the views that follow the display filter."""

from ibscope.analysis.passes import compile_filter
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.scope import Scope
from ibscope.tui.view import View, bind, task

FILTER_KEY = bind("f", "filter", "Filter", "filter.change", "Change the display filter, or remove it")
_SHOWN_FILTER = 28


class ScopedView(View):
    async def scope(self, outcome: Outcome, has_totals: bool = True, is_quiet: bool = False) -> Scope:
        """Return what the filter leaves of the outcome. The views share it, so it is worked out once."""
        shell, scope = self.shell, self.shell.scope
        if not scope or scope.outcome is not outcome or scope.filter_text != shell.filter_text:
            scope = shell.scope = Scope(self.session, outcome, shell.filter_text)
        if scope.filter_text:
            await shell.jobs.run("filtering", scope.total() if has_totals else scope.match(), is_quiet)
        return scope

    def filter_words(self) -> str:
        """Return the end of the status, which names the filter."""
        text = self.shell.filter_text
        return text and f" · only {text if len(text) <= _SHOWN_FILTER else text[: _SHOWN_FILTER - 1] + '…'}"

    @task
    async def action_filter(self) -> None:
        def read(text: str) -> str:
            return text if compile_filter(text) else ""

        self.shell.filter_text = await self.shell.ask.text(
            "Display filter", read, self.shell.filter_text, "Such as ip.src == 192.0.2.1, or nothing for all."
        )
