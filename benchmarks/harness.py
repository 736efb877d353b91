"""What the benchmarks share: making captures, timing whole processes and printing Markdown tables."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, NamedTuple

IBSCOPE = [sys.executable, "-m", "ibscope"]
MAKE = [sys.executable, str(Path(__file__).with_name("captures.py"))]

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(
    command: list[str], stdin: IO[bytes] | None = None, stdout: IO[bytes] | int = subprocess.DEVNULL
) -> Cost:
    """Run a command to its end, and stop the benchmark if it fails."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def medians(commands: list[list[str]], runs: int = 3) -> list[Cost]:
    """Return each command's median cost. They take turns, so that a slow spell falls on all of them."""
    rounds = [[measure(command) for command in commands] for _ in range(runs)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def make(folder: Path, kind: str, packets: int, name: str = "capture.pcap") -> str:
    """Write a capture of one of the kinds in captures.py, and return its path."""
    with (folder / name).open("wb") as file:
        subprocess.run([*MAKE, kind, str(packets)], stdout=file, check=True)
        os.fsync(file.fileno())  # Otherwise the kernel would write it out during the measurements.
    return file.name


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def table(title: str, *headings: str) -> None:
    print(f"\n{title}\n")
    row(*headings)
    row(*["---"] * len(headings))
