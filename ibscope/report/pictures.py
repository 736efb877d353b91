"""Gathers, in a second pass, what the HTML page draws: throughput, PSNs over time, and ladders."""

from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Floats
from ibscope.analysis.diagnosis.findings import Diagnosis, Finding
from ibscope.decode import registry
from ibscope.decode.batch import Batch
from ibscope.decode.summary import summarise
from ibscope.report.verdict import grouped
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.psn import PSN_IN_FLIGHT, psn_distance

_MOST_PICTURED = 12
_MOST_BUCKETS = 160
_KEY_FRAMES = 5
_AROUND = 2  # packets of the flow on either side of a key frame, in the ladder
_PLOTTED = 120  # likewise, in the PSN plot
_IS_RESPONSE = np.array(
    [value in OPCODES and OPCODES[value].verb >= n.VERB_READ_RESPONSE for value in range(256)]
)
_CNPS = (0x80, 0x81)


class Rung(NamedTuple):
    position: int  # among the flow's packets
    frame: int
    time: int
    source: str
    destination: str
    words: str


class Point(NamedTuple):
    position: int  # among the flow's packets
    frame: int
    time: int
    psn: int
    qp: int
    kind: str  # request, response or nak


@dataclass
class Picture:
    finding: Finding
    rungs: dict[int, Rung] = field(default_factory=dict)
    points: deque[Point] = field(default_factory=deque)
    _seen: int = 0
    _before: list[Rung] = field(default_factory=list)
    _keys: list[int] = field(default_factory=list)  # positions

    def add(self, batch: Batch) -> None:
        frames, flow = self.finding.frames[:_KEY_FRAMES], self.finding.flow
        is_key = np.isin(batch.numbers, frames)
        rows = np.flatnonzero(is_key | (batch.hindsight["flow"] == flow) if flow else is_key)
        positions = self._seen + np.arange(len(rows))
        self._seen += len(rows)
        self._keys += positions[is_key[rows]].tolist()
        if not len(rows) or (len(self._keys) == len(frames) and positions[0] > self._keys[-1] + _PLOTTED):
            return
        wanted = positions >= self._seen - _AROUND  # they may turn out to be before a key frame
        for key in self._keys:
            wanted |= abs(positions - key) <= _AROUND
        chosen = batch.take(rows[wanted])
        source, destination, _, info = summarise(chosen)
        rungs = [
            *self._before,
            *map(
                Rung,
                positions[wanted].tolist(),
                chosen.numbers.tolist(),
                chosen.times.tolist(),
                source,
                destination,
                info,
            ),
        ]
        self._before = rungs[-_AROUND:]
        self.rungs |= {
            rung.position: rung
            for rung in rungs
            if any(abs(rung.position - key) <= _AROUND for key in self._keys)
        }
        last = self._keys[0] + _PLOTTED if self._keys else self._seen
        # The plot is of one unbroken stretch of the flow, since a skipped one would look like a stall.
        while self.points and self.points[0].position <= last - 2 * _PLOTTED:
            self.points.popleft()
        is_plotted = (positions <= last) & (positions > last - 2 * _PLOTTED)
        self._add_points(batch.take(rows[is_plotted]), positions[is_plotted].tolist())

    def _add_points(self, batch: Batch, positions: list[int]) -> None:
        rows, opcodes = registry.field("opcode").column(batch)
        psns, qps, syndromes = (
            dict(zip(*(each.tolist() for each in registry.field(name).column(batch)), strict=True))
            for name in ("psn", "qp", "aeth.syndrome")
        )
        for row, opcode in zip(rows.tolist(), opcodes.tolist(), strict=True):
            if row in psns and opcode not in _CNPS:
                kind = "response" if _IS_RESPONSE[opcode] else "request"
                kind = "nak" if syndromes.get(row, 0) >= n.SYNDROME_RNR else kind
                frame, time = int(batch.numbers[row]), int(batch.times[row])
                self.points.append(Point(positions[row], frame, time, psns[row], qps[row], kind))

    def series(self) -> list[Point]:
        """The requests of one end and their responses, with repeats marked and PSNs that do not wrap."""
        anchor = next((point for point in self.points if point.frame in self.finding.frames), None)
        if anchor is None:
            return []
        series, highest = [], None
        for point in self.points:
            distance = psn_distance(point.psn, anchor.psn)
            same_role = (point.kind == "request") == (anchor.kind == "request")
            if abs(distance) < PSN_IN_FLIGHT and (point.qp == anchor.qp or not same_role):
                is_repeat = point.kind == "request" and highest is not None and distance <= highest
                highest = distance if point.kind == "request" and not is_repeat else highest
                series.append(
                    point._replace(psn=anchor.psn + distance, kind="repeat" if is_repeat else point.kind)
                )
        return series


class Pictures:
    def __init__(self, ignored: Container[str] = ()) -> None:
        self._ignored = ignored
        self.of: dict[tuple[str, int | None], Picture] = {}
        self.origin = 0
        self.bucket_ns = 1.0
        self.buckets: Floats = np.zeros(0)
        self.evidence_times: dict[int, int] = {}

    def draw(self, diagnosis: Diagnosis, batches: Iterator[Batch]) -> None:
        worst = [
            group.worst
            for group in grouped(each for each in diagnosis.findings if each.code not in self._ignored)
        ]
        self.of = {(each.code, each.flow): Picture(each) for each in worst[:_MOST_PICTURED] if each.frames}
        marked = [frame for each in worst if each.severity != "note" for frame in each.frames]
        self.buckets = np.zeros(max(min(_MOST_BUCKETS, diagnosis.rdma_packets // 4), 1))
        self.bucket_ns = max(diagnosis.duration_ns, 1) / len(self.buckets)
        for batch in batches:
            self.origin = batch.records.place.origin_ns
            rows = np.flatnonzero(batch.hindsight["flow"])
            places = np.clip(
                (batch.times[rows] - self.origin) / self.bucket_ns, 0, len(self.buckets) - 1
            ).astype(np.int64)
            self.buckets += np.bincount(places, batch.inner_lengths[rows], len(self.buckets))
            rows = np.flatnonzero(np.isin(batch.numbers, marked))
            self.evidence_times |= zip(batch.numbers[rows].tolist(), batch.times[rows].tolist(), strict=True)
            for picture in self.of.values():
                picture.add(batch)
