# cython: boundscheck=False, wraparound=False
"""What the models of all endpoints share: their work, their pace, and a link that drops frames."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any

import cython

from ibscope.traffic import endpoints
from ibscope.traffic.generate import workload
from ibscope.traffic.generate.bulk.constants import OPERATIONS
from ibscope.traffic.generate.bulk.draws import size_table
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import MEMORY_SLOTS, Flow

if not cython.compiled:
    from ibscope.native import WritableBytes, i64, longs_of
    from ibscope.traffic.generate.bulk import constants
    from ibscope.traffic.generate.bulk.draws import drawn_size
    from ibscope.traffic.scenario.triggers import Trigger

NEVER = endpoints.NEVER
_WORD = cython.declare(i64, 0xFFFFFFFF)


@cython.no_gc
@cython.cclass
class Queue:
    """A deque that compiled code uses without calling into Python. Lowering `size` drops its newest items."""

    def __init__(self) -> None:
        self.size = self._head = 0
        self._ring: list[Any] = [None]  # Its length is a power of two.

    def push(self, item: object) -> cython.void:
        if self.size == len(self._ring):
            self._ring = self._ring[self._head :] + self._ring[: self._head] + [None] * self.size
            self._head = 0
        self._ring[self._head + self.size & len(self._ring) - 1] = item
        self.size += 1

    def at(self, index: i64) -> Any:
        return self._ring[self._head + index & len(self._ring) - 1]

    def pop(self) -> Any:
        item, self._ring[self._head] = self._ring[self._head], None
        self._head = self._head + 1 & len(self._ring) - 1
        self.size -= 1
        return item


@cython.no_gc
@cython.cclass
class Message:
    """A work request. On InfiniBand and RoCE, its PSNs run from `first` up to `end`, and never wrap."""

    number: int
    op: int
    size: int
    due: int
    is_signalled: bool
    address: int
    immediate: int
    atomics: int  # how many came before it, which is what an atomic finds
    first: int
    end: int


class Workload:
    """Makes the messages of a flow's connections, as generate/workload.py does."""

    def __init__(self, flow: Flow, seed: int) -> None:
        self.data = workload.pattern(flow.payload, seed)
        self._ops = bytes(map(OPERATIONS.index, flow.op))
        self._size_table = array("q", size_table(flow.size.choices))
        self._sizes = longs_of(self._size_table)
        self._count, self._burst, self._interval = flow.count, flow.burst, flow.interval
        self._ack_every = min(flow.ack_every, flow.depth or flow.ack_every)
        self._address, self._slots, self._slot_size = flow.address, MEMORY_SLOTS, workload.slot_size(flow)
        self._window_key = workload.window_key(flow)

    def message(self, index: i64, atomics: i64, sender: End) -> Message | None:
        if index == self._count:
            return None
        made: Message = Message.__new__(Message)
        made.number, made.atomics, made.due = index + 1, atomics, sender.start
        made.op = self._ops[index % len(self._ops) if len(self._ops) > 1 else 0]
        made.immediate = self._window_key if made.op == constants.SEND_INV else made.number & _WORD
        made.size, made.address = constants.ATOMIC_SIZE, self._address
        if made.op <= constants.READ:
            made.size = drawn_size(self._sizes, 0, sender.salt, index)
            made.address += index % self._slots * self._slot_size
        made.is_signalled = (
            self._ack_every == 1 or made.number % self._ack_every == 0 or made.number == self._count
        )
        if self._interval or sender.posted is not None:
            burst: i64 = index // self._burst
            made.due += (
                burst * self._interval if sender.posted is None else cython.cast(i64, sender.posted[burst])
            )
            made.is_signalled |= made.number % self._burst == 0
        return made


@cython.no_gc
@cython.cclass
class Flight:
    """A frame that has been sent. Its bytes are made only when it is captured. See endpoints.Outgoing."""

    arrival: int
    identification: int  # IPv4's
    purpose: int
    sequence: int
    message: int
    is_repeat: bool
    is_lost: bool  # after the capture point
    later: Flight | None  # the next from the same end to pass the capture point


class End:
    """The model of an endpoint, with the direction of the link that it sends on."""

    def __init__(
        self, connection: Connection, role: int, work: Workload, drops: Sequence[tuple[int, Trigger]]
    ) -> None:
        """Each of the `drops` is paired with the purpose of the frames that it looks at."""
        self.on_done: Callable[[int], None] | None = None  # It gets the time at which CM may disconnect.
        self.passing: Flight | None = None  # the first flight that is yet to be captured
        self.flying: Flight | None = None  # the first that is yet to arrive
        self._newest: Flight | None = None
        self.byte_ps, self.free_time, self._spare_ps = connection.byte_ps, 0, 0
        self.salt, self.start = connection.salt, connection.data_start
        self.posted = connection.posted or None
        self.workload = work
        self.work = None if role else work.message(0, 0, self)  # the next message
        self._delay, self._identification = connection.delay, 0
        self._drops = tuple(drops)

    def __del__(self) -> None:
        """Free the flights one by one, since freeing a long chain at once would overflow C's stack."""
        self.passing = None
        while self.flying is not None:
            self.flying = self.flying.later

    def deadline(self) -> i64:
        raise NotImplementedError

    def transmit(self, now: i64) -> cython.void:
        raise NotImplementedError

    def receive(self, flight: Flight, now: i64) -> cython.void:
        raise NotImplementedError

    def build(self, flight: Flight, data: WritableBytes, at: i64) -> i64:
        """Write one of this end's frames at `at`, and return its size."""
        raise NotImplementedError

    def take_work(self) -> Message:
        assert self.work is not None
        taken: Message = self.work
        self.work = self.workload.message(taken.number, taken.atomics + (taken.op > constants.READ), self)
        return taken

    def charge(self, size: i64, now: i64) -> cython.void:
        """Put off `free_time` by so many bytes, as endpoints.Pacer does."""
        spent_ps: i64 = size * self.byte_ps + (self._spare_ps if now == self.free_time else 0)
        self.free_time, self._spare_ps = now + spent_ps // 1000, spent_ps % 1000

    def refund(self, now: i64) -> cython.void:
        if self.free_time >= now:
            self.free_time, self._spare_ps = now, 0

    def send(self, flight: Flight, now: i64) -> cython.void:
        self._identification += 1
        flight.arrival, flight.identification = now + self._delay, self._identification
        flight.is_lost, flight.later = False, None
        if self._drops and (drop := self._drop_of(flight, now)) is not None:
            drop.count_hit()
            flight.is_lost = True
            if drop.fault.where != "after":
                return
        if self._newest is not None:
            self._newest.later = flight
        self._newest = flight
        if self.passing is None:
            self.passing = flight
        if self.flying is None:
            self.flying = flight

    def _drop_of(self, flight: Flight, now: i64) -> Trigger | None:
        """Show the frame to every trigger, and return the one that strikes first along the link, if any."""
        purpose: i64
        trigger: Trigger
        first: Trigger | None = None
        for purpose, trigger in self._drops:
            if (
                purpose == flight.purpose
                and trigger.fires_for_frame(flight.sequence, flight.message, flight.is_repeat, now)
                and (first is None or first.fault.where == "after" != trigger.fault.where)
            ):
                first = trigger
        return first
