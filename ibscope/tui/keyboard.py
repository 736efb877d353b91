"""Hands on each key once the one before it has had its effect.

Over a slow link, keys come in bursts. Textual would send them all to the widget that has the focus then,
although the first may open another view or a question.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from textual import events
from textual.message_pump import MessagePump
from textual.widgets import Input

from ibscope.analysis.session.jobs import Job
from ibscope.tui.widgets.dialogs import Dialog, Reading

if TYPE_CHECKING:
    from ibscope.tui.app import Shell

Typed = events.Key | events.Paste

KEY_SECONDS = 0.06  # Reading and analysis pause for this long after a key.
_BURST_SECONDS = 0.025  # Keys this close together were typed ahead, since no finger is so quick.
_PATIENCE_SECONDS = 3  # A key that was typed ahead waits at most this long.
_REPEAT_SECONDS = 0.1  # A repeating key waits at most this long.
_LOOK_SECONDS = 0.002
_QUITTING = ("ctrl+c", "ctrl+q")


def _name(event: Typed) -> str:
    return event.key if isinstance(event, events.Key) else ""


async def _caught_up(node: MessagePump) -> None:
    """Wait until the node has handled the messages that it has now."""
    Job.make_way(KEY_SECONDS)
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(reached.set_result, None):
        while node.is_running and not reached.done():
            Job.make_way(KEY_SECONDS)
            await asyncio.wait([reached], timeout=10 * _LOOK_SECONDS)


class Keyboard:
    def __init__(self, shell: "Shell", deliver: Callable[[Typed], Awaitable[None]]) -> None:
        self._shell = shell
        self._deliver = deliver
        self._held: deque[tuple[Typed, float]] = deque()  # The waiting keys, each with its time of arrival.
        self._last: Typed | None = None
        self._older_jobs: set[Job[Any]] = set()  # The jobs that began before the last key.
        self._handing_on: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._handing_on or self._handing_on.done()

    async def take(self, event: Typed) -> None:
        if _name(event) in _QUITTING:
            return await self._deliver(event)
        Job.make_way(KEY_SECONDS)
        self._held.append((event, time.monotonic()))
        if self.is_idle:
            self._handing_on = asyncio.create_task(self._hand_on())

    def close(self) -> None:
        if self._handing_on:
            self._handing_on.cancel()

    async def _hand_on(self) -> None:
        shell = self._shell
        while self._held and shell.screen_stack:
            event, came = self._held.popleft()
            while (waited := time.monotonic() - came) < _PATIENCE_SECONDS and not self.is_settled(
                waits_for_work=waited < self._patience(event)
            ):
                if not self.is_settled():  # The work that a key waits for must go on.
                    Job.make_way(KEY_SECONDS)
                await asyncio.sleep(_LOOK_SECONDS)
            await _caught_up(shell)  # The focus moves while the shell catches up.
            if not shell.screen_stack:
                return
            self._last, self._older_jobs = event, set(shell.jobs.running)
            way = (shell.focused or shell.screen).ancestors_with_self
            shell.call_later(self._deliver, event)
            await _caught_up(shell)
            # The key bubbles up, and then what a box says about it.
            for node in way * (2 if isinstance(way[0], Input) else 1):
                await _caught_up(node)

    def _patience(self, event: Typed) -> float:
        """Return how long a key may wait for the work that the last began. Only keys typed ahead wait."""
        is_text = isinstance(self._shell.focused, Input) and getattr(event, "is_printable", True)
        cancels = any(_name(each) == "escape" for each in (event, *(each for each, _ in self._held)))
        if not self._last or event.time - self._last.time > _BURST_SECONDS or is_text or cancels:
            return 0
        return _REPEAT_SECONDS if _name(event) == _name(self._last) else _PATIENCE_SECONDS

    def is_settled(self, waits_for_work: bool = False) -> bool:
        """Return whether every task has ended, or waits for an answer or for long work."""
        shell = self._shell
        if not shell.screen_stack:
            return True
        dialogs = [each for each in shell.screen_stack if isinstance(each, Dialog)]
        if dialogs and not dialogs[-1].is_ready:
            return False
        if waits_for_work and not dialogs and shell.view:
            shell.view.poll()
            if not shell.view.is_ready():
                return False
        asking = sum(not isinstance(each, Reading) for each in dialogs)
        working = sum(job in self._older_jobs or not waits_for_work for job in shell.jobs.running)
        return sum(not worker.is_finished for worker in shell.workers) <= asking + working
