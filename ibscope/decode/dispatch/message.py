# cython: binding=True
# Plug-ins call these methods, so they keep the signatures that `help` and `inspect` show.
"""One message, as a protocol walks through it. No count or length can lead it out of bounds."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

from ibscope.decode import packing
from ibscope.decode.batch import Table
from ibscope.decode.dispatch.protocol import Cut, Malformed
from ibscope.decode.layouts import SIZES

if not cython.compiled:
    from ibscope import limits
    from ibscope.decode import constants as slot
    from ibscope.native import Flag, Ints, i64, ints_of


@cython.final
@cython.cclass
class Message:
    """A cursor over one message. One object serves a whole batch, so a protocol must not keep it."""

    data = cython.declare(bytes, visibility="readonly")  # what was captured
    size = cython.declare(i64, visibility="readonly")  # on the wire; unless it `is_whole`, of its first part
    is_whole = cython.declare(Flag, visibility="readonly")
    at = cython.declare(i64, visibility="public")  # where the next header is
    taken = cython.declare(i64, visibility="readonly")  # how many headers so far
    arena = cython.declare(bytearray, visibility="readonly")  # reassembled messages, after the batch's bytes
    _stage: Any
    _original: Any  # from before `become`
    _arena_start: i64
    _start: i64
    _row: i64
    _count: i64
    _table: Table
    _spans: Ints
    _capacity: i64

    def __init__(self, stage: Any, arena_start: i64) -> None:
        self._stage = stage
        self.arena = bytearray()
        self._arena_start = arena_start
        self._count = self.taken = 0
        self._capacity = 1024
        self._table = np.empty((self._capacity, slot.SPAN_WIDTH), np.int32)
        self._spans = ints_of(self._table)

    # For protocols

    def take(self, kind: i64, size: i64 = -1) -> i64:
        """Notes a header at `at`, of its declared size or `size`, and moves past it. Returns where it is."""
        start: i64 = self.at
        stop: i64 = start + (SIZES[kind] if size == -1 else size)
        captured: i64 = len(self.data)
        if start < 0 or stop < start or (self.is_whole and stop > self.size):
            raise Malformed
        if self.taken >= limits.HEADERS_PER_MESSAGE:
            raise Cut
        if start < min(stop, captured):
            self._note(kind, start, min(stop, captured))
        if stop > captured:
            raise Cut
        self.at = stop
        return start

    def read(self, kind: i64) -> dict[str, Any]:
        """Takes a header, and gives its fields by their names in the layer."""
        return packing.unpack(kind, self.data, self.take(kind))

    def skip(self, size: i64) -> None:
        """Moves past bytes that need not have been captured."""
        if size < 0 or (self.is_whole and self.at + size > self.size):
            raise Malformed
        self.at += size

    def peek(self, size: i64, ahead: i64 = 0) -> bytes:
        """Returns `size` bytes that lie `ahead` of `at`, without moving on."""
        start: i64 = self.at + ahead
        if start < 0 or size < 0 or (self.is_whole and start + size > self.size):
            raise Malformed
        if start + size > len(self.data):
            raise Cut
        return bytes(self.data[start : start + size])

    def become(self, data: bytes) -> None:
        """Replaces the message by `data`, which the protocol has put together from several messages."""
        self._original = self._original or (self._start, self.data, self.size, self.is_whole)
        self._start = self.stored(data)
        self.data, self.size, self.is_whole, self.at = data, len(data), True, 0

    @property
    def source(self) -> bytes:
        """The sender's LID, IPv4 or IPv6 address, GID or MAC."""
        return bytes(self._stage.address(slot.SOURCE))

    @property
    def destination(self) -> bytes:
        return bytes(self._stage.address(slot.DESTINATION))

    @property
    def from_client(self) -> bool | None:
        """Whether the end that connected sent it; None if the set-up was not seen."""
        known: bool | None = self._stage.from_client()
        return known

    @property
    def own(self) -> dict[Any, Any]:
        """The protocol's state for this direction of this connection. Keep it small, and fit to pickle."""
        state: dict[Any, Any] = self._stage.own()
        return state

    @property
    def shared(self) -> dict[Any, Any]:
        """The protocol's state for all that passes between these two hosts, either way."""
        state: dict[Any, Any] = self._stage.shared()
        return state

    def announce(self, address: bytes, qp: int, protocol: str) -> None:
        """Says that SENDs to that host's QP will be of the protocol of that name."""
        self._stage.announce(address, qp, protocol)

    # For the stage

    def begin(self, row: i64, start: i64, data: bytes, size: i64, is_whole: Flag) -> None:
        self._row, self._start, self.data, self.size, self.is_whole = row, start, data, size, is_whole
        self.at = self.taken = 0
        self._original = None

    def undo(self) -> None:
        if self._original:
            self._start, self.data, self.size, self.is_whole = self._original
        self._count -= self.taken
        self.at = self.taken = 0

    def stored(self, data: bytes) -> i64:
        """Appends `data` to the batch's bytes, and returns where it starts there."""
        start: i64 = self._arena_start + len(self.arena)
        self.arena += data
        return start

    def found(self) -> Table:
        return self._table[: self._count]

    @cython.cfunc
    def _note(self, kind: i64, start: i64, stop: i64) -> cython.void:
        if self._count == self._capacity:
            self._capacity *= 2
            self._table = np.resize(self._table, (self._capacity, slot.SPAN_WIDTH))
            self._spans = ints_of(self._table)
        entry: i64 = self._count * slot.SPAN_WIDTH
        self._spans[entry + slot.KIND] = kind
        self._spans[entry + slot.ROW] = self._row
        self._spans[entry + slot.START] = self._start + start
        self._spans[entry + slot.STOP] = self._start + stop
        self._spans[entry + slot.LIMIT] = self._start + len(self.data)
        self._spans[entry + slot.NOTE] = self.taken  # 0 opens a message
        self._count += 1
        self.taken += 1
