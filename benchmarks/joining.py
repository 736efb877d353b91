"""Joining two captures against one diagnose, whole process: python benchmarks/joining.py [PACKETS]

The first capture is `lossy` of captures.py. The second is what a point further on would have: without the
packets that were lost after the first, and with a clock that is an hour ahead and 50 ppm fast. It is 100 ns
away, which keeps its packets in order.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from harness import IBSCOPE, make, medians, row, table

_DELAY_NS, _OFFSET_NS, _DRIFT = 100, 3600 * 10**9, 50e-6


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


def main(packets: int) -> None:
    headings = "`diagnose A`", "`diagnose A B`", "Ratio", "CPU ratio", "Peak MB", "Loss found"
    table("Joining", "Packets at each point", *headings)
    diagnose = [*IBSCOPE, "diagnose", "--json"]
    for count in (packets // 5, packets):
        with tempfile.TemporaryDirectory() as folder:
            files = [make(Path(folder), "lossy", count, "near.pcap"), f"{folder}/far.pcap"]
            # In a process of its own, since children inherit this one's peak memory.
            removed = int(subprocess.check_output([sys.executable, __file__, *files]))
            alone, joined = medians([[*diagnose, files[0]], [*diagnose, *files]])
            segments = json.loads(subprocess.check_output([*diagnose, *files]))["segments"]
        row(
            f"{count:,}",
            f"{alone.seconds:.2f} s",
            f"{joined.seconds:.2f} s",
            f"{joined.seconds / alone.seconds:.1f}×",
            f"{joined.cpu_seconds / alone.cpu_seconds:.1f}×",
            f"{joined.megabytes:.0f}",
            f"{sum(each['lost'] for each in segments):,} of {removed:,}",
        )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(_write_downstream(*sys.argv[1:]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
