"""The hot loops that read pause frames, and follow the pauses of each port at each possible link speed."""

from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from ibscope.analysis.performance import constants as gauge
    from ibscope.analysis.performance.records import PauseRun, pauserun_at
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Ints, Longs, WritableBytes, be16, be32, bytes_of, i64, ints_of, longs_of


def read_requests(batch: Any, room: i64) -> tuple[Any, int]:
    """Return the port, frame, time and quanta of each request to pause, and the first PFC frame or 0.

    A port is a number with the priority above the MAC_BITS of the sender. `room` is a guess at how many
    requests there are, since a PFC frame has one for each priority that it addresses.
    """
    data: Bytes = bytes_of(batch.data)
    spans: Ints = ints_of(batch.spans)
    facts: Ints = ints_of(batch.facts)
    frames: Longs = longs_of(batch.numbers)
    frame_times = np.ascontiguousarray(batch.times)
    times: Longs = longs_of(frame_times)
    span_count: i64 = len(batch.spans)
    requests = np.empty((room, gauge.REQUEST_WIDTH), np.int64)
    cells: Longs = longs_of(requests)
    count: i64 = 0
    first_pfc: i64 = 0
    index: i64
    with cython.nogil:
        for index in range(span_count):
            span: i64 = index * slot.SPAN_WIDTH
            start: i64 = spans[span + slot.START]
            row: i64 = spans[span + slot.ROW]
            if spans[span + slot.KIND] == kind.PAUSE and start + 4 <= spans[span + slot.LIMIT]:
                priority: i64 = gauge.ALL_PRIORITIES
                enabled: i64 = 1
                quanta_at: i64 = start + 2
            elif spans[span + slot.KIND] == kind.PFC and start + 20 <= spans[span + slot.LIMIT]:
                priority, enabled, quanta_at = 0, data[start + 3], start + 4
                first_pfc = first_pfc or frames[row]
            else:
                continue
            mac: i64 = 0
            if facts[row * slot.FACT_WIDTH + slot.ADDRESS] == slot.MAC:  # it may be in a cooked header
                source: i64 = facts[row * slot.FACT_WIDTH + slot.SOURCE]
                mac = be16(data, source) << 32 | be32(data, source + 2)
            while enabled:
                if enabled & 1 and count < room:
                    cell: i64 = count * gauge.REQUEST_WIDTH
                    cells[cell + gauge.PORT] = priority << gauge.MAC_BITS | mac
                    cells[cell + gauge.FRAME], cells[cell + gauge.TIME] = frames[row], times[row]
                    cells[cell + gauge.QUANTA] = be16(data, quanta_at)
                count += enabled & 1
                priority, enabled, quanta_at = priority + 1, enabled >> 1, quanta_at + 2
    return (requests[:count], first_pfc) if count <= room else read_requests(batch, count)


def places_among(requests: Any, ports: Any) -> Any:
    """Return the index of each request's port among the sorted `ports`, or -1."""
    places = np.empty(len(requests), np.int32)
    result: Ints = ints_of(places)
    cells: Longs = longs_of(requests)
    known: Longs = longs_of(ports)
    port_count: i64 = len(ports)
    count: i64 = len(requests)
    index: i64
    with cython.nogil:
        for index in range(count):
            port: i64 = cells[index * gauge.REQUEST_WIDTH + gauge.PORT]
            low: i64 = 0
            size: i64 = port_count
            while size > 1:  # A binary search without a branch, since ports take turns at random.
                low += (size >> 1) * (known[low + (size >> 1)] <= port)
                size -= size >> 1
            result[index] = low if size and known[low] == port else -1
    return places


def advance(runs: Any, requests: Any, places: Any, durations: Any, history: Any) -> None:
    """Apply the requests to `runs`, which has a row for each place and a column for each speed.

    `durations` has a row for each number of quanta. Unless `history` is None, it gets for each request
    and speed the pause's end, and the time and frame at which its run began.
    """
    table: WritableBytes = bytes_of(runs)
    cells: Longs = longs_of(requests)
    rows: Ints = ints_of(places)
    lasts: Longs = longs_of(durations)
    keeps_history: i64 = history is not None
    kept: Longs = longs_of(history if keeps_history else durations)
    speeds: i64 = runs.shape[1]
    count: i64 = len(requests)
    index: i64
    speed: i64
    with cython.nogil:
        for index in range(count):
            place: i64 = rows[index]
            if place < 0:
                continue
            frame: i64 = cells[index * gauge.REQUEST_WIDTH + gauge.FRAME]
            time: i64 = cells[index * gauge.REQUEST_WIDTH + gauge.TIME]
            quanta: i64 = cells[index * gauge.REQUEST_WIDTH + gauge.QUANTA]
            for speed in range(speeds):
                run: PauseRun = pauserun_at(table, place * speeds + speed)
                _renew(run, frame, time, lasts[quanta * speeds + speed])
                run.pauses += quanta != 0
                if keeps_history:
                    at: i64 = 3 * (index * speeds + speed)
                    kept[at], kept[at + 1], kept[at + 2] = run.end, run.start, run.first_frame


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _renew(run: PauseRun, frame: i64, time: i64, duration: i64) -> cython.void:
    run.earlier_ns += max(min(run.end, time) - run.last_time, 0)
    if time > run.end or run.end == run.last_time:
        run.start, run.first_frame, run.frames = time, frame, 0
    run.frames += 1
    run.last_time, run.last_frame, run.end = time, frame, time + duration
    # A run counts up to its last renewal, because the next frame may cut the rest short.
    if time - run.start > run.longest_ns:
        run.longest_ns, run.longest_frames = time - run.start, run.frames
        run.longest_first_frame, run.longest_last_frame = run.first_frame, frame
