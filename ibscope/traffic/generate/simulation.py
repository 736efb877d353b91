"""Runs endpoints against each other in simulated time. Connections do not affect one another."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.frames import Frame, Frames, gathered
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.generate.assembly import Side
from ibscope.traffic.generate.link import Passage

# A frame at the capture point: its time, its sender (twice the connection's index, plus 1 if it is the
# responder), a serial number and its bytes.
Seen = tuple[int, int, int, bytes]
_ROWS, _BYTES = 1024, 1 << 20


def converse(index: int, sides: Sequence[Side], patience: int = NEVER) -> Iterator[Seen]:
    """Yield one connection's captured frames. It gives up after `patience` steps that capture nothing."""
    seen: list[Seen] = []
    arriving: list[Seen] = []
    serials = count()

    def schedule(role: int, passing: list[Passage], arrivals: list[Passage]) -> None:
        for passage in passing:
            heapq.heappush(seen, (passage.time, 2 * index + role, next(serials), passage.frame))
        for passage in arrivals:
            heapq.heappush(arriving, (passage.time, 1 - role, next(serials), passage.frame))

    (requester, forth), (responder, back) = sides
    due, now, unseen = [requester.deadline(), responder.deadline()], 0, 0
    while True:
        now = max(now, min(*due, forth.deadline(), back.deadline(), arriving[0][0] if arriving else NEVER))
        while seen and seen[0][0] <= now:
            unseen = 0
            yield heapq.heappop(seen)
        unseen = 0 if seen else unseen + 1
        if now >= NEVER or unseen > patience:
            return
        while arriving and arriving[0][0] <= now:
            _, role, _, frame = heapq.heappop(arriving)
            sides[role].end.receive(frame, now)
            due[role] = sides[role].end.deadline()
        for role, (end, lane) in enumerate(sides):
            if due[role] <= now:
                for out in end.transmit(now):
                    if now < sides[1 - role].lane.receiver_died:
                        schedule(role, *lane.carry(out, now))
                due[role] = end.deadline()
            if lane.deadline() <= now:
                schedule(role, *lane.release(now))


def batches(conversations: Iterable[Iterator[Seen]], links: NDArray[np.int64]) -> Iterator[Frames]:
    """Merge connections into batches, ordered by time and then by the sender in the INTERFACE column."""

    def batch(frames: list[Frame]) -> Frames:
        made = gathered(frames, 0)
        made.table[:, record.LINK] = links[made.table[:, record.INTERFACE] >> 1]
        return made

    frames: list[Frame] = []
    size = 0
    for time, sender, _, data in heapq.merge(*conversations):
        frames.append(Frame(data, time, len(data), sender))
        size += len(data)
        if len(frames) == _ROWS or size >= _BYTES:
            yield batch(frames)
            frames, size = [], 0
    if frames:
        yield batch(frames)


def merged(one: Iterator[Frames], other: Iterator[Frames]) -> Iterator[Frames]:
    """Merge two sources of batches, each of which is ordered by time and then by sender."""
    sources, heads = (one, other), [next(one, None), next(other, None)]
    while heads[0] and heads[1]:
        pair = heads[0], heads[1]
        time, sender = min(
            (int(each.table[-1, record.TIME]), int(each.table[-1, record.INTERFACE])) for each in pair
        )
        parts = []
        for at, (data, table) in enumerate(pair):
            times = table[:, record.TIME]
            taken = int(
                np.count_nonzero((times < time) | ((times == time) & (table[:, record.INTERFACE] <= sender)))
            )
            parts += [Frames(data, table[:taken])] * (taken > 0)
            heads[at] = Frames(data, table[taken:]) if taken < len(table) else next(sources[at], None)
        yield _interleaved(*parts) if len(parts) == 2 else parts[0]
    for head, source in zip(heads, sources, strict=True):
        if head:
            yield head
            yield from source


def _interleaved(one: Frames, other: Frames) -> Frames:
    data, tables = bytearray(), []
    for part in (one, other):
        table = part.table.copy()
        start, stop = table[0, record.START], table[-1, record.START] + table[-1, record.CAPTURED]
        table[:, record.START] += len(data) - start
        data += memoryview(part.data)[start:stop]
        tables.append(table)
    table = np.concatenate(tables)
    return Frames(data, table[np.lexsort((table[:, record.INTERFACE], table[:, record.TIME]))])
