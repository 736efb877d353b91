"""The hot loop that repairs checksums after an edit, from the innermost header outward.

A checksum keeps its error: it is as far from right afterwards as it was before. So a good one stays good,
a bad one stays bad, and one over bytes that were not captured stays right for them. That error says
something about the old bytes, so when they are to be hidden a fixed one takes its place.
"""

from functools import lru_cache

import cython
import numpy as np
from fastcrc import crc32
from numpy.typing import NDArray

from ibscope.decode.batch import Batch
from ibscope.wire.checksums import icrc, vcrc

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        WritableBytes,
        be16,
        be32,
        bytes_of,
        i64,
        ints_of,
        le32,
        longs_of,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.checksums import short_icrc, word_sum

_crc32 = crc32.iso_hdlc
_ONES = cython.declare(i64, 0xFFFFFFFF)


@cython.final
@cython.cclass
class Sealer:
    """Repairs the checksums in `new`, the batch's edited data. With `fixes`, bad ones are made good."""

    batch: Batch
    before: bytearray
    after: bytearray
    old: Bytes
    new: WritableBytes
    spans: Ints
    facts: Ints
    records: Longs
    fixes: Flag
    hides: Flag

    def __init__(self, batch: Batch, new: bytearray, fixes: Flag, hides: Flag) -> None:
        self.batch, self.before, self.after = batch, batch.data, new
        self.old = bytes_of(self.before)
        self.new = bytes_of(new)
        self.spans = ints_of(batch.spans)
        self.facts = ints_of(batch.facts)
        self.records = longs_of(batch.records.table)
        self.fixes, self.hides = fixes, hides

    def seal(self) -> NDArray[np.bool_]:
        """Repair every checksum, and return which frames end in an FCS."""
        with_fcs = np.zeros(len(self.batch), np.uint8)
        marks: WritableBytes = bytes_of(with_fcs)
        index: i64
        for index in range(len(self.batch.spans) - 1, -1, -1):
            span: i64 = index * slot.SPAN_WIDTH
            header: i64 = self.spans[span + slot.KIND]
            row: i64 = self.spans[span + slot.ROW]
            start: i64 = self.spans[span + slot.START]
            limit: i64 = self.spans[span + slot.LIMIT]
            if header == kind.BTH or header == kind.MRC_BTH:
                self._icrc(row)
            elif header == kind.UDP:
                self._transport(span, start, n.IP_UDP)
            elif header == kind.IPV4:
                self._ipv4(span)
            elif header == kind.ETHERNET:
                if self._fcs(row, start, limit) and start == self.records[row * record.WIDTH + record.START]:
                    marks[row] = 1
            elif header == kind.TCP:
                self._transport(span, start, n.IP_TCP)
            elif header == kind.ICMPV6:
                self._transport(span, start, n.IP_ICMPV6)
            elif header == kind.ICMP:
                self._transport(span, start, n.IP_ICMP)
            elif header == kind.GRE and self.old[start] & 0x80:
                self._transport(span, start, n.IP_GRE)
            elif header == kind.IPV6_EXTENSION:
                self._first_ipv6_fragment(span)
            elif header == kind.LRH:
                self._vcrc(row, start, limit)
        return with_fcs.view(bool)

    # Internet checksums

    @cython.cfunc
    def _ipv4(self, span: i64) -> cython.void:
        start: i64 = self.spans[span + slot.START]
        stop: i64 = self.spans[span + slot.STOP]
        if start + offsets.IPV4_SRC > stop:
            return
        if be16(self.old, start + offsets.IPV4_FLAGS) & 0x3FFF == 0x2000:
            # This is a first fragment, whose transport header the scanner leaves as data.
            self._transport(span, stop, self.old[start + offsets.IPV4_PROTO])
        whole: Flag = stop - start == 4 * (self.old[start] & 15)
        self._sum(
            start + offsets.IPV4_CHKSUM,
            word_sum(self.old, start, stop),
            word_sum(self.new, start, stop),
            whole,
        )

    @cython.cfunc
    def _first_ipv6_fragment(self, span: i64) -> cython.void:
        start: i64 = self.spans[span + slot.START]
        earlier: i64 = span - slot.SPAN_WIDTH
        announced: i64 = self.spans[earlier + slot.START]
        if self.spans[earlier + slot.KIND] == kind.IPV6:
            announced += offsets.IPV6_NH
        if self.old[announced] != n.IP_FRAGMENT or start + 8 > self.spans[span + slot.STOP]:
            return
        if be16(self.old, start + 2) & 0xFFF9 == 1:  # its offset is 0, and more fragments follow
            self._transport(span, start + 8, self.old[start])

    @cython.cfunc
    def _transport(self, span: i64, start: i64, protocol: i64) -> cython.void:
        """Repair a transport checksum. `span` is the header's own or, in a fragment, the one before it."""
        old: Bytes = self.old
        limit: i64 = self.spans[span + slot.LIMIT]
        at: i64 = start + _checksum_offset(protocol)
        if at == start or at + 2 > limit or (protocol == n.IP_UDP and be16(old, at) == 0):
            return
        whole: Flag = start == self.spans[span + slot.START]
        while self.spans[span + slot.KIND] != kind.IPV4 and self.spans[span + slot.KIND] != kind.IPV6:
            if self.spans[span + slot.KIND] == kind.IPV6_EXTENSION:
                whole = whole and old[self.spans[span + slot.START]] != n.IP_ROUTING
            span -= slot.SPAN_WIDTH
        network: i64 = self.spans[span + slot.START]
        if self.spans[span + slot.STOP] - network < 20:
            return
        first: i64 = network + offsets.IPV4_SRC
        last: i64 = network + 20
        end: i64 = network + be16(old, network + offsets.IPV4_LEN)
        if self.spans[span + slot.KIND] == kind.IPV6:
            first, last = network + offsets.IPV6_SRC, network + n.GRH_SIZE
            end = last + be16(old, network + offsets.IPV6_PLEN)
            # A routing header holds the destination that the sum covers.
            whole = whole and old[network + offsets.IPV6_NH] != n.IP_ROUTING
        if end <= start:  # segmentation offload leaves the length 0
            end = limit
            whole = whole and not self.facts[self.spans[span + slot.ROW] * slot.FACT_WIDTH + slot.CUT]
        if protocol == n.IP_UDP and 8 <= be16(old, start + offsets.UDP_LEN) < end - start:
            end = start + be16(old, start + offsets.UDP_LEN)
        limit = min(limit, end)
        before: i64 = word_sum(old, start, limit)
        after: i64 = word_sum(self.new, start, limit)
        if protocol != n.IP_ICMP and protocol != n.IP_GRE:
            before += word_sum(old, first, last) + protocol + end - start
            after += word_sum(self.new, first, last) + protocol + end - start
        changed: Flag = at + 2 <= limit and self._sum(at, before, after, whole and end == limit)
        if changed and protocol == n.IP_UDP and be16(self.new, at) == 0:  # which would mean "none"
            self.new[at] = self.new[at + 1] = 255

    @cython.cfunc
    def _sum(self, at: i64, before: i64, after: i64, whole: Flag) -> Flag:
        """Store the Internet checksum at `at`, and return whether it needed writing.

        `before` and `after` are the sums of all the words covered, the checksum among them.
        """
        error: i64 = before % 0xFFFF
        if self.fixes and whole:
            error = 0
        elif self.hides:
            error = 1 if error and whole else 0
        rest: i64 = after - be16(self.new, at)
        if after % 0xFFFF == error and be16(self.new, at) == be16(self.old, at) and (rest or not self.hides):
            return False
        value: i64 = (0xFFFF - rest % 0xFFFF + error) % 0xFFFF
        if not rest and not error:  # only zeros add up to the other form of zero
            value = 0xFFFF
        self.new[at], self.new[at + 1] = value >> 8, value & 255
        return True

    # CRCs

    @cython.cfunc
    def _icrc(self, row: i64) -> cython.void:
        fact: i64 = row * slot.FACT_WIDTH
        bth: i64 = self.facts[fact + slot.BTH]
        at: i64 = self.facts[fact + slot.ICRC]
        size: i64 = n.ICRC_SIZE
        if not at:  # the snapshot may end inside it
            entry: i64 = row * record.WIDTH
            if not self.facts[fact + slot.PAYLOAD] or self.facts[fact + slot.CUT] != slot.SNAPPED:
                return
            at = self.facts[fact + slot.PAYLOAD] + self.facts[fact + slot.PAYLOAD_LENGTH]
            at += self.old[bth + offsets.BTH_PADCNT] >> 4 & 3
            size = self.records[entry + record.START] + self.records[entry + record.CAPTURED] - at
            if not 0 < size < n.ICRC_SIZE:
                return
        after: i64 = _invariant(self.after, self.new, self.facts, fact, at)
        if self.fixes:
            _store(self.new, at, size, after)
            return
        before: i64 = _invariant(self.before, self.old, self.facts, fact, at)
        stored: i64 = le32(self.old, at) if size == n.ICRC_SIZE else before
        # The mistakes that diagnose names are kept: a constant, an inverted CRC, swapped bytes and a
        # mirror's new source port.
        if stored != before and (stored == 0 or stored == _ONES):
            _store(self.new, at, size, stored)
        elif stored == before ^ _ONES:
            _store(self.new, at, size, after ^ _ONES)
        elif stored != before and be32(self.old, at) == before:
            _store(self.new, at, size, after)
            _store(self.new, at, size, be32(self.new, at))
        elif (
            stored != before
            and self.facts[fact + slot.CARRIER] >= n.ROCE_V2_IPV4
            and _fits_another_port(stored ^ before, at - bth + 6)
        ):
            _store(self.new, at, size, after ^ stored ^ before)  # It tells no more than that port.
        else:
            self._carry_error(at, size, before, after)

    @cython.cfunc
    def _vcrc(self, row: i64, start: i64, limit: i64) -> cython.void:
        if not self.facts[row * slot.FACT_WIDTH + slot.LRH]:
            return
        at: i64 = start + 4 * (be16(self.old, start + offsets.LRH_PKTLEN) & 0x7FF)
        length: i64 = self.records[row * record.WIDTH + record.LENGTH]
        if not start + n.LRH_SIZE <= at < limit or at + n.VCRC_SIZE != start + length:
            return
        after: i64 = vcrc(self.after, start, at)
        if self.fixes:
            _store(self.new, at, min(limit - at, n.VCRC_SIZE), after)
        else:
            self._carry_error(at, min(limit - at, n.VCRC_SIZE), vcrc(self.before, start, at), after)

    @cython.cfunc
    def _carry_error(self, at: i64, size: i64, before: i64, after: i64) -> cython.void:
        error: i64 = 0
        place: i64
        for place in range(size):
            differs: i64 = self.old[at + place] ^ before >> 8 * place & 255
            error |= differs << 8 * place
        _store(self.new, at, size, after ^ (1 if error and self.hides else error))

    @cython.cfunc
    def _fcs(self, row: i64, start: i64, limit: i64) -> Flag:
        """Repair the FCS, and return whether there is one. Only a good FCS can be told from padding."""
        at: i64 = limit - 4
        fact: i64 = row * slot.FACT_WIDTH
        data_end: i64 = self.facts[fact + slot.TCP_DATA] + self.facts[fact + slot.TCP_CAPTURED]
        if at < start + 14 or self.facts[fact + slot.CUT] == slot.SNAPPED:
            return False
        if at == self.facts[fact + slot.ICRC] or limit == data_end:
            return False
        if _crc32(memoryview(self.before)[start:at]) != le32(self.old, at):
            return False
        _store(self.new, at, 4, _crc32(memoryview(self.after)[start:at]))
        return True


@lru_cache(maxsize=1024)
def _port_effects(following: int) -> list[int]:
    """Return a basis of the changes to a CRC that 16 bits can make, with so many bytes after them."""
    basis: list[int] = []
    for bit in range(16):
        effect = _crc32((1 << bit).to_bytes(2, "big") + bytes(following)) ^ _crc32(bytes(following + 2))
        for each in basis:
            effect = min(effect, effect ^ each)
        basis.append(effect)
    return basis


def _fits_another_port(error: int, following: int) -> bool:
    """Whether another UDP source port would make an ICRC right. A CRC is linear, so 16 steps decide."""
    for each in _port_effects(following):
        error = min(error, error ^ each)
    return not error


def icrc_errors(batch: Batch) -> NDArray[np.int64]:
    """Return the bits by which each frame's ICRC is wrong."""
    errors = np.zeros(len(batch), np.int64)
    found: Longs = longs_of(errors)
    chunk: bytearray = batch.data
    data: Bytes = bytes_of(chunk)
    facts: Ints = ints_of(batch.facts)
    row: i64
    for row in range(len(batch)):
        at: i64 = facts[row * slot.FACT_WIDTH + slot.ICRC]
        if at:
            found[row] = le32(data, at) ^ _invariant(chunk, data, facts, row * slot.FACT_WIDTH, at)
    return errors


def stamp(batch: Batch, rows: NDArray[np.int64], errors: NDArray[np.int64]) -> None:
    """Gives these frames an ICRC that is wrong by `errors`, and a good VCRC."""
    chunk: bytearray = batch.data
    data: WritableBytes = bytes_of(chunk)
    facts: Ints = ints_of(batch.facts)
    chosen: Longs = longs_of(rows)
    wrong: Longs = longs_of(errors)
    index: i64
    for index in range(len(rows)):
        fact: i64 = chosen[index] * slot.FACT_WIDTH
        at: i64 = facts[fact + slot.ICRC]
        if at:
            _store(data, at, n.ICRC_SIZE, _invariant(chunk, data, facts, fact, at) ^ wrong[index])
        at = facts[fact + slot.VCRC]
        if at:
            _store(data, at, n.VCRC_SIZE, vcrc(chunk, facts[fact + slot.LRH], at))


@cython.cfunc
def _invariant(chunk: bytearray, data: Bytes, facts: Ints, fact: i64, end: i64) -> i64:
    carrier: i64 = facts[fact + slot.CARRIER]
    route: i64 = facts[fact + slot.ROUTE]
    if end - route <= 256:
        return short_icrc(data, carrier, route, facts[fact + slot.BTH], end)
    return icrc(chunk, carrier, route, facts[fact + slot.BTH], end)


@cython.cfunc
@cython.exceptval(check=False)
def _store(data: WritableBytes, at: i64, size: i64, crc: i64) -> cython.void:
    place: i64
    for place in range(size):
        data[at + place] = crc >> 8 * place & 255


@cython.cfunc
@cython.exceptval(check=False)
def _checksum_offset(protocol: i64) -> i64:
    if protocol == n.IP_ICMP or protocol == n.IP_ICMPV6:
        return offsets.ICMP_CHKSUM
    if protocol == n.IP_UDP:
        return offsets.UDP_CHKSUM
    return offsets.TCP_CHKSUM if protocol == n.IP_TCP else 4 if protocol == n.IP_GRE else 0
