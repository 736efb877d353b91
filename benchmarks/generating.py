"""Measures `generate -w`, with and without loss, against Scapy: python benchmarks/generating.py"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_ROUNDS = 3
_RANDOM = ["--fault", "drop probability=0.001"]
_BOTH_WAYS = [*_RANDOM, "--fault", "drop probability=0.001 on=response"]
_PERIODIC = ["--fault", "drop every=1000", "--fault", "drop every=1000 on=response"]
_LOSSES = {"0.1% of requests": _RANDOM, "0.1% both ways": _BOTH_WAYS, "Every 1,000th both ways": _PERIODIC}
_CASES = {  # the flags, and the loss that the healthy run is compared with
    "RoCE v2, 64-byte WRITEs": ("--size 64 --count 1500000", "0.1% of requests"),
    "The same on 1,000 QPs": ("--size 64 --count 1000 --qps 1000", "0.1% both ways"),
    "64 KiB SENDs on 8 QPs": ("--op send --size 64KiB --count 500 --qps 8", "Every 1,000th both ways"),
    "64 KiB READs on 8 QPs": ("--op read --size 64KiB --count 500 --qps 8", "0.1% both ways"),
    "iWARP, 64-byte WRITEs": ("--carrier iwarp --size 64 --count 250000", "0.1% both ways"),
}
# Scapy's own RoCE layer, and its own writer. Its start-up is not counted, though ibscope's is.
_SCAPY = """
import struct, sys, time
from scapy.all import IP, UDP, Ether, PcapWriter
from scapy.contrib.roce import AETH, BTH
a, b = ("02:00:c0:00:02:01", "192.0.2.1"), ("02:00:c0:00:02:02", "192.0.2.2")
def head(src, dst, n):
    ip = IP(src=src[1], dst=dst[1], tos=106, id=n, flags="DF")
    return Ether(src=src[0], dst=dst[0]) / ip / UDP(sport=49152, dport=4791, chksum=0)
started = time.perf_counter()
with PcapWriter(sys.argv[1]) as writer:
    for n in range(750):
        reth = struct.pack(">QII", 0x7F0000000000, 0x1234, 64)
        writer.write(head(a, b, n) / BTH(opcode=10, dqpn=18, psn=n, ackreq=1) / (reth + bytes(range(64))))
        writer.write(head(b, a, n) / BTH(opcode=17, dqpn=17, psn=n) / AETH(syndrome=31, msn=n + 1))
print(1500 / (time.perf_counter() - started))
"""


class _Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    packets: int

    @property
    def rate(self) -> float:
        return self.packets / self.seconds


def _scapy_rate(path: Path) -> float:
    return float(subprocess.run([sys.executable, "-c", _SCAPY, path], capture_output=True, check=True).stdout)


def _generate(flags: list[str], path: Path) -> _Run:
    command = [sys.executable, "-m", "ibscope", "generate", *flags, "-w", str(path), "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        totals = process.stdout.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    path.unlink()
    megabytes = usage.ru_maxrss * 1024 / 1e6
    return _Run(seconds, usage.ru_utime + usage.ru_stime, megabytes, json.loads(totals)["packets"])


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(prefix="ibscope-benchmark-") as folder:
        scapy = _scapy_rate(Path(folder, "scapy.pcap"))
        print(f"\ngenerate -w; Scapy makes {scapy:,.0f} 64-byte WRITEs and ACKs a second\n")
        headings = "Seconds", "CPU seconds", "Packets/s", "Ratio to Scapy", "Of the healthy rate", "Peak MB"
        _row("Traffic", "Loss", *headings)
        _row(*["---"] * (2 + len(headings)))
        for name, (flags, loss) in _CASES.items():
            # The two take turns, so that a slow spell of the machine falls on both.
            rounds = [
                [
                    _generate(flags.split() + faults, Path(folder, "made.pcap"))
                    for faults in ([], _LOSSES[loss])
                ]
                for _ in range(_ROUNDS)
            ]
            healthy, lossy = (sorted(runs)[_ROUNDS // 2] for runs in zip(*rounds, strict=True))
            for labels, run in (((name, "None"), healthy), (("", loss), lossy)):
                times = f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}"
                rates = f"{run.rate:,.0f}", f"{run.rate / scapy:,.0f}×", f"{run.rate / healthy.rate:.0%}"
                _row(*labels, *times, *rates, f"{run.megabytes:.0f}")


if __name__ == "__main__":
    main()
