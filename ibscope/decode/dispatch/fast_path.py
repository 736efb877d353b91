"""The hot loop that passes over the messages that need no Python, without taking the GIL.

Those are the messages of channels that are ruled out, and those that a protocol's Shortcut describes.
A small table knows such channels by a fingerprint; one that drops out of it is only looked up again.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

from ibscope.decode.batch import Table
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.layouts import OPCODE_TABLE, SIZES

if not cython.compiled:
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Flag, Ints, Longs, be24, be32, bytes_of, i64, ints_of, le32, longs_of
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _place(fingerprint: i64) -> i64:
    return 2 * ((fingerprint >> 2 ^ fingerprint >> 19) & (slot.FINGERPRINTS - 1))


def bearers_in_order(spans: Table, facts: Table) -> Table:
    """Sorts the spans by frame, leaving out the common headers of a TCP capture that bear no message."""
    found = np.empty(len(spans), np.int64)
    indexes: Longs = longs_of(found)
    table: Ints = ints_of(spans)
    known: Ints = ints_of(facts)
    total: i64 = len(spans)
    count: i64 = 0
    index: i64
    for index in range(total):
        header: i64 = table[index * slot.SPAN_WIDTH + slot.KIND]
        if header == kind.DATA:
            if known[table[index * slot.SPAN_WIDTH + slot.ROW] * slot.FACT_WIDTH + slot.TCP_NOTE]:
                continue
        elif header in (
            kind.ETHERNET,
            kind.IPV4,
            kind.IPV6,
            kind.TCP,
            kind.FPDU,
            kind.DDP_TAGGED,
            kind.MPA_CRC,
        ):
            continue
        indexes[count] = index
        count += 1
    kept = spans.take(found[:count], 0)
    return kept.take(np.argsort(kept[:, slot.ROW], kind="stable"), 0)


@cython.final
@cython.cclass
class FastPath:
    """Finds the next span that the stage has to look at."""

    table: Any
    settled: Longs  # pairs of a fingerprint and its messages' kind, which is 0 if it is ruled out
    fingerprint: i64  # of the span that `next` stopped at
    opcodes: Ints
    shortcut_table: Any
    rules: Ints
    data: Bytes
    spans: Ints
    facts: Ints
    count: i64
    holding: Flag
    noted: Table
    shortcuts: Ints
    shortcut_count: i64
    shortcut_room: i64

    def __init__(self) -> None:
        self.table = np.zeros((slot.FINGERPRINTS, 2), np.int64)
        self.settled = longs_of(self.table)
        self.opcodes = ints_of(OPCODE_TABLE)
        self.shortcut_table = np.zeros((len(SIZES), slot.SHORTCUT_WIDTH), np.int32)
        for number, protocol in enumerate(protocols()):
            for header, shortcut in protocol.shortcuts.items():
                self.shortcut_table[header] = number, SIZES[header], *shortcut
        self.rules = ints_of(self.shortcut_table)

    def start(self, chunk: bytearray, spans: Table, facts: Table) -> None:
        self.data = bytes_of(chunk)
        self.spans = ints_of(spans)
        self.facts = ints_of(facts)
        self.noted = np.empty((len(facts), slot.SPAN_WIDTH), np.int32)
        self.shortcuts = ints_of(self.noted)
        self.count, self.shortcut_count, self.shortcut_room = len(spans), 0, len(facts)

    def next(self, index: i64, holding: Flag) -> i64:
        """Returns the first span from `index` on that needs a look, or the count of spans."""
        self.holding = holding
        soon: i64 = min(index + 64, self.count)  # letting go of the GIL for so few would cost more
        while index < soon:
            if self._matters(index * slot.SPAN_WIDTH):
                return index
            index += 1
        with cython.nogil:
            while index < self.count and not self._matters(index * slot.SPAN_WIDTH):
                index += 1
        return index

    def found(self) -> Table:
        return self.noted[: self.shortcut_count]

    def settle(self, header: i64) -> None:
        """Rules the current span's channel out (0), gives it a shortcut (a kind), or undoes either (-1)."""
        place: i64 = _place(self.fingerprint)
        if header >= 0 or self.settled[place] == self.fingerprint:
            self.settled[place], self.settled[place + 1] = self.fingerprint * (header >= 0), header

    def clear(self) -> None:
        self.table.fill(0)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _matters(self, entry: i64) -> Flag:
        header: i64 = self.spans[entry + slot.KIND]
        start: i64 = self.spans[entry + slot.START]
        fact: i64 = self.spans[entry + slot.ROW] * slot.FACT_WIDTH
        opcode: i64 = 0
        if kind.BTH <= header <= kind.OPA_16B_BTH:
            if not self.facts[fact + slot.PAYLOAD] or self.facts[fact + slot.PROBLEM]:
                return False
            opcode = self.data[start] * slot.OPCODE_WIDTH
            if self.opcodes[opcode + slot.OPCODE_VERB] != n.VERB_SEND:
                return False
            if not kind.BTH <= self.facts[fact + slot.TOP] <= kind.CNP:  # it is a MAD, or IPoIB
                return False
            if not (self.opcodes[opcode + slot.OPCODE_BEGINS] or self.holding):
                return False
            self.fingerprint = self._fingerprint(fact, start + offsets.BTH_DESTQP, 3)
        elif header == kind.DATA:
            if not self.facts[fact + slot.TCP] or self.facts[fact + slot.TCP_NOTE]:
                return False
            self.fingerprint = self._fingerprint(fact, self.facts[fact + slot.TCP], 4)
        elif header == kind.DDP_UNTAGGED:
            if self.spans[entry + slot.STOP] - start < n.DDP_UNTAGGED_SIZE:
                return False
            if not n.RDMAP_SEND <= self.data[start + 1] & 15 < n.RDMAP_TERMINATE:
                return False
            self.fingerprint = self._fingerprint(fact, self.facts[fact + slot.TCP], 4) + 2
        else:
            is_startup: Flag = kind.MPA_REQUEST <= header <= kind.MPA_REPLY
            return is_startup or header == kind.LLDP or kind.MAD <= header <= kind.CM_REP
        place: i64 = _place(self.fingerprint)
        if self.settled[place] != self.fingerprint:
            return True
        return self.settled[place + 1] != 0 and not self._shortcut(entry, opcode, self.settled[place + 1])

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _fingerprint(self, fact: i64, at: i64, size: i64) -> i64:
        """Hashes the destination with a QP number (`size` 3), or with the ports and the source (`size` 4)."""
        value: i64 = be24(self.data, at) if size == 3 else be32(self.data, at)
        index: i64
        for index in range(self.facts[fact + slot.ADDRESS]):
            part: i64 = self.data[self.facts[fact + slot.DESTINATION] + index]
            if size == 4:
                part |= self.data[self.facts[fact + slot.SOURCE] + index] << 8
            value = (value >> 44) + (value - (value >> 44 << 44)) * 65599 + part * 40503
        return (value << 2) + 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _shortcut(self, entry: i64, opcode: i64, header: i64) -> Flag:
        """Records the header as its dissector would. Returns False if the message is not plain enough."""
        fact: i64 = self.spans[entry + slot.ROW] * slot.FACT_WIDTH
        start: i64 = self.facts[fact + slot.PAYLOAD]
        size: i64 = self.facts[fact + slot.PAYLOAD_LENGTH]
        limit: i64 = min(self.spans[entry + slot.LIMIT], start + size)
        is_whole: Flag = self.opcodes[opcode + slot.OPCODE_ENDS] != 0
        rule: i64 = header * slot.SHORTCUT_WIDTH
        header_size: i64 = self.rules[rule + slot.SHORTCUT_SIZE]
        if not self.opcodes[opcode + slot.OPCODE_BEGINS] or self.shortcut_count == self.shortcut_room:
            return False
        if limit < start + header_size or self.data[start] == self.rules[rule + slot.SHORTCUT_OTHER_OPENING]:
            return False
        if self.rules[rule + slot.SHORTCUT_IS_ALONE] and not (is_whole and size == header_size):
            return False
        flag: i64 = self.data[start + self.rules[rule + slot.SHORTCUT_DATA_FLAG_AT]]
        if flag == self.rules[rule + slot.SHORTCUT_DATA_FLAG]:
            length: i64 = le32(self.data, start + self.rules[rule + slot.SHORTCUT_DATA_LENGTH_AT])
            if header_size + length > (size if is_whole else slot.FAR):
                return False
        span: i64 = self.shortcut_count * slot.SPAN_WIDTH
        self.shortcuts[span + slot.KIND] = header
        self.shortcuts[span + slot.ROW] = self.spans[entry + slot.ROW]
        self.shortcuts[span + slot.START] = start
        self.shortcuts[span + slot.STOP] = start + header_size
        self.shortcuts[span + slot.LIMIT] = limit
        self.shortcuts[span + slot.NOTE] = 0
        self.shortcut_count += 1
        self.facts[fact + slot.UPPER] = self.rules[rule + slot.SHORTCUT_PROTOCOL]
        return True
