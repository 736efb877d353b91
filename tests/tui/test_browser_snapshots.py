"""The main screens, character for character. `pytest --update-snapshots` rewrites them."""

import pytest

import ibscope
from support import ROOT, made
from support.piloting import browsing, synchronous

SCREENS = {
    "start": (None, ""),
    "overview": ("packet-loss", "1"),
    "packets": ("packet-loss", "e"),
    "flows": ("incast", "3"),
    "hosts": ("slow-link", "8"),
    "ladder": ("random-loss", "L"),
    "commands": ("storage-slow", "1 L"),
    "reports": ("storage-slow", "7 ] enter"),
    "throughput": ("bursts", "4 t"),
    "psn": ("packet-loss", "4 p"),
    "latency": ("random-loss", "4 d"),
    "congestion": ("congestion", "4 c"),
    "matrix": ("all-to-all", "4 m"),
    "generator": (None, "5"),
    "editor": ("write", "i"),
    "help": ("write", "?"),
}


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("size", [(80, 24), (200, 50)], ids=["80x24", "200x50"])
@pytest.mark.parametrize("name", SCREENS)
@synchronous
async def test_a_screen_looks_as_it_did(name, size, request, monkeypatch):
    monkeypatch.setattr(ibscope, "__version__", "0.0.0")
    capture, keys = SCREENS[name]
    path = ROOT / "tests/snapshots" / f"{name}-{size[0]}x{size[1]}.txt"
    async with browsing(capture and made(capture), size) as terminal:
        await terminal.press(*keys.split())
        if request.config.getoption("--update-snapshots"):
            await terminal.pilot.pause(0.3)
            path.write_text(terminal.text(), "utf-8")
        expected = path.read_text("utf-8")
        try:
            await terminal.until(lambda: terminal.text() == expected)
        finally:
            assert terminal.text() == expected
