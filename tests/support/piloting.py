"""Drives the TUI by its keys, and reads its screen."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import wraps

from textual import events
from textual.keys import _character_to_key, key_to_character

from ibscope.analysis.session.session import Session
from ibscope.capture.store import Store
from ibscope.tui.app import Shell

_PATIENCE_SECONDS = 60


def synchronous(test):
    return wraps(test)(lambda *arguments, **options: asyncio.run(test(*arguments, **options)))


class Terminal:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    def strips(self, selector=None):
        if selector is None:
            return self.app.screen._compositor.render_strips()
        widget = self.app.screen.query_one(selector)
        return widget.render_lines(widget.outer_size.region) if widget.display else []

    def text(self, selector=None):
        return "".join(strip.text.rstrip() + "\n" for strip in self.strips(selector))

    async def until(self, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.text()
            await asyncio.sleep(0.003)

    async def shows(self, wanted, selector=None):
        await self.until(lambda: wanted in " ".join(self.text(selector).split()))

    async def settle(self):
        """Until the work that the keys began is done and drawn."""
        for _ in range(2):
            await self.until(self._is_idle)
            self.app.poll()
            await self.pilot.pause(0)

    def _is_idle(self):
        return self.app.keyboard.is_idle and self.app.keyboard.is_settled() and not self.app.jobs.running

    async def burst(self, *keys):
        """All at once, as over a slow link. Pilot's own `press` sleeps around each key."""
        for key in (_character_to_key(each) if len(each) == 1 else each for each in keys):
            self.app.post_message(events.Key(key, key_to_character(key)))
        await self.pilot.pause(0)
        await self.settle()

    async def press(self, *keys):
        for key in keys:
            await self.burst(key)

    async def enter(self, text):
        """Replaces what the box in focus holds, and presses Enter."""
        await self.until(lambda: hasattr(self.app.focused, "value"))
        self.app.focused.value = text
        await self.pilot.pause(0)
        await self.press("enter")

    async def filter(self, text):
        await self.press("/")
        await self.enter(text)

    async def select_field(self, name):
        tree = self.app.view.details.fields
        if not tree.has_focus:
            await self.press("tab")
        for _ in range(80):
            if tree.selected.name == name:
                return
            await self.press("j")
        raise AssertionError(self.text())

    async def analysed(self):
        await self.until(lambda: self.app.session and self.app.session.is_analysed)
        await self.settle()


@asynccontextmanager
async def browsing(source=None, size=(120, 40), filter="", waits=True):
    store = source if source is None or isinstance(source, Store) else Store(source)
    shell = Shell(store and Session(store), filter)
    try:
        async with shell.run_test(size=size) as pilot:
            terminal = Terminal(pilot)
            await (terminal.analysed() if store and waits else terminal.settle())
            yield terminal
    finally:
        shell.close()
