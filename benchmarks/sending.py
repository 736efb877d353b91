"""Measures sending against tcpreplay, as root: python benchmarks/sending.py [--scale 0.1] [SUITE...]

Everything goes over one veth pair, between two network namespaces that are made for the run.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ibscope.capture import constants
from ibscope.capture.reader import Reader

_IBSCOPE = [sys.executable, "-m", "ibscope"]
_NEAR, _FAR = (f"ibscope-bench-{os.getpid()}-{end}" for end in "ab")
_PORT = "bench0"
_MACS = ["--src-mac", "02:00:00:00:00:01", "--dst-mac", "02:00:00:00:00:02"]
_SMALL, _LARGE = 64, 4096
_RUNS = 3


class Run(NamedTuple):
    packets: int  # that the far port counted
    seconds: float  # the whole process
    sending_seconds: float  # by the program's own report
    megabytes: float


@contextlib.contextmanager
def _veth() -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        for name in (_NEAR, _FAR):
            subprocess.run(["ip", "netns", "add", name], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", name])
        pair = f"link add {_PORT} type veth peer name {_PORT} netns {_FAR}"
        subprocess.run(["ip", "-n", _NEAR, *pair.split()], check=True)
        for name in (_NEAR, _FAR):
            for setting in ("addrgenmode none", "mtu 9000 up"):  # no address, so the kernel stays silent
                subprocess.run(["ip", "-n", name, "link", "set", _PORT, *setting.split()], check=True)
        yield


def _arrived() -> int:
    [link] = json.loads(subprocess.check_output(["ip", "-n", _FAR, "-j", "-s", "link", "show", _PORT]))
    return link["stats64"]["rx"]["packets"]


def _run(command: list[str]) -> Run:
    before, started = _arrived(), time.perf_counter()
    inside = ["ip", "netns", "exec", _NEAR, *command]
    with subprocess.Popen(inside, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        output, errors = process.stdout.read(), process.stderr.read()  # a few lines each
        _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}\n{errors}")
    theirs = re.search(r"sent in ([\d.]+) seconds", output)
    sending = float(theirs[1]) if theirs else json.loads(output)["duration_ns"] / 1e9
    return Run(_arrived() - before, seconds, sending, usage.ru_maxrss * 1024 / 1e6)


def _generate(size: int, count: int) -> list[str]:
    return [*_IBSCOPE, "generate", *f"--op write --size {size} --mtu 4096 --count {count}".split(), *_MACS]


def _capture(folder: Path, size: int, count: int) -> str:
    path = folder / f"{size}-{count}.pcap"
    if not path.exists():
        subprocess.run([*_generate(size, count), "-w", path], check=True, capture_output=True)
    return str(path)


def _replay(path: str, *options: str) -> list[str]:
    return [*_IBSCOPE, "replay", path, "-i", _PORT, "--json", *options]


def _tcpreplay(path: str, *options: str) -> list[str]:
    return ["tcpreplay", "-i", _PORT, "--topspeed", "--preload-pcap", *options, path]


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _head(*cells: str) -> None:
    print()
    _row(*cells)
    _row(*["---"] * len(cells))


def topspeed(folder: Path, count: int) -> bool:
    """The first command of each group is the one to match. They take turns, to share any slow spell."""
    _head(
        "Traffic", "Command", "Packets", "Packets/s, sending", "Packets/s, whole process", "Against tcpreplay"
    )
    loops = ("--loop", str(max(count // 1000, 1)))
    short = _capture(folder, _SMALL, 1000)
    groups = {
        f"{size}-byte WRITEs": {
            "tcpreplay": _tcpreplay(_capture(folder, size, messages)),
            "replay": _replay(_capture(folder, size, messages), "--topspeed"),
            "generate -i": [*_generate(size, messages), "-i", _PORT, "--topspeed", "--json"],
        }
        for size, messages in ((_SMALL, count), (_LARGE, count // 4))
    }
    groups["A short capture, looped"] = {
        "tcpreplay": _tcpreplay(short, *loops),
        "replay, advancing PSNs": _replay(short, "--topspeed", *loops),
    }
    met = True
    for traffic, commands in groups.items():
        rounds = [[_run(command) for command in commands.values()] for _ in range(_RUNS)]
        rates = [
            (
                runs[0].packets,
                statistics.median(run.packets / run.sending_seconds for run in runs),
                statistics.median(run.packets / run.seconds for run in runs),
            )
            for runs in zip(*rounds, strict=True)
        ]
        for name, (packets, sending, whole) in zip(commands, rates, strict=True):
            ratios = sending / rates[0][1], whole / rates[0][2]
            met &= min(ratios) >= 1
            _row(
                traffic,
                name,
                f"{packets:,}",
                f"{sending:,.0f}",
                f"{whole:,.0f}",
                "{:.2f}×, {:.2f}×".format(*ratios),
            )
    return met


def _received(folder: Path, command: list[str], packets: int) -> tuple[float, float]:
    """Packets and bits a second, by the far end's timestamps."""
    path = folder / "received.pcap"
    options = f"-i {_PORT} -Z root -Q in -s 16 -B 262144 --time-stamp-precision nano -c {packets}"
    listen = ["ip", "netns", "exec", _FAR, "tcpdump", *options.split(), "-w", path]
    with subprocess.Popen(listen, stderr=subprocess.PIPE) as tcpdump:
        try:
            tcpdump.stderr.readline()
            _run(command)
            tcpdump.wait(10)
        except subprocess.TimeoutExpired:
            sys.exit("tcpdump missed packets, so the rate cannot be measured")
        finally:
            tcpdump.kill()
    with Reader(path) as reader:
        tables = [records.table for records in reader]
    seconds = (tables[-1][-1, constants.TIME] - tables[0][0, constants.TIME]) / 1e9
    octets = sum(table[:, constants.LENGTH].sum() for table in tables) - tables[-1][-1, constants.LENGTH]
    return (packets - 1) / seconds, 8 * octets / seconds


def paced(folder: Path, count: int) -> bool:
    """Two seconds at each rate, up to half of tcpreplay's top speed."""
    short = _capture(folder, _SMALL, 1000)
    top = _run(_tcpreplay(short, "--loop", str(max(count // 2000, 1))))
    half = round(top.packets / top.sending_seconds / 2)
    _head("Command", "Asked", "Received", "Error")
    commands = {
        "replay": _replay(short, "--forever"),
        "generate -i": [*_generate(_SMALL, 4 * half), "-i", _PORT, "--json"],
    }
    met = True
    for name, command in commands.items():
        for option, asked, packets in (
            *(("--pps", pps, 2 * pps) for pps in (100, 10_000, half)),
            ("--rate", half * 500, half),
        ):
            pps, bits = _received(folder, [*command, option, str(asked), "--limit", str(packets)], packets)
            got = pps if option == "--pps" else bits
            met &= abs(got / asked - 1) <= 0.01
            _row(name, f"{option} {asked}", f"{got:,.1f}", f"{got / asked - 1:+.3%}")
    return met


def memory(folder: Path, count: int) -> bool:
    _head("Command", f"MB at {count // 4:,} WRITEs", f"MB at {count:,}")
    short = _capture(folder, _SMALL, 1000)
    commands = {
        "replay": lambda count: _replay(_capture(folder, _SMALL, count), "--topspeed"),
        "replay --loop 2": lambda count: _replay(
            _capture(folder, _SMALL, count), "--topspeed", "--loop", "2"
        ),
        "replay --forever": lambda count: _replay(short, "--topspeed", "--forever", "--limit", str(count)),
        "generate -i": lambda count: [*_generate(_SMALL, count), "-i", _PORT, "--topspeed", "--json"],
    }
    met = True
    for name, command in commands.items():
        few, many = (_run(command(each)).megabytes for each in (count // 4, count))
        met &= many <= 1.2 * few
        _row(name, f"{few:.0f}", f"{many:.0f}")
    return met


def main() -> None:
    suites = {suite.__name__: suite for suite in (topspeed, paced, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("--scale", type=float, default=1, help="1 is two million small packets")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"no suite is named {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder, _veth():
        count = round(2_000_000 * arguments.scale)
        missed = [name for name in arguments.suites or suites if not suites[name](Path(folder), count)]
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
