"""Measures `watch` against `diagnose`, and its memory: python benchmarks/watching.py [--packets N]

docs/reference/performance.md holds the results.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from harness import IBSCOPE, MAKE, make, measure, row, table

_QUIET = subprocess.DEVNULL
_PARTS, _RECORD_BYTES = 5, 134  # the mean size of a packet in the file


def _speed(name: str, capture: str, *words: str) -> None:
    with open(capture, "rb") as file:
        cost = measure([*IBSCOPE, *words], file)
    row(f"`{name}`", f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.megabytes:.0f}")


def _memory(packets: int) -> None:
    """Each connection lasts for 64 packets."""
    peaks, sent = [], 0
    with (
        subprocess.Popen([*MAKE, "churning", str(packets)], stdout=subprocess.PIPE) as source,
        subprocess.Popen([*IBSCOPE, "watch", "-"], stdin=subprocess.PIPE, stdout=_QUIET) as watch,
    ):
        assert source.stdout
        assert watch.stdin
        while data := source.stdout.read(1 << 20):
            sent += watch.stdin.write(data)
            if sent >= (len(peaks) + 1) * packets * _RECORD_BYTES // _PARTS:
                status = Path(f"/proc/{watch.pid}/status").read_text()
                peaks.append(f"{int(status.split('VmHWM:')[1].split()[0]) * 1024 / 1e6:.0f}")
    print(f"Peak MB after each fifth, with {packets // 64:,} connections in all: {', '.join(peaks)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packets", type=int, default=50_000_000, help="for the measurement of memory")
    parser.add_argument("--capture", help="to time, instead of 5 million packets with 0.1%% loss")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        capture = options.capture or make(Path(folder), "lossy", 5_000_000)
        table("watch", "Command", "Seconds", "CPU seconds", "Peak MB")
        _speed("diagnose", capture, "diagnose", capture)
        _speed("watch", capture, "watch", "-")
        _speed("watch --keep", capture, "watch", "-", "--keep", f"{folder}/kept")
    _memory(options.packets)


if __name__ == "__main__":
    main()
