"""Measures how `fleet` scales with workers and with files: python benchmarks/fleet.py

docs/reference/performance.md holds the results.
"""

import ipaddress
import os
import statistics
import tempfile
from pathlib import Path

from harness import IBSCOPE, medians, row, table
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.scenario.drafts import Draft

_FILES = (100, 250, 500, 1000)
_PEERS = 4  # that each host sends to, and as many that it hears from
_LARGE_FILES, _LARGE_PACKETS = 10, 500_000
_HOSTS, _CORES = 10_000, (2, 64, 1024)
_RUNS = 3


def _write(path: Path, host: int, messages: int) -> None:
    """A host's capture. The two ends of a connection agree on its QPs and PSNs, so merging has work to do."""
    pairs = [(host + shift, host + shift + step) for step in range(1, _PEERS + 1) for shift in (0, -step)]
    flows = [
        {"src": _address(source), "dst": _address(destination), "size": 64, "count": messages, "psn": 0}
        | {"src_qp": 0x100 + destination - source, "dst_qp": 0x200 + destination - source}
        for source, destination in pairs
    ]
    Generator(load_scenario(Draft({"flow": flows}))).write(path)


def _address(host: int) -> str:
    return str(ipaddress.ip_address("10.0.0.10") + host)


def _fleet(paths: list[Path], workers: int, *cache: str) -> list[str]:
    return [
        *IBSCOPE,
        "fleet",
        *map(str, paths),
        "--json",
        "--workers",
        str(workers),
        *(cache or ["--no-cache"]),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        small = [Path(name, f"small-{host}.pcap") for host in range(_FILES[-1])]
        large = [Path(name, f"large-{host}.pcap") for host in range(_LARGE_FILES)]
        for paths, messages in ((small, 4), (large, _LARGE_PACKETS // (4 * _PEERS))):
            for host, path in enumerate(paths):
                _write(path, host, messages)
        os.sync()
        again = _fleet(small, 2, "--cache", f"{name}/cache")
        medians([again], 1)
        commands = [_fleet(small[:count], 2) for count in _FILES]
        # On a large capture a worker has threads, so one alone already uses some of the second core.
        confined = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *_fleet(large, 1)]
        commands += [_fleet(small, 1), _fleet(large, 1), confined, _fleet(large, 2), again]
        *by_files, small_alone, large_alone, large_confined, large_shared, rerun = medians(commands, _RUNS)

    table("Workers", "Captures", "Seconds with one", "With two", "Ratio")
    for title, one, two in (
        (f"{_FILES[-1]:,} of {16 * _PEERS} packets", small_alone, by_files[-1]),
        (f"{_LARGE_FILES} of {_LARGE_PACKETS:,} packets", large_alone, large_shared),
        ("The same, with the one held to one core", large_confined, large_shared),
    ):
        row(title, f"{one.seconds:.2f}", f"{two.seconds:.2f}", f"{one.seconds / two.seconds:.2f}×")

    slope, start = statistics.linear_regression(_FILES, [cost.seconds for cost in by_files])
    table(
        f"Files, on two workers: {start:.2f} s + {1000 * slope:.2f} ms each",
        "Captures",
        "Seconds",
        "Off that line",
        "Peak MB",
    )
    for count, cost in zip(_FILES, by_files, strict=True):
        row(
            f"{count:,}",
            f"{cost.seconds:.2f}",
            f"{cost.seconds / (start + slope * count) - 1:+.1%}",
            f"{cost.megabytes:.0f}",
        )
    row(f"{_FILES[-1]:,} again, from the cache", f"{rerun.seconds:.2f}", "", f"{rerun.megabytes:.0f}")

    # A rerun does only what no worker can share: listing, merging, judging and printing.
    serial = rerun.seconds * _HOSTS / _FILES[-1]
    table(
        f"Extrapolated to {_HOSTS:,} hosts, of which {serial:.0f} s on one core",
        "Packets in each capture",
        *(f"Seconds on {cores:,} cores" for cores in _CORES),
    )
    per_file = 2 * slope
    per_packet = (2 * (large_shared.seconds - start) / _LARGE_FILES - per_file) / _LARGE_PACKETS
    for packets in (16 * _PEERS, _LARGE_PACKETS, 10 * _LARGE_PACKETS):
        work = _HOSTS * (per_file + per_packet * packets)
        row(f"{packets:,}", *(f"{serial + work / cores:,.0f}" for cores in _CORES))


if __name__ == "__main__":
    main()
