"""Sets `measure` against `replay --topspeed`, as root: python benchmarks/measuring.py [--scale 0.5]

Both send over one veth pair, in a network namespace that is made for the run. `measure` should send and
count at least half as many packets a second as `replay` only sends, in memory that does not grow.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

_IBSCOPE = [sys.executable, "-m", "ibscope"]
_WIRING = (
    "ip link add name near type veth peer name far; for port in near far; do "
    "ip link set dev $port addrgenmode none; ip link set dev $port mtu 9000 up; done"
)
_RUNS = 3
_LOOP = 500  # So few packets stay in memory, where replay is fastest.


def _run(*words: object) -> tuple[dict, float]:
    """Return a command's JSON, and its peak memory in MB."""
    command = [
        "unshare",
        "--net",
        "sh",
        "-ec",
        f'{_WIRING}; exec "$@"',
        "sh",
        *_IBSCOPE,
        *map(str, words),
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return json.loads(output), usage.ru_maxrss * 1024 / 1e6


def _measure(size: int, count: int) -> tuple[float, float]:
    """Return the packets that were counted a second, and the peak memory."""
    keys = ("--set", f"size={size}", "--set", "mtu=4096", "--set", f"count={count}")
    result, megabytes = _run("measure", "-i", "near", "-i", "far", "--rate", "800G", *keys)
    [trial] = result["trials"]
    if trial["flows"][0]["lost"]:
        sys.exit("measure blamed a bare cable for loss")
    return trial["flows"][0]["received"] * 1e9 / trial["duration_ns"], megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is two million small packets")
    most, met = round(2_000_000 * parser.parse_args().scale), True
    print("| WRITEs | replay, packets/s | measure, packets/s | Ratio | MB | MB at 4 times the packets |")
    print("| --- " * 6 + "|")
    for size, count in ((64, most), (1024, most // 2), (4096, most // 4)):
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "writes.pcap")
            _run("generate", "--size", size, "--mtu", 4096, "--count", _LOOP, "--side", "a", "-w", path)
            replay = ("replay", path, "-i", "near", "--topspeed", "--loop", max(count // _LOOP, 1))
            rounds = [(_run(*replay)[0]["pps"], *_measure(size, count)) for _ in range(_RUNS)]
        theirs, ours, few = map(statistics.median, zip(*rounds, strict=True))
        _, many = _measure(size, 4 * count)
        met &= ours >= theirs / 2 and many <= 1.2 * few
        print(
            f"| {size} bytes | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} | {few:.0f} | {many:.0f} |"
        )
    if not met:
        sys.exit("missed the target")


if __name__ == "__main__":
    main()
