"""A scenario's frames, for a file or for ports."""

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
from ibscope.traffic.generate.bulk.templates import Bulk, can_serve
from ibscope.traffic.generate.sniffer import sniffed
from ibscope.traffic.scenario.plan import Connection, Neighbours, Planner
from ibscope.traffic.scenario.schema import Flow, Scenario, Sniffer
from ibscope.traffic.sending.pace import Pace
from ibscope.traffic.sending.schedule import Schedule

EPOCH_NS = 1_700_000_000 * 10**9  # fixed, so that the same seed gives the same file
_BARREN_BATCHES = 64
_LONG_PACKETS = 1000
_UNSEEN_STEPS = 50_000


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
        """`bare_ip` gives only the IP packets of IPoIB flows. Without `bulk`, endpoints make every frame."""
        self.scenario = scenario
        self.connections = Planner(scenario, neighbours).connections()
        self._uses_bulk = bulk
        self._hits: Counter[int] = Counter()
        self.is_finished = False
        for connection in self.connections if bare_ip else ():
            connection.link = record.LINK_RAW

    def batches(self) -> Iterator[Frames]:
        """What passes the capture point. INTERFACE is the side that sent each frame."""
        sides = np.array([connection.sides for connection in self.connections]).reshape(-1)
        self._hits.clear()
        for data, table in self._by_sender():
            table[:, record.INTERFACE] = sides[table[:, record.INTERFACE]]
            table[:, record.TIME] += EPOCH_NS
            yield Frames(data, table)
        self.is_finished = True

    def _by_sender(self) -> Iterator[Frames]:
        served = {each.index: each for each in self.connections if self._uses_bulk and can_serve(each)}
        bulk = Bulk(list(served.values())) if served else None
        conversations = []
        for connection in self.connections:
            assembly = Assembly(connection, self._hits)
            if not bulk or connection.index not in served:
                conversations.append(
                    simulation.converse(connection.index, assembly.sides(), _patience(connection))
                )
            elif connection.flow.cm:
                done_time = NEVER if _is_long(connection.flow) else bulk.end_time(connection)
                conversations.append(
                    simulation.converse(connection.index, assembly.management_only(done_time))
                )
        links = np.array([connection.link for connection in self.connections])
        simulated = simulation.batches(conversations, links)
        return simulation.merged(simulated, self._with_teardowns(bulk, links)) if bulk else simulated

    def _with_teardowns(self, bulk: Bulk, links: NDArray[np.int64]) -> Iterator[Frames]:
        """A long connection's end is known only once the template loop gets there."""
        waiting: list[simulation.Seen] = []

        def tear_down(connection: Connection, done_time: int) -> None:
            if connection.flow.cm and _is_long(connection.flow):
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
        """The same, as the scenario's sniffer records it; of one side, or both."""
        sniffer, batches, barren = self.scenario.capture, self.batches(), 0
        for data, whole in batches if sniffer == Sniffer() else sniffed(batches, sniffer, self.scenario.seed):
            table = whole if side is None else whole[whole[:, record.INTERFACE] == side]
            barren = 0 if len(table) else barren + 1
            if len(table):
                yield Frames(data, table)
            elif barren > _BARREN_BATCHES and self.scenario.is_endless:
                raise ScenarioError("the scenario goes on, but --side or [capture] leaves none of its frames")

    def idle_faults(self) -> list[int]:
        """After a whole run, the indexes of the faults that hit nothing."""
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
        """`pace` gives the frames the times at which a port would send them."""
        written = Written()
        for written in self.writing(location, pace, side):
            if on_progress:
                on_progress(written)
        return written

    def writing(
        self, location: str | os.PathLike[str], pace: Pace | None = None, side: int | None = None
    ) -> Iterator[Written]:
        """The same, a batch at a time. If it is not run to its end, there is no file."""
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


def _patience(connection: Connection) -> int:
    """Nothing makes an unreliable sender give up, so an endless one that is cut off for good is ended."""
    may_return = any(
        fault.until is not None or fault.is_positional
        for _, fault in connection.faults
        if fault.kind == "drop"
    )
    return _UNSEEN_STEPS if connection.flow.is_endless and not may_return else NEVER


def _is_long(flow: Flow) -> bool:
    """Too long to walk through before the first frame goes."""
    return flow.count * packet_count(flow.size.largest, flow.mtu) > _LONG_PACKETS


def _paced(batches: Iterable[Frames], pace: Pace) -> Iterator[Frames]:
    schedule, left = Schedule(pace), pace.packets or 1 << 62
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
