"""Measures the TUI through a terminal, as its user meets it: python benchmarks/browsing.py [--scale 0.1]

docs/reference/performance.md explains the method and holds the results.
"""

import argparse
import contextlib
import fcntl
import os
import pty
import queue
import re
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import pyte

from harness import IBSCOPE, make, medians, row, table

_COLUMNS, _LINES = 200, 50
_EMPTY_APP = """
from textual.app import App
from textual.widgets import Label
class Empty(App):
    def compose(self): yield Label("ready")
Empty().run()
"""
_FILTER = "infiniband.bth.destqp == 0x121 && infiniband.bth.opcode == 17"
_DOWN, _PAGE_DOWN = "\x1b[B", "\x1b[6~"


class Terminal:
    """Output is timed as it arrives and interpreted later, so that the emulator's time does not count."""

    def __init__(self, command: list[str]) -> None:
        self._keyboard, screen = pty.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", _LINES, _COLUMNS, 0, 0))
        self._screen = pyte.Screen(_COLUMNS, _LINES)
        self._screen.report_device_status = lambda *_, **__: None
        self._stream = pyte.ByteStream(self._screen)
        self._output: queue.Queue[tuple[float, float, bytes]] = queue.Queue()
        self._asked = self._drawn = time.perf_counter()
        self._cpu_asked = self._cpu_drawn = 0.0
        self.key_costs: list[float] = []  # the CPU seconds of all threads, from each key to its answer
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=screen, stdout=screen, stderr=screen
        )
        os.close(screen)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(self._keyboard, 1 << 20):
                self._output.put((time.perf_counter(), self._cpu_seconds(), data))

    def _cpu_seconds(self) -> float:
        return time.clock_gettime(~self.process.pid << 3 | 2)  # Linux's ID for a process's CPU clock

    @property
    def text(self) -> str:
        lines = (self._screen.buffer[line] for line in range(_LINES))
        return "\n".join("".join(line[x].data for x in range(_COLUMNS)) for line in lines)

    def until(self, pattern: str) -> float:
        """Seconds from the last key, or the start, until the screen had that."""
        while not re.search(pattern, self.text):
            try:
                self._drawn, self._cpu_drawn, data = self._output.get(timeout=120)
            except queue.Empty:
                sys.exit(f"no {pattern!r} in:\n{self.text}")
            self._stream.feed(data)
        return self._drawn - self._asked

    def press(self, keys: str, answer: str) -> float:
        self._asked, self._cpu_asked = time.perf_counter(), self._cpu_seconds()
        os.write(self._keyboard, keys.encode())
        seconds = self.until(answer)
        self.key_costs.append(max(self._cpu_drawn - self._cpu_asked, 0))
        return seconds

    def frame(self) -> int:
        self.until(r"Frame [\d,]+:")
        return int(re.findall(r"Frame ([\d,]+):", self.text)[0].replace(",", ""))

    def move(self, key: str) -> float:
        time.sleep(0.1)
        while not self._output.empty():
            self._stream.feed(self._output.get()[-1])
        return self.press(key, rf"Frame (?!({self.frame():,}|{self.frame()}):)[\d,]+:")

    def megabytes(self) -> float:
        """The peak of the process, and of the children that it still has."""
        total = 0
        for path in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if os.getsid(int(path.parent.name)) == self.process.pid:
                    total += sum(map(int, re.findall(r"VmHWM:\s+(\d+)", path.read_text())))
        return total * 1024 / 1e6


@contextlib.contextmanager
def _running(*command: str) -> Iterator[Terminal]:
    terminal = Terminal(list(command))
    try:
        yield terminal
    finally:
        os.killpg(terminal.process.pid, signal.SIGKILL)
        terminal.process.wait()


def _analysed(count: int, then: str = "") -> str:
    return rf"{count:,} packets{then} · (No fault found|\d+ (error|warning|note))(?!.* so far)"


def _first_packets(paths: dict[int, str]) -> None:
    def seconds(pattern: str, *command: str) -> float:
        with _running(*command) as terminal:
            return terminal.until(pattern)

    rounds = [
        [seconds("ready", sys.executable, "-c", _EMPTY_APP)]
        + [seconds(r"PSN=\d+", *IBSCOPE, path) for path in paths.values()]
        for _ in range(7)
    ]
    empty, *ours = map(statistics.median, zip(*rounds, strict=True))
    table("First packets on the screen", "Packets", "Seconds", "An empty Textual app", "1.5× that + 0.5 s")
    for count, each in zip(paths, ours, strict=True):
        row(f"{count:,}", f"{each:.2f}", f"{empty:.2f}", f"{1.5 * empty + 0.5:.2f}")


def _key_row(name: str, seconds: list[float]) -> None:
    median, worst = (f"{1000 * pick(seconds):.0f}" for pick in (statistics.median, max))
    row(name, str(len(seconds)), median, worst)


def _keys(path: str, count: int) -> None:
    table(f"Keys, on {count:,} packets", "Key", "Presses", "Median ms", "Worst ms")
    busy, costs = [], []
    for _ in range(3):
        with _running(*IBSCOPE, path) as terminal:
            terminal.until(r"(reading|analysing) \d+%")
            while re.search(r"(reading|analysing) \d+%", terminal.text) and len(busy) < 300:
                busy.append(terminal.move((_DOWN, _PAGE_DOWN)[len(busy) % 2]))
            costs += terminal.key_costs
    _key_row("Down and Page Down, during indexing", busy)
    _key_row("The same, in CPU time of all threads", costs)
    with _running(*IBSCOPE, path) as terminal:
        terminal.until(_analysed(count))
        _key_row("Down and Page Down", [terminal.move(key) for key in (_DOWN, _PAGE_DOWN) * 20])
        _key_row("Last and first packet", [terminal.move(key) for key in "Gg" * 10])
        screens = {"1": "Findings", "3": "Paired by", "4": "t Throughput", "2": "Fields"}
        _key_row("Another screen", [terminal.press(*each) for each in [*screens.items()] * 3])
        terminal.press("/", "Enter lists")
        terminal.press(_FILTER, "Valid")
        terminal.press("\r", _analysed(count, " match"))
        _key_row("Page Down among scattered matches", [terminal.move(_PAGE_DOWN) for _ in range(10)])


def _filter(path: str, count: int) -> None:
    ours = []
    for _ in range(5):
        with _running(*IBSCOPE, path) as terminal:
            terminal.until(_analysed(count))
            terminal.press("/", "Enter lists")
            terminal.press(_FILTER, "Valid")
            ours.append(terminal.press("\r", _analysed(count, " match")))
    tshark = ["tshark", "-n", "-r", path, "-Y", _FILTER, "-c"]
    part, start = medians([[*tshark, str(count // 10)], [*tshark, "1"]], runs=3)
    theirs, median = 10 * (part.seconds - start.seconds), statistics.median(ours)
    table(f"A header filter over {count:,} packets", "Seconds", "tshark's seconds", "Ratio")
    row(f"{median:.2f}", f"{theirs:.1f}", f"{theirs / median:.0f}×")


def _memory(paths: dict[int, str]) -> None:
    peaks = []
    for count, path in paths.items():
        with _running(*IBSCOPE, path) as terminal:
            terminal.until(_analysed(count))
            terminal.press("/udp\r", _analysed(count, " match"))
            terminal.press("1", "Mb/s|Gb/s")
            terminal.press("2", "Fields")
            terminal.press("L", "Way +Message[^$]*→")
            peaks.append(terminal.megabytes())
    few, many = paths
    table("Peak MB, after a filter, a graph and a ladder", *(f"{n:,} packets" for n in paths), "Bytes each")
    row(*(f"{peak:.0f}" for peak in peaks), f"{1e6 * (peaks[1] - peaks[0]) / (many - few):.1f}")


def _termshark(path: str, count: int) -> None:
    table(f"Loading {count:,} packets", "Program", "First packets, s", "All, s", "Peak MB")
    with _running(*IBSCOPE, path) as terminal:
        first, whole = terminal.until(r"PSN=\d+"), terminal.until(_analysed(count))
        row("ibscope", f"{first:.2f}", f"{whole:.2f}", f"{terminal.megabytes():.0f}")
    with _running("termshark", "-r", path) as terminal:
        first, peak = terminal.until("RRoCE"), 0.0
        reading = ["pgrep", "-s", str(terminal.process.pid), "-f", "tshark.*psml"]
        started = time.perf_counter()
        while not subprocess.run(reading, stdout=subprocess.DEVNULL).returncode:
            peak = max(peak, terminal.megabytes())
            time.sleep(0.2)
        row("termshark", f"{first:.2f}", f"{first + time.perf_counter() - started:.2f}", f"{peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the packet counts")
    scale = parser.parse_args().scale
    many, some = int(5e6 * scale), int(5e5 * scale)
    with tempfile.TemporaryDirectory(prefix="ibscope-benchmark-") as folder:
        os.environ |= {f"XDG_{kind}_HOME": folder for kind in ("CONFIG", "STATE", "CACHE")}
        os.environ |= {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        paths = {count: make(Path(folder), "lossy", count, f"{count}.pcap") for count in (1000, many)}
        _first_packets(paths)
        _keys(paths[many], many)
        _filter(paths[many], many)
        _memory(paths)
        if shutil.which("termshark"):
            _termshark(make(Path(folder), "lossy", some), some)


if __name__ == "__main__":
    main()
