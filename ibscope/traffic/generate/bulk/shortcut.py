"""Chooses the connections that the models can make, and runs them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.capture.reader import keep_freed_memory
from ibscope.native import scratch_bytes
from ibscope.traffic.endpoints import NEVER, cm
from ibscope.traffic.generate.assembly import Assembly
from ibscope.traffic.generate.bulk import constants, ib, iwarp, loop
from ibscope.traffic.generate.bulk.ends import End, Workload
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import numbers as n

_OPERATIONS = frozenset(constants.OPERATIONS)
_ROWS, _BYTES = 8192, 1 << 20


def can_serve(connection: Connection) -> bool:
    """Say whether the models can make a connection: plain verbs, and nothing worse than lost frames."""
    flow = connection.flow
    if flow.protocol or flow.carrier == "ipoib" or not _OPERATIONS.issuperset(flow.op):
        return False
    if any(connection.pauses) or flow.receives or flow.ecn == n.ECN_CE:
        return False
    # CM is simulated apart from the data, so its handshake must go through at once.
    if flow.cm and 2 * connection.delay >= cm.TIMEOUT_NS:
        return False
    return all(
        fault.kind == "drop" and not (flow.cm and fault.on.startswith("setup"))
        for _, fault in connection.faults
    )


class Bulk:
    def __init__(self, connections: Sequence[Connection], hits: Counter[int]) -> None:
        self._connections = connections
        self._hits = hits
        flows = {each.flow_index: each for each in connections}
        self._workloads = {index: Workload(each.flow, each.seed) for index, each in flows.items()}

    def _conversation(
        self, connection: Connection, hits: Counter[int], on_done: Callable[[int], None] | None
    ) -> loop.Conversation:
        assembly, ends = Assembly(connection, hits), list[End]()
        for role in (0, 1):
            shared = connection, role, self._workloads[connection.flow_index], assembly.watching(role, False)
            if connection.flow.carrier == "iwarp":
                ends.append(iwarp.IwarpEnd(*shared, assembly.tcp_settings(role), assembly.mpa_options(role)))
            else:
                ends.append(ib.Responder(*shared) if role else ib.Requester(*shared))
        ends[0].on_done = on_done
        return loop.Conversation(connection, *ends)

    def end_time(self, connection: Connection) -> int:
        """Return the time when a connection's requester is done, or NEVER if it gives up."""
        times = [NEVER]
        self._conversation(connection, Counter(), times.append).run_dry()
        return times[-1]

    def batches(self, on_end: Callable[[Connection, int], None]) -> Iterator[Frames]:
        """Yield the frames. `on_end` hears when a requester with CM is done, before any later frame."""
        conversations = [
            self._conversation(each, self._hits, partial(on_end, each) if each.flow.cm else None)
            for each in self._connections
        ]
        heap = np.zeros((len(conversations), 2), np.int64)
        heap[:, 1] = range(len(heap))
        keep_freed_memory()
        while len(heap):
            data, table = scratch_bytes(_BYTES), np.empty((_ROWS, record.WIDTH), np.int64)
            count, left = loop.fill(data, table, heap, conversations)
            heap = heap[:left]
            if count:
                yield Frames(data, table[:count])
