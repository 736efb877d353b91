"""Joining two captures against one diagnose, whole process: python benchmarks/joining.py [PACKETS]

The first capture is `lossy` of captures.py. The second is what a point further on would have: without the
packets that were lost after the first, 5 µs away, and with a clock that is an hour ahead and 50 ppm fast.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

_IBSCOPE = [sys.executable, "-m", "ibscope", "diagnose", "--json"]
_RUNS = 5
_DELAY_NS, _OFFSET_NS, _DRIFT = 5000, 3600 * 10**9, 50e-6


def _write_downstream(source: str, target: str) -> int:
    """Returns how many packets it lacks."""
    import numpy as np

    import ibscope
    from ibscope.capture import constants as record
    from ibscope.capture.reader import Reader
    from ibscope.capture.writer import open_writer

    qps, psns, syndromes = ibscope.open(source).columns(["qp", "psn", "aeth.syndrome"]).values()
    keys, is_answer = qps.data >> 1 << 24 | psns.data, ~syndromes.mask
    named = np.flatnonzero(np.isin(keys, keys[syndromes.filled(0) == 0x60]) & ~is_answer)
    _, firsts, counts = np.unique(keys[named], return_index=True, return_counts=True)
    is_kept = np.ones(len(keys), bool)
    is_kept[named[firsts[counts > 1]]] = False
    with Reader(source) as reader, open_writer(target) as writer:
        for records in reader:
            rows = records.place.first_number - 1 + np.arange(len(records))
            times = records.table[:, record.TIME]
            times += ((times - records.place.origin_ns) * _DRIFT).astype(np.int64) + _OFFSET_NS
            times += np.where(is_answer[rows], -_DELAY_NS, _DELAY_NS)
            writer.add_records(replace(records, table=records.table[is_kept[rows]]))
    return int((~is_kept).sum())


def _measure(files: list[str], output: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and megabytes."""
    started = time.perf_counter()
    with output.open("wb") as stdout:
        process = subprocess.Popen([*_IBSCOPE, *files], stdout=stdout)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit("diagnose failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(packets: int) -> None:
    print(
        "| Packets at each point | `diagnose A` | `diagnose A B` | Ratio | CPU ratio | Peak memory | Loss"
        " found |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for count in (packets // 5, packets):
        with tempfile.TemporaryDirectory() as folder:
            files, output = [f"{folder}/near.pcap", f"{folder}/far.pcap"], Path(folder, "out.json")
            with open(files[0], "wb") as stdout:
                make = [sys.executable, str(Path(__file__).with_name("captures.py")), "lossy", str(count)]
                subprocess.run(make, stdout=stdout, check=True)
            # In a process of its own, since children inherit this one's peak memory.
            removed = int(subprocess.check_output([sys.executable, __file__, *files]))
            runs = [(_measure(files[:1], output), _measure(files, output)) for _ in range(_RUNS)]
            alone, joined = (
                [*map(statistics.median, zip(*each, strict=True))] for each in zip(*runs, strict=True)
            )
            lost = sum(each["lost"] for each in json.loads(output.read_text())["segments"])
        print(
            f"| {count:,} | {alone[0]:.2f} s | {joined[0]:.2f} s | {joined[0] / alone[0]:.1f}× |"
            f" {joined[1] / alone[1]:.1f}× | {joined[2]:.0f} MB | {lost:,} of {removed:,} |"
        )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(_write_downstream(*sys.argv[1:]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
