"""Questions and long work, for a task to await."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from textual.app import App
from textual.suggester import Suggester

from ibscope.analysis.session.jobs import Job, Work
from ibscope.capture.destination import Destination
from ibscope.errors import IbscopeError
from ibscope.tui.view import Declined
from ibscope.tui.widgets.dialogs import Ask, Choose, Confirm, Dialog, Paths

T = TypeVar("T")
_PATIENCE_SECONDS = 2


class Questions:
    """Asks the user questions. Each method raises Declined if the user presses Escape."""

    def __init__(self, app: App[Any]) -> None:
        self._app = app

    async def _answer(self, dialog: Dialog[T]) -> T:
        if (answer := await self._app.push_screen_wait(dialog)) is None:
            raise Declined
        return answer

    async def text(
        self,
        question: str,
        read: Callable[[str], T],
        value: str = "",
        hint: str = "",
        suggester: Suggester | None = None,
    ) -> T:
        return (await self._answer(Ask(question, read, value, hint, suggester)))[0]

    async def choice(self, question: str, options: Sequence[str], current: int = 0) -> int:
        return await self._answer(Choose(question, options, current))

    async def key(self, question: str, details: Sequence[str], keys: Mapping[str, str]) -> str:
        return await self._answer(Confirm(question, details, keys))

    async def path(
        self, question: str, value: str = "", hint: str = "", check: Callable[[str], object] = str
    ) -> str:
        def read(text: str) -> str:
            if not text or text == "-" or "\0" in text:
                raise IbscopeError("name a file")
            check(path := os.path.expanduser(text))
            return path

        return await self.text(question, read, value, hint, Paths())

    async def destination(
        self, question: str, value: str, hint: str, check: Callable[[str], Destination]
    ) -> Destination:
        """Ask for a name to save under, which `check` may refuse. Ask again before replacing a file."""

        def check_place(path: str) -> None:
            if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
                raise IbscopeError(
                    f"{path}: {'is a folder' if os.path.isdir(path) else 'its folder does not exist'}"
                )
            check(path)

        wanted = check(await self.path(question, value, hint, check_place))
        if os.path.isfile(wanted):
            is_foreign = wanted.kind.suffixes and wanted.holds_another_kind
            warning = f", and is not {wanted.kind.name}" if is_foreign else ""
            await self.key(f"{wanted} exists{warning}.", (), {"y": "replace it"})
        return wanted


class Jobs:
    """The background jobs that the UI's tasks are waiting for."""

    def __init__(self) -> None:
        self.running: dict[Job[Any], str] = {}
        self.cancellable: set[Job[Any]] = set()
        self._unwinding: list[Job[Any]] = []

    async def run(self, doing: str, work: Work[T], is_refresh: bool = False) -> T:
        """Run work as a job, and return its result. Escape does not cancel a refresh."""
        job: Job[T] = Job(work)
        self.running[job] = doing
        self.cancellable |= set() if is_refresh else {job}
        try:
            pause = 0.002
            while not job.is_done and not job.is_cancelled:
                await asyncio.sleep(pause := min(2 * pause, 0.02))
        finally:
            del self.running[job]
            self.cancellable.discard(job)
            was_cancelled = job.is_cancelled
            job.cancel()
            self._unwinding = [each for each in (*self._unwinding, job) if not each.is_done]
        if was_cancelled:
            raise Declined
        if job.error:
            raise job.error
        return job.result  # type: ignore[return-value]

    async def call(self, doing: str, function: Callable[[], T], is_refresh: bool = False) -> T:
        def work() -> Work[T]:
            yield None
            return function()

        return await self.run(doing, work(), is_refresh)

    def cancel(self) -> None:
        for job in self.cancellable:
            job.cancel()

    def close(self) -> None:
        """Cancel the jobs, and give them time to remove a half-written file or end a process."""
        for job in self.running:
            job.cancel()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for job in (*self.running, *self._unwinding):
            job.wait(max(deadline - time.monotonic(), 0))
