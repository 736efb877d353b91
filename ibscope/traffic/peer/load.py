"""A client that does a flow's verbs on whatever memory its server offers."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import cython

from ibscope.traffic.endpoints.requester import FETCHING
from ibscope.traffic.generate import workload
from ibscope.traffic.peer.roles import Job, Refused, Role
from ibscope.traffic.scenario.schema import ATOMICS, MEMORY_SLOTS

if not cython.compiled:
    from ibscope.native import i64, u64
    from ibscope.traffic.endpoints.verbs import Work, WorkQueue

_PERIOD = cython.declare(i64, 1_048_573)  # a prime, so that no misplaced packet finds its own bytes again
LONGEST_SLICE = 1 << 16


@cache
def _noise() -> bytes:
    unit = random.Random(0).randbytes(_PERIOD)
    return unit + unit[:LONGEST_SLICE]


class Noise:
    """An endless pseudo-random stream that both ends can compute from any position."""

    def __init__(self, phase: i64) -> None:
        self._bytes, self._phase = _noise(), phase

    def __getitem__(self, part: slice) -> bytes:
        begin: i64 = part.start
        size: i64 = part.stop - part.start
        start: i64 = (begin + self._phase) % _PERIOD
        return self._bytes[start : start + size]


def right_of(op: str) -> str | None:
    return (
        "read" if op == "read" else "atomic" if op in ATOMICS else None if op.startswith("send") else "write"
    )


class Load(Role):
    """Posts a flow's work against the peer's memory. A subclass fills `buffers` before `begin`."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.application.work.on_completed = self.on_completed
        self._is_timed = job.flow.carrier != "iwarp"

    def begin(self, private: bytes, now: int) -> None:
        flow = self.job.flow
        for op in flow.op:
            right, size = right_of(op), 8 if op in ATOMICS else flow.size.largest
            if right and (right not in self.buffers or self.buffers[right].length < size):
                offered = (
                    f"only {self.buffers[right].length:,} bytes" if right in self.buffers else "no memory"
                )
                raise Refused(f"the server offers {offered} for {op}")
        self.application.work.take_from(self.works(now))

    def works(self, now: int) -> Iterator[Work]:
        job, flow = self.job, self.job.flow
        connection = replace(job.connection, start=now + flow.start)
        slot: i64 = workload.slot_size(flow)
        phase: i64 = job.chance.getrandbits(20)
        first: u64 = flow.address
        places = {}  # by op: the address of each slot, and what turns the flow's key into the server's
        for op in flow.op:
            if right := right_of(op):
                buffer = self.buffers[right]
                slots = min(max(buffer.length // slot, 1), MEMORY_SLOTS)
                places[op] = [buffer.address + at * slot for at in range(slots)], flow.rkey ^ buffer.key
        source: WorkQueue = workload.applications(connection, job.mistakes)[0].work
        is_stopping, has_noise, may_stop = job.is_stopping, flow.payload == "counter", True
        while source.peek() is not None and not (may_stop and is_stopping()):
            work: Work = source.pop()
            may_stop = work.is_signalled
            if place := places.get(work.op):
                offset: u64 = work.address
                work.address = place[0][(offset - first) // slot % len(place[0])]
                work.key ^= place[1]  # a wrong key stays wrong
            if has_noise:
                work.data, phase = Noise(phase), (phase + work.size + 1) % _PERIOD
            yield work

    def on_completed(self, work: Work, now: int) -> None:
        totals = self.totals
        totals.messages += 1
        totals.payload_bytes += work.size
        totals.first_time, totals.last_time = totals.first_time or work.begun_time, now
        if self._is_timed or work.op in FETCHING:
            totals.add_latency(now - work.begun_time)
