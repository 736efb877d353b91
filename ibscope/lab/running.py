"""Work on a port that runs in a thread, for as long as a `with` block lasts."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from ibscope.errors import IbscopeError

_Result = TypeVar("_Result")


@dataclass
class Control:
    """What the work and its caller share. The work sets `ready` once its port is open."""

    ready: threading.Event = field(default_factory=threading.Event)
    stopping: threading.Event = field(default_factory=threading.Event)
    notices: list[str] = field(default_factory=list)
    progress: Callable[[], str] = str


class Running(Generic[_Result]):
    """Work that has begun. Leaving its block waits for work that has an end, and stops any other."""

    def __init__(self, work: Callable[[Control], _Result], has_end: bool = False) -> None:
        self._control, self._has_end = Control(), has_end
        self._outcome: Future[_Result] = Future()
        threading.Thread(target=self._run, args=[work], name="ibscope.lab", daemon=True).start()
        try:
            self._control.ready.wait()
        except BaseException:
            self._control.stopping.set()
            raise
        if self._outcome.done():
            self._outcome.result()  # A port that cannot be opened fails the call that named it.

    def _run(self, work: Callable[[Control], _Result]) -> None:
        try:
            self._outcome.set_result(work(self._control))
        except BaseException as error:
            self._outcome.set_exception(error)
        self._control.ready.set()

    @property
    def is_done(self) -> bool:
        return self._outcome.done()

    @property
    def notices(self) -> list[str]:
        """The warnings that the command would print."""
        return list(self._control.notices)

    @property
    def progress(self) -> str:
        """A few words on what has happened so far, for people to read."""
        return self._control.progress()

    @property
    def result(self) -> _Result:
        if not self.is_done:
            raise IbscopeError("it is still running; read `result` after the with block, or call wait()")
        return self._outcome.result()

    def wait(self, timeout: float | None = None) -> _Result:
        """Return the result once the work has ended by itself. `timeout` is in seconds."""
        return self._outcome.result(timeout)

    def cancel(self) -> None:
        """Ask the work to end, without waiting for it."""
        self._control.stopping.set()

    def stop(self) -> _Result:
        self.cancel()
        return self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if self._has_end and kind is None:
                self.wait()
        finally:
            self.cancel()
            wait([self._outcome])
        if kind is None:
            self._outcome.result()
