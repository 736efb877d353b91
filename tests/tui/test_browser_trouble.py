"""Captures that are hostile, damaged, unfinished or changing, and what quitting leaves."""

import os
import pty
import select
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from support import command, made
from support.craft import enhanced, interface, option, pcap, quick, section
from support.piloting import browsing, synchronous

pytestmark = pytest.mark.usefixtures("home")


def sends(count):
    return pcap([quick(1, 2, "RC SEND Only", 5, psn) for psn in range(count)])


@synchronous
async def test_markup_and_escapes_stay_text_and_damage_is_named():
    text = b"[/bold]\x1b[2J"
    block = enhanced(
        quick(1, 2, "RC SEND Only", 5, 1, 11).replace(b"\xee" * 11, text), options=option(1, text)
    )
    Path("[red]\x1b[2J.pcap").write_bytes(section() + interface() + block + block[:-9])
    async with browsing("[red]\x1b[2J.pcap") as terminal:
        await terminal.shows("cut short", "#message")
        await terminal.shows(r"[red]\x1b[2J.pcap", "#tabs")
        await terminal.shows("[/bold].[2", "BytesPane")
        await terminal.press("tab", "home", "j", "j", "l", "j", "l")
        await terminal.shows(r"[/bold]\x1b[2J", "FieldTree")
        for key in ("s", "escape", "1", "3", "enter", "4", "o"):
            await terminal.press(key)
            assert "\x1b" not in terminal.text()
        await terminal.shows(r"Here [red]\x1b[2J.pcap")


@synchronous
async def test_a_file_that_is_cut_while_open_gives_a_message():
    Path("job.pcap").write_bytes(sends(100_000))
    async with browsing("job.pcap") as terminal:
        os.truncate("job.pcap", 1000)
        await terminal.shows("the file was cut", "#message")
        await terminal.press("G")
        await terminal.shows("cut or changed", "PacketList")
        await terminal.filter("psn == 7")
        await terminal.press("escape", "s")
        await terminal.enter("rest.pcap")
        await terminal.shows("cut or changed", "#message")
        await terminal.press("1")
        await terminal.shows("100,000 packets", "#verdict")
    assert os.listdir() == ["job.pcap"]


@synchronous
async def test_a_file_that_is_deleted_while_open_can_still_be_saved():
    shutil.copy(made("write"), "job.pcap")
    async with browsing("job.pcap") as terminal:
        os.remove("job.pcap")
        await terminal.shows("the file was deleted", "#message")
        await terminal.press("s")
        await terminal.enter("again.pcap")
        await terminal.shows("Saved", "#message")
    assert Path("again.pcap").read_bytes()[24:] == made("write").read_bytes()[24:]


@synchronous
async def test_a_pipe_is_followed_and_paused_and_a_finding_arises():
    data = made("packet-loss").read_bytes()
    reading, writing = os.pipe()
    os.write(writing, data[:4000])
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        async with browsing(pipe, waits=False) as terminal:
            await terminal.shows("so far", "#status")
            assert "packet-loss" not in terminal.text("#status")
            await terminal.press("p")
            os.write(writing, data[4000:])
            await terminal.shows("packet-loss", "#status")
            assert "NAK" not in terminal.text("PacketList")
            await terminal.press("G", "f")
            os.close(writing)
            await terminal.shows("NAK", "PacketList")
            await terminal.shows("26 packets · 1 warning: packet-loss", "#status")


@synchronous
async def test_escape_leaves_a_flow_that_is_being_refreshed_but_cancels_one_that_is_opening(monkeypatch):
    def endless(*_):
        while True:
            time.sleep(0.005)
            yield None

    async with browsing(made("write")) as terminal:
        app = terminal.app
        await terminal.press("L")
        monkeypatch.setattr("ibscope.tui.flows.view.traced", endless)
        app.session.outcome = replace(app.session.outcome)
        await terminal.shows("tracing", "#status")
        await terminal.pilot.press("escape")
        await terminal.shows("1 flow ·", "#status")
        await terminal.pilot.press("enter")
        await terminal.shows("esc Cancel", "#keys")
        await terminal.press("escape")
        await terminal.shows("Cancelled", "#message")


@synchronous
async def test_a_growing_file_is_followed():
    short, long = sends(10), sends(30)
    Path("job.pcap").write_bytes(short)
    async with browsing("job.pcap") as terminal:
        for part, count in ((long[len(short) : -5], 29), (long[-5:], 30)):
            with open("job.pcap", "ab") as file:
                file.write(part)
            await terminal.shows(f"{count} packets", "#status")
        await terminal.press("x")
        await terminal.analysed()
        assert terminal.app.session.error is None


@synchronous
async def test_unsaved_packets_from_a_pipe_are_discarded_only_after_a_question():
    short, long = sends(10), sends(30)
    reading, writing = os.pipe()
    os.write(writing, short)
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        async with browsing(pipe, waits=False) as terminal:
            await terminal.shows("10 packets", "#status")
            await terminal.press("o", "j", "enter", "enter")
            await terminal.shows("discard it and open the other")
            await terminal.press("escape", "q", "s")
            await terminal.enter("first.pcap")
            await terminal.shows("Saved 10 packets", "#message")

            os.write(writing, long[len(short) :])
            os.close(writing)
            await terminal.analysed()
            await terminal.press("ctrl+c")
            await terminal.shows("It has 30 packets")
            await terminal.press("enter", "s")
            await terminal.enter("all.pcap")
            await terminal.shows("Saved 30 packets", "#message")
            assert terminal.app.return_code is None
            await terminal.pilot.press("q")
            await terminal.until(lambda: terminal.app.return_code == 0)


@synchronous
async def test_quitting_a_file_asks_nothing():
    async with browsing(made("write")) as terminal:
        await terminal.pilot.press("q")
        await terminal.until(lambda: terminal.app.return_code == 0)


@pytest.mark.parametrize(("keys", "answer"), [(b"q", b"y"), (b"w\x03", b"\x03")])
def test_quitting_leaves_no_process_and_no_file(home, keys, answer):
    keyboard, screen = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", "sh", "-c", 'gzip < "$0" | "$@"', made("write"), *command("-")],
        stdin=screen,
        stdout=screen,
        stderr=screen,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"},
    )
    try:
        seen, deadline = b"", time.monotonic() + 60
        while process.poll() is None:
            assert time.monotonic() < deadline, seen
            if select.select([keyboard], [], [], 0.05)[0]:
                seen += os.read(keyboard, 1 << 16)
            if keys and b"WRITE First" in seen:
                os.write(keyboard, keys[:1])
                keys = keys[1:]
            if answer and b"is not saved" in seen:
                os.write(keyboard, answer)
                answer = b""
        assert (process.returncode, answer) == (0, b"")
        with pytest.raises(ProcessLookupError):
            os.killpg(process.pid, 0)
        assert not [*(home / "TMPDIR").iterdir(), *os.listdir()]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        os.close(keyboard)
        os.close(screen)
