"""Measures `watch` against `diagnose`, and its memory: python benchmarks/watching.py [--packets N]

docs/reference/performance.md holds the results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_IBSCOPE = [sys.executable, "-m", "ibscope"]
_MAKE = [sys.executable, str(Path(__file__).with_name("captures.py"))]
_QUIET = subprocess.DEVNULL
_PARTS, _RECORD_BYTES = 5, 134  # the mean size of a packet in the file


def _speed(name: str, capture: str, *words: str) -> None:
    began = time.perf_counter()
    with open(capture, "rb") as file:
        process = subprocess.Popen([*_IBSCOPE, *words], stdin=file, stdout=_QUIET, stderr=_QUIET)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{name} failed")
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    print(f"{name}: {seconds:.2f} s, {cpu:.2f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB", flush=True)


def _memory(packets: int) -> None:
    """Each connection lasts for 64 packets."""
    peaks, sent = [], 0
    with (
        subprocess.Popen([*_MAKE, "churning", str(packets)], stdout=subprocess.PIPE) as source,
        subprocess.Popen([*_IBSCOPE, "watch", "-"], stdin=subprocess.PIPE, stdout=_QUIET) as watch,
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
        capture = options.capture or f"{folder}/lossy.pcap"
        if not options.capture:
            with open(capture, "wb") as file:
                subprocess.run([*_MAKE, "lossy", "5000000"], stdout=file, check=True)
        _speed("diagnose", capture, "diagnose", capture)
        _speed("watch", capture, "watch", "-")
        _speed("watch --keep", capture, "watch", "-", "--keep", f"{folder}/kept")
    _memory(options.packets)


if __name__ == "__main__":
    main()
