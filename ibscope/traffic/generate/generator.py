"""Makes a scenario's frames, for a file or for ports."""

import heapq
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.capture.writer import open_writer
from ibscope.errors import ScenarioError
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.endpoints.packets import packet_count
from ibscope.traffic.generate import simulation
from ibscope.traffic.generate.assembly import Assembly
from ibscope.traffic.generate.bulk.shortcut import Bulk, can_serve
from ibscope.traffic.generate.sniffer import sniffed
from ibscope.traffic.scenario.plan import Connection, Neighbours, Planner
from ibscope.traffic.scenario.schema import Flow, Scenario, Sniffer
from ibscope.traffic.sending.pace import Pace
from ibscope.traffic.sending.schedule import Schedule

EPOCH_NS = 1_700_000_000 * 10**9  # fixed, so that the same seed gives the same file
_MOST_EMPTY_BATCHES = 64
_LONG_PACKETS = 1000


@dataclass
class Written:
    packets: int = 0
    bytes: int = 0
    duration_ns: int = 0


class Generator:
    def __init__(
        self,
        scenario: Scenario,
        neighbours: Neighbours | None = None,
        *,
        bare_ip: bool = False,
        bulk: bool = True,
    ) -> None:
        """`bare_ip` gives only the IP packets of IPoIB flows. `bulk=False` turns the shortcut off."""
        self.scenario = scenario
        self.connections = Planner(scenario, neighbours).connections()
        self._uses_bulk = bulk
        self._hits: Counter[int] = Counter()
        self.is_finished = False
        for connection in self.connections if bare_ip else ():
            connection.link = record.LINK_RAW

    def batches(self) -> Iterator[Frames]:
        """Yield the frames that pass the capture point.

        The INTERFACE column holds the side that sent each.
        """
        sides = np.array([connection.sides for connection in self.connections]).reshape(-1)
        self._hits.clear()
        for data, table in self.by_sender():
            table[:, record.INTERFACE] = sides[table[:, record.INTERFACE]]
            table[:, record.TIME] += EPOCH_NS
            yield Frames(data, table)
        self.is_finished = True

    def by_sender(self) -> Iterator[Frames]:
        """Yield all frames. INTERFACE holds twice the connection's index, plus 1 for its responder."""
        served = {each.index: each for each in self.connections if self._uses_bulk and can_serve(each)}
        bulk = Bulk(list(served.values()), self._hits) if served else None
        conversations = []
        for connection in self.connections:
            if not bulk or connection.index not in served:
                sides = Assembly(connection, self._hits).sides()
                conversations.append(simulation.converse(connection.index, sides, connection.patience))
            elif connection.flow.cm:
                done_time = NEVER if _is_long(connection.flow) else bulk.end_time(connection)
                sides = Assembly(connection, self._hits).management_only(done_time)
                conversations.append(simulation.converse(connection.index, sides))
        links = np.array([connection.link for connection in self.connections])
        simulated = simulation.batches(conversations, links)
        return simulation.merged(simulated, self._with_teardowns(bulk, links)) if bulk else simulated

    def _with_teardowns(self, bulk: Bulk, links: NDArray[np.int64]) -> Iterator[Frames]:
        """Yield the shortcut's frames, adding each long connection's CM teardown when it ends."""
        waiting: list[simulation.Seen] = []

        def tear_down(connection: Connection, done_time: int) -> None:
            if _is_long(connection.flow):
                sides = Assembly(connection, self._hits).management_only(done_time)
                for seen in simulation.converse(connection.index, sides):
                    if seen[0] >= done_time:
                        heapq.heappush(waiting, seen)

        for frames in bulk.batches(tear_down):
            last = tuple(frames.table[-1, [record.TIME, record.INTERFACE]].tolist())
            due = []
            while waiting and waiting[0][:2] <= last:
                due.append(heapq.heappop(waiting))
            yield from simulation.merged(simulation.batches([iter(due)], links), iter([frames]))
        yield from simulation.batches([iter(sorted(waiting))], links)

    def captured(self, side: int | None = None) -> Iterator[Frames]:
        """Yield the frames as the scenario's sniffer records them, of one side or of both."""
        sniffer, batches, empty = self.scenario.capture, self.batches(), 0
        for data, whole in batches if sniffer == Sniffer() else sniffed(batches, sniffer, self.scenario.seed):
            table = whole if side is None else whole[whole[:, record.INTERFACE] == side]
            empty = 0 if len(table) else empty + 1
            if len(table):
                yield Frames(data, table)
            elif empty > _MOST_EMPTY_BATCHES and self.scenario.is_endless:
                raise ScenarioError("the scenario goes on, but --side or [capture] leaves none of its frames")

    def idle_faults(self) -> list[int]:
        """Return the indexes of the faults that hit nothing, once a run has finished."""
        return [
            index for index in range(len(self.scenario.faults)) if self.is_finished and not self._hits[index]
        ]

    def write(
        self,
        location: str | os.PathLike[str],
        pace: Pace | None = None,
        side: int | None = None,
        on_progress: Callable[[Written], None] | None = None,
    ) -> Written:
        """Write the capture. With a `pace`, the frames have the times at which a port would send them."""
        written = Written()
        for written in self.writing(location, pace, side):
            if on_progress:
                on_progress(written)
        return written

    def writing(
        self, location: str | os.PathLike[str], pace: Pace | None = None, side: int | None = None
    ) -> Iterator[Written]:
        """Write the capture, yielding the totals after each batch. If it is abandoned, no file is left."""
        written, first_time = Written(), None
        is_native = not any(flow.is_ethernet for flow in self.scenario.flows)
        with open_writer(location, microseconds=is_native) as writer:
            for frames in _paced(self.captured(side), pace or Pace()):
                writer.add_frames(frames)
                times = frames.table[:, record.TIME]
                first_time = int(times[0]) if first_time is None else first_time
                written.packets += len(times)
                written.bytes += int(frames.table[:, record.LENGTH].sum())
                written.duration_ns = int(times[-1]) - first_time
                yield written
            if self.scenario.capture.damaged:
                writer.break_off()


def _is_long(flow: Flow) -> bool:
    """Say whether computing the flow's end in advance would delay its first frame too much."""
    return flow.count * packet_count(flow.size.largest, flow.mtu) > _LONG_PACKETS


def _paced(batches: Iterable[Frames], pace: Pace) -> Iterator[Frames]:
    schedule, left = Schedule(pace), pace.packets or NEVER
    is_retimed = pace.pps or pace.bits_per_second or pace.multiplier != 1
    for data, whole in batches:
        table = whole[: min(left, len(whole))]
        left -= len(table)
        if len(table) and is_retimed:
            table[:, record.TIME] = EPOCH_NS + schedule.due(table)
        if (
            pace.duration_ns is not None
            and len(table)
            and table[-1, record.TIME] >= EPOCH_NS + pace.duration_ns
        ):
            table, left = table[table[:, record.TIME] < EPOCH_NS + pace.duration_ns], 0
        if len(table):
            yield Frames(data, table)
        if not left:
            return
