"""Lays a trial out in the tables that the sending and counting loops share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ibscope.errors import IbscopeError, ScenarioError
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate.scheduled_frames import pause_frame
from ibscope.traffic.measure import constants as c
from ibscope.traffic.measure import templates
from ibscope.traffic.measure.counter import stream_key
from ibscope.traffic.measure.templates import FCS_SIZE, is_pause
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.values import ENDLESS
from ibscope.wire import inet
from ibscope.wire import numbers as n

WIRE_OVERHEAD = FCS_SIZE + 20  # with the preamble and the gap
_REMEMBERED = 1 << 21  # packets, of all streams together
_TEMPLATE_BYTES = 256 << 20
_LONGEST_PS = 30 * 86400 * 10**12
_PSN_REACH = 1 << 22


@dataclass(frozen=True)
class Load:
    """The rate of all the flows together. With no field set, each has the scenario's rate."""

    pps: float | None = None
    bits_per_second: float | None = None  # of the frames' bytes: no preamble, FCS or gap
    share_of_line: float | None = None  # from 0 to 1, with the preamble, FCS and gap


class Tables:
    """A trial's templates, streams and lanes, with the columns of constants.py."""

    def __init__(self, connections: Sequence[Connection], frame_size: int | None, psn_offset: int) -> None:
        """Each trial's PSNs go on from the last one's by `psn_offset`, so that stragglers can be told."""
        groups = [list(group) for _, group in groupby(connections, lambda each: each.flow_index)]
        self.flows = [group[0].flow for group in groups]
        self.paths = [group[0].paths[0] for group in groups]
        self.frames = bytearray()
        self.lanes = np.zeros((len(groups), c.LANE_WIDTH), np.int64)
        self.earlier = min(psn_offset, _PSN_REACH)
        self.mean_sizes: list[float] = []
        self._frame_size, self._psn_offset = frame_size, psn_offset
        self._templates: list[tuple[int, ...]] = []
        self._streams: list[tuple[int, ...]] = []
        self._cycles: list[int] = []
        self._changes: dict[int, int] = {}
        self._keys: dict[int, int] = {}
        for index, group in enumerate(groups):
            self._add_lane(index, group)
        self.templates = np.array(self._templates, np.int64)
        self.streams = np.array(self._streams, np.int64)
        self.cycles = np.array(self._cycles, np.int64)
        self.changes = np.concatenate([templates.icrc_changes(size) for size in self._changes])
        self.keys, self.keyed = np.array(sorted(self._keys.items()), np.int64).T.copy()
        self.largest_frame = int(self.templates[:, c.SIZE].max())
        self.window = _REMEMBERED >> (len(self.streams) - 1).bit_length()
        self.departures = np.full(self.window * len(self.streams), 0, np.int64)
        self.offered_pps = [0.0] * len(groups)
        self.duration_ns, self.quantum_ps, self.shortest_gap_ps = ENDLESS, 0, 0

    def _add_lane(self, index: int, group: list[Connection]) -> None:
        flow, lane, first = group[0].flow, self.lanes[index], len(self._templates)
        lane[[c.FIRST_STREAM, c.STREAMS, c.CYCLE]] = len(self._streams), len(group), len(self._cycles)
        lane[[c.IS_PAUSE, c.PRIORITY]] = is_pause(flow), -1
        if is_pause(flow):
            cycle, packets, burst = [0], flow.count, flow.burst
            for connection in group:
                self._streams.append((index, len(self._templates), 0, 0))
                self._add_template(pause_frame(flow, connection.paths[0]), 0, 0, 0, 0)
        else:
            repeated = templates.round_of(group[0])
            cycle, packets, burst = repeated.cycle, *map(repeated.packets_in, (flow.count, flow.burst))
            lane[c.PRIORITY] = group[0].paths[0].priority if flow.obey_pause else -1
            for connection in group:
                self._add_stream(index, connection, repeated.shapes)
        lane[[c.PACKETS, c.BURST]] = min(packets * len(group), ENDLESS), min(burst * len(group), ENDLESS)
        lane[c.CYCLE_LENGTH] = len(cycle)
        self._cycles += cycle
        self.mean_sizes.append(sum(self._templates[first + turn][c.SIZE] for turn in cycle) / len(cycle))

    def _add_stream(self, lane: int, connection: Connection, shapes: list[templates.Shape]) -> None:
        route, number = Route(connection.paths[0]), len(self._streams)
        self._streams.append((lane, len(self._templates), connection.settings[0].psn + self._psn_offset, 0))
        for shape in shapes:
            frame = templates.frame_of(connection, route, shape)
            end = len(frame) - n.ICRC_SIZE
            changes = self._changes.setdefault(end - route.bth, 3 * 256 * len(self._changes))
            size = self._frame_size - FCS_SIZE if self._frame_size else inet.SHORTEST_FRAME
            self._add_template(frame.ljust(size, b"\0"), route.start, route.bth, end, changes)
        if (other := self._keys.setdefault(stream_key(frame, route.start, route.bth), number)) != number:
            raise ScenarioError(
                f"the packets of flow {lane + 1} cannot be told from those of flow "
                f"{self._streams[other][c.LANE] + 1}; give it another dst_qp"
            )

    def _add_template(self, frame: bytes, *places: int) -> None:
        if len(self.frames) > _TEMPLATE_BYTES:
            raise ScenarioError("the flows have over 256 MiB of different frames; use fewer QPs or sizes")
        self._templates.append((len(self.frames), len(frame), *places))
        self.frames += frame

    def pace(self, load: Load, line_rate: int, duration_ns: int | None) -> None:
        """Set each lane's times. A load is shared among the flows in the ratio of their own rates."""
        data = [index for index, flow in enumerate(self.flows) if not is_pause(flow)]
        sizes = np.array(self.mean_sizes)[data]
        share = line_rate / len(data) / 8 / (sizes + WIRE_OVERHEAD)
        given = np.array([_own_rate(self.flows[at], self.lanes[at, c.STREAMS]) for at in data]) / 8 / sizes
        rates = np.where(given > 0, given, share)
        if load.pps:
            rates *= load.pps / rates.sum()
        elif load.bits_per_second:
            rates *= load.bits_per_second / 8 / (rates * sizes).sum()
        elif load.share_of_line:
            rates *= load.share_of_line * line_rate / 8 / (rates * (sizes + WIRE_OVERHEAD)).sum()
        gaps = dict(zip(data, (1e12 / rates).tolist(), strict=True))
        for index, (flow, lane) in enumerate(zip(self.flows, self.lanes, strict=True)):
            gap, burst = gaps.get(index, 0), int(lane[c.BURST])
            keeps_bursts = is_pause(flow) or load == Load()
            rest = max(1000 * flow.interval - burst * gap, 0) * keeps_bursts
            length = 1000 * duration_ns if duration_ns else int(lane[c.PACKETS]) * gap * (index in gaps)
            if 1000 * flow.start + length + gap + rest > _LONGEST_PS:
                raise IbscopeError(f"flow {index + 1} would take over 30 days; send less, or faster")
            lane[[c.GAP_PS, c.REST_PS, c.DUE_PS]] = round(gap), round(rest), 1000 * flow.start
            self.offered_pps[index] = 1e12 / (gap + rest / burst) if index in gaps else 0
        self.duration_ns, self.quantum_ps = duration_ns or ENDLESS, 512 * 10**12 // line_rate
        self.shortest_gap_ps = round(min(gaps.values()))


def _own_rate(flow: Flow, streams: int) -> float:
    """Return the flow's bit rate, or 0. Its `rate` key is for each pair of hosts."""
    return (flow.rate or 0) * int(streams) / flow.qps
