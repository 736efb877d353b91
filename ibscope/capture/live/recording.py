"""Writes what a live source gives, and counts it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, cast

import numpy as np

from ibscope.capture.constants import CAPTURED, LENGTH
from ibscope.capture.live.stream import Live
from ibscope.capture.reader import Reader, Records
from ibscope.capture.series import Series
from ibscope.errors import CaptureError, IbscopeError


@dataclass(frozen=True)
class Recorded:
    packets: int
    bytes: int  # on the wire
    duration_ns: int
    filtered_out: int
    dropped: int | None  # for want of room in the buffer; None if nothing counts them
    dropped_by_interface: int | None
    files: tuple[str, ...]


def _chunks(live: Live) -> Iterator[Records]:
    """Yield the source's records, ending quietly at bad bytes so that the packets before them are kept."""
    try:
        with Reader(cast(BinaryIO, live)) as reader:
            for records in reader:
                yield replace(
                    records, interfaces=tuple(each._replace(name=live.name) for each in records.interfaces)
                )
    except CaptureError as error:
        live.failure = live.failure or str(error)


def record(
    live: Live, output: Series, count: int | None = None, select: Callable[[Records], Records] | None = None
) -> Recorded:
    """Write packets until the stream ends, the output is full or `count` are written.

    `select` filters each chunk, in order.
    """
    failures: list[Exception] = []

    def keep_time() -> None:
        try:
            output.keep_time()
        except (IbscopeError, OSError) as error:  # Raised here, it would pass for a fault of the source.
            failures.append(error)
        if failures or output.is_full:
            live.stop()

    live.on_waiting = keep_time
    packets = size = filtered_out = 0
    start_ns, earlier_ns = time.time_ns(), live.elapsed_ns
    for records in _chunks(live):
        if failures:
            break
        kept = select(records).as_stored() if select else records
        filtered_out += len(records) - len(kept)
        table = kept.table if count is None else kept.table[: count - packets]
        np.minimum(table[:, CAPTURED], live.options.snaplen, out=table[:, CAPTURED])
        table = table[: output.add(replace(kept, table=table))]
        packets += len(table)
        size += int(table[:, LENGTH].sum())
        if packets == count or output.is_full:
            break
    live.stop()
    if failures:
        raise failures[0]
    dropped, by_interface = live.drops()
    if dropped or by_interface or not filtered_out:  # A count of 0 would say that the file has every packet.
        is_whole = packets != count and not (live.failure or output.is_full)
        span = start_ns, start_ns + live.elapsed_ns - earlier_ns
        output.add_drops(by_interface, dropped, span if is_whole else None)
    return Recorded(packets, size, live.elapsed_ns, filtered_out, dropped, by_interface, tuple(output.names))
