"""A batch's management datagrams, one at a time."""

from typing import Any, NamedTuple

import cython
import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.decode import text
from ibscope.decode.batch import Batch
from ibscope.decode.layouts import KINDS, SIZES
from ibscope.decode.packing import Fields, place_of
from ibscope.wire import mad

if not cython.compiled:
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Flag, Ints, be16, be32, be64, bytes_of, i64, ints_of
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets

_ROUTE = cython.declare(i64, KINDS["SMP_ROUTE"])
_SA = cython.declare(i64, KINDS["SA"])
_RMPP_FLAGS_AT = cython.declare(i64, place_of(KINDS["SA"], "rmpp_flags").start)

Address = int | str  # a LID, or where there is none an IP address or GID


class Datagram(NamedTuple):
    row: int
    frame: int
    time: int
    source: Address
    destination: Address
    group: int  # its management class
    method: int
    status: int
    transaction: int
    attribute: int
    modifier: int
    route: bytes | None  # of a directed SMP, from the sender of the request
    is_response: bool
    is_rmpp: bool | None  # whether it is part of an RMPP transfer; None without a whole SA header
    headers: list[tuple[int, bytes]]  # those captured whole after the common one, with their kinds

    def first(self, name: str) -> Fields | None:
        wanted = KINDS[name]
        for header, data in self.headers:
            if header == wanted:
                return Fields(header, data)
        return None

    def each(self, wanted: dict[int, str]) -> list[tuple[str, Fields]]:
        """Return the name and fields of each header that is among the `named` kinds."""
        return [(wanted[header], Fields(header, data)) for header, data in self.headers if header in wanted]


def named(*names: str) -> dict[int, str]:
    return {KINDS[name]: name for name in names}


def datagrams(batch: Batch, damage: Integers | None = None) -> list[Datagram]:
    """Return the batch's MADs of decoded classes, without the malformed and those that `damage` flags."""
    every: list[Datagram] = batch.cached(Datagram, _read)
    return every if damage is None or not damage.any() else [each for each in every if not damage[each.row]]


def _read(batch: Batch) -> list[Datagram]:
    headers = batch.spans[:, slot.KIND]
    ordered = batch.spans[(headers == kind.MAD) | (headers >= kind.COUNT)]
    ordered = ordered[np.lexsort((ordered[:, slot.START], ordered[:, slot.ROW]))]
    data: Bytes = bytes_of(batch.data)
    spans: Ints = ints_of(ordered)
    facts: Ints = ints_of(batch.facts)
    frames: list[int] = batch.numbers.tolist()
    times: list[int] = batch.times.tolist()
    spelled: dict[bytes, str] = {}
    found: list[Datagram] = []
    count: i64 = len(ordered)
    index: i64
    for index in range(count):
        span: i64 = index * slot.SPAN_WIDTH
        at: i64 = spans[span + slot.START]
        row: i64 = spans[span + slot.ROW]
        fact: i64 = row * slot.FACT_WIDTH
        if spans[span + slot.KIND] != kind.MAD or at + n.MAD_HEADER_SIZE > spans[span + slot.LIMIT]:
            continue
        group: i64 = data[at + offsets.MAD_MGMTCLASS]
        is_sound: Flag = facts[fact + slot.UPPER] != 0 and not facts[fact + slot.PROBLEM]
        if not (is_sound and data[at] == mad.BASE_VERSION and group in mad.CLASS_HEADERS):
            continue
        route, is_rmpp, parts = None, None, []
        span += slot.SPAN_WIDTH
        while span < count * slot.SPAN_WIDTH and spans[span + slot.ROW] == row:
            header: i64 = spans[span + slot.KIND]
            start: i64 = spans[span + slot.START]
            stop: i64 = spans[span + slot.STOP]
            if header == _ROUTE:
                route = b"\0" + bytes(data[start + 1 : stop])
            elif stop - start == SIZES[header]:
                parts.append((header, bytes(data[start:stop])))
                if header == _SA:
                    is_rmpp = bool(data[start + _RMPP_FLAGS_AT] & mad.RMPP_ACTIVE)
            span += slot.SPAN_WIDTH
        method = data[at + offsets.MAD_METHOD]
        status: i64 = be16(data, at + offsets.MAD_STATUS)
        fields = (
            row,
            frames[row],
            times[row],
            _end(data, facts, fact, slot.SOURCE, offsets.LRH_SLID, spelled),
            _end(data, facts, fact, slot.DESTINATION, offsets.LRH_DLID, spelled),
            group,
            method,
            status and mad.status_of(group, status),
            be64(data, at + offsets.MAD_TRANSACTIONID),
            be16(data, at + offsets.MAD_ATTRIBUTEID),
            be32(data, at + offsets.MAD_ATTRIBUTEMODIFIER),
            route,
            bool(method & mad.RESPONSE) or method == mad.TRAP_REPRESS,
            is_rmpp,
            parts,
        )
        found.append(tuple.__new__(Datagram, fields))  # Its own constructor is slow Python.
    return found


@cython.cfunc
def _end(data: Bytes, facts: Ints, fact: i64, end: i64, lid_at: i64, spelled: dict[bytes, str]) -> Any:
    if facts[fact + slot.LRH]:
        return be16(data, facts[fact + slot.LRH] + lid_at)
    start: i64 = facts[fact + end]
    address: bytes = bytes(data[start : start + facts[fact + slot.ADDRESS]])
    return spelled.get(address) or spelled.setdefault(address, text.address(address))
