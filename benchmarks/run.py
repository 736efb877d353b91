"""Measures whole processes against their peers: python benchmarks/run.py [--scale 0.1] [SUITE...]

docs/reference/performance.md explains the method and holds the results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import IBSCOPE, MAKE, Cost, make, measure, medians, row, table

_HEADINGS = "Command", "Seconds", "CPU seconds", "Peak MB", "Peer's seconds", "Ratio", "CPU ratio"
_ROCE_FIELDS = ["frame.time_epoch", "ip.src", "infiniband.bth.destqp", "infiniband.bth.psn"]
_IWARP_FIELDS = ["frame.time_epoch", "ip.src", "iwarp_ddp.stag", "iwarp_ddp.tagged_offset"]


class Job(NamedTuple):
    name: str
    ours: list[str]
    theirs: list[str]


def _read(name: str, *options: str) -> Job:
    return Job(f"read {name}".strip(), ["read", *options], list(options))


def _fields(names: list[str]) -> Job:
    return _read("-T fields", "-T", "fields", *(word for name in names for word in ("-e", name)))


_DIAGNOSE, _FLOWS = (Job(name, [name], ["-q", "-z", "expert"]) for name in ("diagnose", "flows"))
_ROCE = [
    _FLOWS,
    _read("-Y", "-Y", "infiniband.bth.destqp == 0x121 && infiniband.bth.opcode == 17"),
    _fields(_ROCE_FIELDS),
    _read(""),
]
_IWARP = [_read("-Y", "-Y", "tcp.srcport == 40016 && iwarp_ddp.last_flag == 1"), _fields(_IWARP_FIELDS)]
_TABLES = [_read(f"-z {each}", "-qz", each) for each in ("io,stat,1", "conv,ip")]
_TREES = [_read("-V", "-V"), _read("-T json", "-T", "json")]


def _compared(name: str, ours: Cost, theirs: Cost) -> None:
    costs = f"{ours.seconds:.2f}", f"{ours.cpu_seconds:.2f}", f"{ours.megabytes:.0f}", f"{theirs.seconds:.2f}"
    ratios = theirs.seconds / ours.seconds, theirs.cpu_seconds / ours.cpu_seconds
    row(f"`{name}`", *costs, *(f"{ratio:.1f}×" for ratio in ratios))


def _against_tshark(
    kind: str, packets: int, share: float, jobs: list[Job], folder: Path, scale: float
) -> None:
    """tshark reads only `share` of the packets, and its start-up time is charged once, not scaled up."""
    packets = int(packets * scale)
    path, part = make(folder, kind, packets), int(packets * share)
    table(
        f"{kind}: {packets:,} packets, {os.path.getsize(path) / 1e6:,.0f} MB; tshark on {part:,}", *_HEADINGS
    )
    for job in jobs:
        tshark = ["tshark", "-n", "-r", path, *job.theirs, "-c"]
        ours, some, start = medians([[*IBSCOPE, *job.ours, path], [*tshark, str(part)], [*tshark, "1"]])
        whole = (least + (more - least) / share for least, more in zip(start, some, strict=True))
        _compared(job.name, ours, Cost(*whole))


def _export(folder: Path, scale: float) -> None:
    path, output = make(folder, "snapped", int(5e6 * scale)), str(folder / "packets.csv")
    chosen = [word for name in _ROCE_FIELDS for word in ("-e", name)]
    commands = [["export", path, *chosen, "-w", output], ["read", path, "-T", "fields", *chosen]]
    table(f"export: {int(5e6 * scale):,} packets; the peer is `read -T fields`", *_HEADINGS)
    _compared("export", *medians([[*IBSCOPE, *each] for each in commands]))


def _hex(folder: Path, scale: float) -> None:
    path, dump = make(folder, "snapped", int(2e5 * scale)), folder / "dump.txt"
    with dump.open("wb") as file:
        subprocess.run(["tshark", "-n", "-r", path, "-x"], stdout=file, stderr=subprocess.DEVNULL, check=True)
    ours = [*IBSCOPE, "read", str(dump), "-w", str(folder / "ours.pcapng")]
    table(f"hex: a dump of {int(2e5 * scale):,} packets; the peer is text2pcap", *_HEADINGS)
    _compared("read -w", *medians([ours, ["text2pcap", "-a", str(dump), str(folder / "theirs.pcapng")]]))


def _start(folder: Path, _: float) -> None:
    path = make(folder, "snapped", 100)
    table("start: 100 packets", *_HEADINGS)
    _compared("read", *medians([[*IBSCOPE, "read", path], ["tshark", "-n", "-r", path]], runs=15))


def _crowded(folder: Path, scale: float) -> None:
    packets = int(5e6 * scale)
    paths = make(folder, "crowded", packets), make(folder, "lossy", packets, "few.pcap")
    table(f"crowded: {packets:,} packets of 100,000 connections; the peer has 256", *_HEADINGS)
    _compared("diagnose", *medians([[*IBSCOPE, "diagnose", path] for path in paths]))


def _memory(_: Path, scale: float) -> None:
    amounts = int(5e6 * scale), int(5e7 * scale)
    table("memory: peak MB through a pipe", "Command", *(f"{each:,} packets" for each in amounts))
    for job in (_DIAGNOSE, _fields(_ROCE_FIELDS), *_TABLES):
        peaks = []
        for amount in amounts:
            with subprocess.Popen([*MAKE, "lossy", str(amount)], stdout=subprocess.PIPE) as maker:
                peaks.append(measure([*IBSCOPE, *job.ours, "-"], maker.stdout).megabytes)
        row(f"`{job.name}`", *(f"{peak:.0f}" for peak in peaks))


def _script(name: str, _: Path, scale: float) -> None:
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), f"--scale={scale}"], check=True)


_SUITES: dict[str, Callable[[Path, float], None]] = {
    "lossy": partial(_against_tshark, "lossy", 5_000_000, 0.1, [_DIAGNOSE]),
    "snapped": partial(_against_tshark, "snapped", 5_000_000, 0.1, [*_ROCE, *_TABLES]),
    "trees": partial(_against_tshark, "snapped", 200_000, 0.1, _TREES),
    "whole": partial(_against_tshark, "whole", 500_000, 0.2, [_DIAGNOSE, *_ROCE[:2]]),
    "iwarp": partial(_against_tshark, "iwarp", 1_000_000, 0.06, [_DIAGNOSE, *_IWARP]),
    "nvme": partial(_against_tshark, "nvme", 1_000_000, 0.2, [_DIAGNOSE]),
    "pauses": partial(_against_tshark, "pauses", 2_000_000, 0.2, [_DIAGNOSE]),
    "export": _export,
    "hex": _hex,
    "start": _start,
    "crowded": _crowded,
    "memory": _memory,
    **{name: partial(_script, name) for name in ("hostile", "generating", "browsing")},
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
    for program in (IBSCOPE, ["tshark"]):
        version = subprocess.run([*program, "--version"], capture_output=True, text=True).stdout
        print(version.splitlines()[0], flush=True)
    for suite in arguments.suites or _SUITES:
        with tempfile.TemporaryDirectory(prefix="ibscope-benchmark-") as folder:
            _SUITES[suite](Path(folder), arguments.scale)


if __name__ == "__main__":
    main()
