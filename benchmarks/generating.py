"""Measures `generate -w` against Scapy: python benchmarks/generating.py [--scale 0.1]"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import IBSCOPE, Cost, measure, row, table

_ROUNDS = 3
_RANDOM = ["--fault", "drop probability=0.001"]
_BOTH_WAYS = [*_RANDOM, "--fault", "drop probability=0.001 on=response"]
_PERIODIC = ["--fault", "drop every=1000", "--fault", "drop every=1000 on=response"]
_LOSSES = {"0.1% of requests": _RANDOM, "0.1% both ways": _BOTH_WAYS, "Every 1,000th both ways": _PERIODIC}
_CASES = {  # the flags, the messages on each QP, and the loss that the healthy run is compared with
    "RoCE v2, 64-byte WRITEs": ("--size 64", 1_500_000, "0.1% of requests"),
    "The same on 1,000 QPs": ("--size 64 --qps 1000", 1000, "0.1% both ways"),
    "64 KiB SENDs on 8 QPs": ("--op send --size 64KiB --qps 8", 500, "Every 1,000th both ways"),
    "64 KiB READs on 8 QPs": ("--op read --size 64KiB --qps 8", 500, "0.1% both ways"),
    "iWARP, 64-byte WRITEs": ("--carrier iwarp --size 64", 250_000, "0.1% both ways"),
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
    cost: Cost
    packets: int

    @property
    def rate(self) -> float:
        return self.packets / self.cost.seconds


def _scapy_rate(path: Path) -> float:
    return float(subprocess.run([sys.executable, "-c", _SCAPY, path], capture_output=True, check=True).stdout)


def _generate(flags: list[str], path: Path) -> _Run:
    with tempfile.TemporaryFile() as totals:
        cost = measure([*IBSCOPE, "generate", *flags, "-w", str(path), "--json"], stdout=totals)
        path.unlink()
        totals.seek(0)
        return _Run(cost, json.load(totals)["packets"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the message counts")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory(prefix="ibscope-benchmark-") as folder:
        path, scapy = Path(folder, "made.pcap"), _scapy_rate(Path(folder, "scapy.pcap"))
        title = f"generate -w; Scapy makes {scapy:,.0f} 64-byte WRITEs and ACKs a second"
        headings = "Seconds", "CPU seconds", "Peak MB", "Packets/s", "Ratio to Scapy", "Of the healthy rate"
        table(title, "Traffic", "Loss", *headings)
        for name, (options, messages, loss) in _CASES.items():
            flags = [*options.split(), "--count", str(max(int(messages * scale), 1))]
            # The two take turns, so that a slow spell of the machine falls on both.
            rounds = [
                (_generate(flags, path), _generate(flags + _LOSSES[loss], path)) for _ in range(_ROUNDS)
            ]
            healthy, lossy = (sorted(runs)[_ROUNDS // 2] for runs in zip(*rounds, strict=True))
            for labels, run in (((name, "None"), healthy), (("", loss), lossy)):
                seconds, cpu_seconds, megabytes = run.cost
                rates = f"{run.rate:,.0f}", f"{run.rate / scapy:,.0f}×", f"{run.rate / healthy.rate:.0%}"
                row(*labels, f"{seconds:.2f}", f"{cpu_seconds:.2f}", f"{megabytes:.0f}", *rates)


if __name__ == "__main__":
    main()
