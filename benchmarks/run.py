"""Measures ibscope against tshark, whole process: python benchmarks/run.py [--scale 0.1] [SUITE...]

docs/reference/performance.md explains the method and holds the results.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

_IBSCOPE = [sys.executable, "-m", "ibscope"]
_MAKE = [sys.executable, str(Path(__file__).with_name("captures.py"))]
_RUNS = 5


class Job(NamedTuple):
    name: str
    ours: list[str]
    theirs: list[str]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _jobs(filter: str, fields: str) -> list[Job]:
    chosen = ["-T", "fields", *(word for name in fields.split() for word in ("-e", name))]
    return [
        Job("flows", ["flows"], ["-q", "-z", "expert"]),
        Job("read -Y", ["read", "-Y", filter], ["-Y", filter]),
        Job("read -T fields", ["read", *chosen], chosen),
        Job("read", ["read"], []),
    ]


_ROCE = _jobs(
    "infiniband.bth.destqp == 0x121 && infiniband.bth.opcode == 17",
    "frame.time_epoch ip.src infiniband.bth.destqp infiniband.bth.psn",
)
_DIAGNOSE = Job("diagnose", ["diagnose"], _ROCE[0].theirs)
_TABLES = [Job(f"read -z {each}", ["read", "-qz", each], ["-qz", each]) for each in ("io,stat,1", "conv,ip")]
_EVERY_ICRC = Job("read -Y 'icrc.status == bad'", ["read", "-Y", "icrc.status == bad"], _ROCE[1].theirs)
_IWARP = _jobs(
    "tcp.srcport == 40016 && iwarp_ddp.last_flag == 1",
    "frame.time_epoch ip.src iwarp_ddp.stag iwarp_ddp.tagged_offset",
)


def _measure(command: list[str], stdin: IO[bytes] | None = None) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def _medians(commands: list[list[str]], runs: int = _RUNS) -> list[Cost]:
    """The commands take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[_measure(command) for command in commands] for _ in range(runs)]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]


def _make(folder: Path, kind: str, packets: int, name: str = "capture.pcap") -> str:
    with (folder / name).open("wb") as file:
        subprocess.run([*_MAKE, kind, str(packets)], stdout=file, check=True)
    return file.name


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _table(title: str, *headings: str) -> None:
    print(f"\n{title}\n")
    _row(*headings)
    _row(*["---"] * len(headings))


def _speed(folder: Path, kind: str, packets: int, share: float, jobs: list[Job]) -> None:
    """tshark reads only `share` of the packets, and its start-up time is charged once, not scaled up."""
    path, part = _make(folder, kind, packets), int(packets * share)
    title = f"{kind}: {packets:,} packets, {os.path.getsize(path) / 1e6:,.0f} MB; tshark on {part:,}"
    _table(title, "Command", "Seconds", "Packets/s", "tshark's packets/s", "Ratio", "Peak MB")
    for job in jobs:
        tshark = ["tshark", "-n", "-r", path, *job.theirs, "-c"]
        ours, theirs, start = _medians([[*_IBSCOPE, *job.ours, path], [*tshark, str(part)], [*tshark, "1"]])
        their_seconds = start.seconds + (theirs.seconds - start.seconds) / share
        rates = (f"{packets / seconds:,.0f}" for seconds in (ours.seconds, their_seconds))
        ratio = f"{their_seconds / ours.seconds:.1f}×"
        _row(f"`{job.name}`", f"{ours.seconds:.2f}", *rates, ratio, f"{ours.megabytes:.0f}")


def _crowded(folder: Path, packets: int) -> None:
    paths = _make(folder, "lossy", packets), _make(folder, "crowded", packets, "crowded.pcap")
    few, many = _medians([[*_IBSCOPE, "diagnose", path] for path in paths], runs=5)
    os.remove(paths[1])
    _table(
        f"crowded: {packets:,} packets",
        "Command",
        "Seconds, 256 connections",
        "Seconds, 100,000",
        "Slower by",
        "Peak MB",
    )
    _row(
        "`diagnose`",
        f"{few.seconds:.2f}",
        f"{many.seconds:.2f}",
        f"{many.seconds / few.seconds:.1f}×",
        f"{many.megabytes:.0f}",
    )


def _memory(packets: int) -> None:
    _table("Peak MB through a pipe", "Command", f"{packets:,} packets", f"{10 * packets:,} packets")
    for job in (*_ROCE, *_TABLES, _DIAGNOSE):
        peaks = []
        for amount in (packets, 10 * packets):
            with subprocess.Popen([*_MAKE, "lossy", str(amount)], stdout=subprocess.PIPE) as maker:
                peaks.append(_measure([*_IBSCOPE, *job.ours, "-"], maker.stdout).megabytes)
        _row(f"`{job.name}`", *(f"{peak:.0f}" for peak in peaks))


def _start(folder: Path) -> None:
    path = _make(folder, "snapped", 100)
    ours, theirs = _medians([[*_IBSCOPE, "read", path], ["tshark", "-n", "-r", path]], runs=15)
    _table("100 packets", "Command", "Seconds", "tshark's seconds", "Share of tshark's time")
    _row("`read`", f"{ours.seconds:.3f}", f"{theirs.seconds:.3f}", f"{ours.seconds / theirs.seconds:.2f}×")


_SUITES: dict[str, Callable[[Path, float], None]] = {
    "snapped": lambda folder, scale: _speed(folder, "snapped", int(5e6 * scale), 0.1, [*_ROCE, *_TABLES]),
    "lossy": lambda folder, scale: _speed(folder, "lossy", int(5e6 * scale), 0.1, [_DIAGNOSE]),
    "crowded": lambda folder, scale: _crowded(folder, int(5e6 * scale)),
    "whole": lambda folder, scale: _speed(
        folder, "whole", int(5e5 * scale), 0.2, [*_ROCE, _EVERY_ICRC, _DIAGNOSE]
    ),
    "iwarp": lambda folder, scale: _speed(folder, "iwarp", int(1e6 * scale), 0.06, [*_IWARP, _DIAGNOSE]),
    "nvme": lambda folder, scale: _speed(folder, "nvme", int(1e6 * scale), 0.2, [_DIAGNOSE]),
    "start": lambda folder, _: _start(folder),
    "memory": lambda _, scale: _memory(int(5e6 * scale)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(_SUITES)}; default all"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies the packet counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(_SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for program in (_IBSCOPE, ["tshark"]):
        print(subprocess.run([*program, "--version"], capture_output=True, text=True).stdout.splitlines()[0])
    with tempfile.TemporaryDirectory(prefix="ibscope-benchmark-") as folder:
        for suite in arguments.suites or _SUITES:
            _SUITES[suite](Path(folder), arguments.scale)


if __name__ == "__main__":
    main()
