"""Measures `capture` against tcpdump on a veth pair of its own: sudo python benchmarks/capturing.py

tcpreplay sends the same load to each in turn. docs/reference/performance.md holds the results.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_IBSCOPE = [sys.executable, "-m", "ibscope"]
_FRAMES_IN_FILE = 1000
_CAPTURERS = {
    "ibscope capture": [*_IBSCOPE, "capture"],
    "tcpdump": ["tcpdump", "-Z", "root"],
    "tcpdump -B 131072": ["tcpdump", "-Z", "root", "-B", "131072"],  # a buffer as large as ours
}


class Outcome(NamedTuple):
    offered_pps: float
    lost: int
    cpu_seconds: float
    megabytes: float


@contextlib.contextmanager
def _namespace() -> Iterator[list[str]]:
    """Gives the words that run a command beside the two ends, `near` and `far`."""
    name = f"ibscope-bench-{os.getpid()}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        inside = ["ip", "netns", "exec", name]
        script = (
            "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6; ip link add near type veth peer name far"
            " && ip link set near mtu 9000 up && ip link set far mtu 9000 up"
        )
        subprocess.run([*inside, "sh", "-c", script], check=True)
        yield inside
    finally:
        subprocess.run(["ip", "netns", "delete", name])


def _write_load(path: Path, size: int) -> None:
    # Not with ibscope's writer: a child's peak memory starts from that of its parent.
    header = bytes.fromhex("d4c3b2a1 02000400 00000000 00000000 ffff0000 01000000")
    frame = bytes.fromhex("020000000002 020000000001 8915").ljust(size, b"\0")
    path.write_bytes(header + (bytes(8) + size.to_bytes(4, "little") * 2 + frame) * _FRAMES_IN_FILE)


def _measure(inside: list[str], capturer: list[str], folder: Path, size: int, count: int) -> Outcome:
    load, output = folder / "load.pcap", folder / "captured.pcap"
    _write_load(load, size)
    command = [*inside, *capturer, "-i", "far", "-w", str(output)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            if "listening on" not in (line := process.stderr.readline()):
                sys.exit(line)
            replay = [
                "tcpreplay",
                "-i",
                "near",
                "--topspeed",
                "--preload-pcap",
                f"--loop={count // _FRAMES_IN_FILE}",
            ]
            started = time.perf_counter()
            subprocess.run([*inside, *replay, str(load)], check=True, capture_output=True)
            seconds = time.perf_counter() - started
            time.sleep(1.2)  # tcpdump gets its last block only after a second
        finally:
            os.kill(process.pid, signal.SIGINT)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    recorded = (output.stat().st_size - 24) // (16 + size)
    output.unlink()
    return Outcome(
        count / seconds, count - recorded, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    print("| Load | Program | Offered, packets/s | Lost in each run | CPU | Memory |\n" + "| --- " * 6 + "|")
    with _namespace() as inside, tempfile.TemporaryDirectory() as folder:
        for size, count in ((78, 100_000), (78, 1_000_000), (4170, 200_000)):
            # Not counted: whoever first fills the page cache waits for a virtual machine's fresh memory.
            _measure(inside, _CAPTURERS["tcpdump -B 131072"], Path(folder), size, count)
            rounds = [
                [_measure(inside, capturer, Path(folder), size, count) for capturer in _CAPTURERS.values()]
                for _ in range(runs)
            ]
            for name, outcomes in zip(_CAPTURERS, zip(*rounds, strict=True), strict=True):
                offered, _, cpu, memory = map(statistics.median, zip(*outcomes, strict=True))
                lost = ", ".join(f"{outcome.lost:,}" for outcome in outcomes)
                print(
                    f"| {count:,} × {size:,} B | `{name}` | {offered:,.0f} | {lost} | {cpu:.2f} s |"
                    f" {memory:.0f} MB |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
