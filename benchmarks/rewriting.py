"""Measures rewrite against tcprewrite, whole process: python benchmarks/rewriting.py [--scale 0.1]

tcprewrite does less: it repairs no ICRC, so a receiver would drop the RoCE packets that it readdresses.
"""

import argparse
import tempfile
from pathlib import Path

from harness import IBSCOPE, make, medians, row, table

_CAPTURES = {"snapped": 2_000_000, "whole": 100_000, "iwarp": 200_000}
_JOBS = {
    "--map-ip 192.0.2.0/24=10.0.0.0/24": "--pnat=192.0.2.0/24:10.0.0.0/24",
    "--vlan 100": "--enet-vlan=add --enet-vlan-tag=100 --enet-vlan-pri=0 --enet-vlan-cfi=0",
    "--anonymize": None,
    "--to ib": None,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    table("rewrite", "Capture", "Options", "Seconds", "Packets/s", "Peak MB", "tcprewrite's seconds")
    with tempfile.TemporaryDirectory() as folder:
        output = str(Path(folder, "out.pcap"))
        for kind, packets in _CAPTURES.items():
            packets = int(packets * arguments.scale)
            source = make(Path(folder), kind, packets)
            for options, theirs in _JOBS.items():
                if kind == "iwarp" and options.startswith("--to"):
                    continue
                commands = [[*IBSCOPE, "rewrite", source, "-w", output, *options.split()]]
                if theirs:
                    commands.append(["tcprewrite", "-i", source, "-o", output, *theirs.split()])
                ours, *other = medians(commands, arguments.runs)
                costs = f"{ours.seconds:.2f}", f"{packets / ours.seconds:,.0f}", f"{ours.megabytes:.0f}"
                peer = f"{other[0].seconds:.2f}" if other else ""
                row(f"{kind}, {packets:,}", f"`{options.split('=')[0]}`", *costs, peer)


if __name__ == "__main__":
    main()
