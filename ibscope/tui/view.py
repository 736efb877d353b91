"""What every view has: the shell around it, and a way to write a task as one straight piece of code."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

from textual.binding import Binding
from textual.containers import Container
from textual.dom import DOMNode

from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.analysis.session.outcome import Outcome
    from ibscope.analysis.session.session import Session
    from ibscope.tui.app import Shell

_P = ParamSpec("_P")
_Node = TypeVar("_Node", bound=DOMNode)


class Declined(Exception):
    """The user left a question unanswered, or cancelled the work."""


def bind(keys: str, action: str, label: str, id: str, tooltip: str) -> Binding:
    """Bind keys to an action, which settings know by `id`. With no label, the key bar leaves it out."""
    return Binding(keys, action, label, show=bool(label), id=id, tooltip=tooltip)


def task(
    body: Callable[Concatenate[_Node, _P], Awaitable[None]],
) -> Callable[Concatenate[_Node, _P], None]:
    """Make a method run as a worker that may await questions and jobs.

    Its error becomes a message, and starting it again replaces the earlier run.
    """

    @functools.wraps(body)
    def start(self: _Node, /, *arguments: _P.args, **options: _P.kwargs) -> None:
        async def guarded() -> None:
            try:
                await body(self, *arguments, **options)
            except IbscopeError as error:
                cast("Shell", self.app).say(str(error), is_problem=True)
            except Declined:
                pass

        work: Any = guarded
        self.run_worker(work, group=body.__name__, exclusive=True)

    return start


class View(Container):
    TITLE = ""
    NEEDS_CAPTURE = True

    @property
    def shell(self) -> "Shell":
        return cast("Shell", self.app)

    @property
    def session(self) -> "Session":
        assert self.shell.session
        return self.shell.session

    @property
    def outcome(self) -> "Outcome":
        if not self.session.outcome:
            raise IbscopeError("the analysis has only begun; try again in a moment")
        return self.session.outcome

    def enter(self) -> None:
        """Take the focus when the view is shown."""
        next(each for each in self.query("*") if each.focusable).focus()

    def poll(self) -> None:
        """Update the view. The shell calls this often while the view is shown."""

    def is_ready(self) -> bool:
        """Return whether the view already shows what a key that was typed ahead is meant for."""
        is_awaited = self.NEEDS_CAPTURE and not (self.session.is_open_ended or self.session.is_analysed)
        return bool(self.size) and not (is_awaited and not self.session.outcome)

    def status(self) -> str:
        return ""
